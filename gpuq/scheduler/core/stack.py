"""Refuses a caller whose stack has too little room left for an update of the scheduler."""

from __future__ import annotations

import functools
import sys

__all__ = ["check_stack"]

# The deepest update takes about half as many calls. _stack.c has the same number.
_ROOM = 48
_NESTED = functools.reduce(lambda inner, _: (inner,), range(_ROOM), ())  # type: ignore[arg-type,return-value]

try:
    from gpuq.scheduler.core._stack import check_stack
except ImportError:

    def check_stack() -> None:
        """Raise the RecursionError now that would otherwise come in the middle."""
        if sys.version_info < (3, 12):  # where calls in C count too, though they have no frame
            isinstance(None, _NESTED)
            return
        try:
            sys._getframe(sys.getrecursionlimit() - _ROOM)
        except ValueError:
            return
        raise RecursionError("maximum recursion depth exceeded while calling gpuq")
