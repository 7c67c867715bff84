"""What every contestant's process shares: the shape of a case, the sizes, and the checks."""

import os
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.uint32]
Figures = dict[str, float]

SHADERS = Path(__file__).parent / "shaders"
SCRATCH = Path(os.environ.get("BENCHMARK_SCRATCH", ""))  # shared by the processes of one run
QUICK = bool(os.environ.get("BENCHMARK_QUICK"))

MIB = 1 << 20
GROUP = 256  # every kernel's workgroup size, and the number of counters
CHAIN = 250 if QUICK else 10_000
GRAPH = 100  # dispatches in a replay
TASKS = 16 if QUICK else 256
REQUEST = 1024  # words: 4 KiB
LARGE = (4 if QUICK else 256) * MIB // 4  # words
WINDOW = 0.05 if QUICK else 0.3  # seconds for which a short operation is repeated


class Case(NamedTuple):
    """One way of doing one workload. `run` returns figures only if the results were right."""

    workload: str
    method: str
    run: Callable[[], Coroutine[Any, Any, Figures]]
    uvloop: bool = False
    fresh: bool = False  # needs a process that has run no other case


class MissingError(Exception):
    """This machine lacks something that the case needs."""


class WrongResultError(Exception):
    """The GPU's answer differs from the host's."""


def verify(seen: ArrayLike, wanted: ArrayLike, what: str) -> None:
    """Every element seen must equal `wanted`, which is one value or as many."""
    seen, wanted = np.asarray(seen), np.asarray(wanted)
    if seen.size == 0 or (wanted.ndim and seen.shape != wanted.shape):
        raise WrongResultError(f"{what}: the shape is {seen.shape}, not {wanted.shape}")
    wrong = seen != wanted
    if wrong.any():
        at = int(wrong.argmax())
        raise WrongResultError(
            f"{what}: {wrong.sum()} of {seen.size} elements are wrong; element {at} is "
            f"{seen.flat[at]}, not {np.broadcast_to(wanted, seen.shape).flat[at]}"
        )


def spirv(name: str) -> Path:
    """A shader as a SPIR-V file. It is compiled once in a run, so `startup` does not pay."""
    path = SCRATCH / f"{name}.spv"
    if not path.exists():
        import gpuq

        path.write_bytes(gpuq.Kernel.load(SHADERS / f"{name}.comp").spirv)
    return path


def resident_mib() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / MIB


# Python and numpy alone: this module is imported before any contestant's library.
BASE_MIB = resident_mib()
