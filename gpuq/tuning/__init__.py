"""Tuning. Importing this loads none of it.

`search` finds the fastest of any dispatches that do the same work, and `store` keeps the answer.
`tune` gives the search the variants of one kernel, which `space` lists and `safety` vets, or
which `python` lists for a Python kernel.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from gpuq.launch.kernel import Kernel


async def tune(
    kernel: Kernel,
    args: Sequence[Any] | Mapping[str, Any],
    *,
    threads: int | Sequence[int],
    local_sizes: Iterable[int | Sequence[int]] | None = None,
    constants: Mapping[Any, Iterable[object]] | None = None,
    defines: Mapping[str, Iterable[object]] | None = None,
) -> Kernel:
    """The fastest variant of `kernel` that gives the same output, which may be `kernel` itself.

        fast = await gpuq.tune(saxpy, [x, y, 2.0, n], threads=n)

    Variants run on copies of the data, on the device that `dispatch` would choose. Those that are
    rejected are named in a warning. The choice is stored for this device, driver, kernel and class
    of sizes, so the next call, in any process, has nothing to run.

    Args:
        args: The arguments of the dispatch, as a list, or as a dict by name.
        threads: As for `dispatch`. It is the same for every variant.
        local_sizes: Workgroup sizes to try. By default powers of two; `[]` keeps the kernel's.
        constants: Values to try for specialization constants, or for a Python kernel's `lang.Const`
            parameters, as `{"UNROLL": [1, 2, 4]}`.
        defines: The same for the macros of a GLSL kernel, which is compiled again for each.

    Raises:
        ArgumentError: An argument does not fit, the lists make over 256 combinations, or this
            task is recording.
        UnsupportedError: The device cannot run `kernel`, or it follows addresses kept in memory.
    """
    from gpuq.tuning.call import tuned

    return await tuned(kernel, args, threads, local_sizes, constants, defines)
