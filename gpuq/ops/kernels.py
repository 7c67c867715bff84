"""The built-in kernels, of which none needs a shader compiler. Each is made once in a process."""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from gpuq.data.buffer import Buffer
from gpuq.launch.jit import PythonKernel
from gpuq.launch.kernel import Kernel
from gpuq.ops.script import OpStep, Script, Shape


@functools.cache
def shipped(name: str) -> Kernel:
    """The kernel in the spirv/ folder. Its GLSL is in shaders/."""
    code = pkgutil.get_data("gpuq.ops", f"spirv/{name}.spv")
    assert code is not None
    return Kernel(code, name=name)


@functools.cache
def shader(name: str, threads: int, subgroup_size: int | None = None, **constants: int) -> Kernel:
    return shipped(name).specialize(constants, local_size=threads, subgroup_size=subgroup_size)


def run_groups(
    script: Script,
    function: Callable[..., None],
    args: tuple[Any, ...],
    groups: Shape,
    outputs: int = 0,
    width: int = 0,
) -> None:
    """Add a step with so many workgroups, each one row of threads."""
    width = width or script.threads
    threads = (*groups[:-1], groups[-1] * width)
    script.steps.append(OpStep(_python(function, width, types_of(args)), args, threads, outputs))


def types_of(args: tuple[Any, ...]) -> tuple[object, ...]:
    """Each set of these gets a kernel of its own, so that none outgrows its translations."""
    return tuple(
        each.dtype if isinstance(each, Buffer) else type(each) if hasattr(each, "real") else each
        for each in args
    )


@functools.cache
def _python(function: Callable[..., None], width: int, types: object) -> PythonKernel:
    return _parsed(function).specialize(local_size=width)


@functools.cache
def _parsed(function: Callable[..., None]) -> PythonKernel:
    return PythonKernel(function, None, False)
