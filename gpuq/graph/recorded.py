"""`recorded`: a function that is recorded once for each set of arguments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec

from gpuq._errors import ArgumentError
from gpuq.data.checks import misplaced
from gpuq.graph.cache import Recordings
from gpuq.runtime.handles import Job

P = ParamSpec("P")


def recorded(function: Callable[P, object]) -> Callable[P, Job[None]]:
    """Make a plain function that queues work on its Buffer arguments cost one job for each call.

        @gpuq.recorded
        def step(a, b, dt):
            gpuq.dispatch(diffuse, a, b, dt, threads=a.size)
            gpuq.copy(b, out=a)

        await step(a, b, 0.1)

    The first call with some buffers and scalars records the function, as `gpuq.record` does. Later
    calls with the same ones replay that, and do not run its Python. So all that may change must be
    among the arguments. Lists, tuples, dicts and dataclasses count by their contents, and other
    objects, such as `self`, by identity alone. The latest 32 recordings are kept, and none of them
    keeps a caller's buffer alive.
    """
    if not callable(function):
        raise misplaced("recorded: the first argument", function, "a function")
    name = getattr(function, "__name__", "recorded")
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ArgumentError(
            f"{name} is async, but a recording cannot wait. Make it a plain def with no await: "
            "each call of it gives a job that you can await."
        )
    recordings = Recordings(function, name)

    # This module is not compiled, so that a cluster can pickle this function by its code.
    @functools.wraps(function)
    def call(*args: P.args, **keywords: P.kwargs) -> Job[None]:
        return recordings.call(args, keywords)

    return call
