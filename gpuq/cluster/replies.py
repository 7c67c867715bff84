"""What a worker sends back for an item: its result, or as much of its error as can travel."""

from __future__ import annotations

import contextlib
import traceback
from typing import Any

from gpuq._errors import ArgumentError, GpuqError
from gpuq.cluster.serialize import Classes, Payload, pack, unpack


class Success:
    def __init__(self, result: object, classes: Classes) -> None:
        try:
            self.payload = pack(result, classes)
        except GpuqError:  # of a job that should have written one of its buffers
            raise
        except Exception as error:
            raise ArgumentError(
                f"map: fn's result, a {type(result).__name__}, cannot be pickled: {error}. "
                "Return arrays, buffers or other plain data."
            ) from error


class Failure:
    """An error in three forms, since it may fail to pickle here or to unpickle there.

    They are the error itself, its type with its message, and text.
    """

    def __init__(self, error: Exception, classes: Classes, place: str) -> None:
        self.place = place
        self.summary = "".join(traceback.format_exception_only(error)).strip()
        self.text = "".join(traceback.format_exception(error)).strip()
        self.whole: Payload | None = None
        self.outline: Payload | None = None
        with contextlib.suppress(Exception):
            self.whole = pack(error, classes)
        with contextlib.suppress(Exception):
            self.outline = pack((type(error), str(error)), classes)

    def error(self, classes: Classes) -> Exception:
        """Blocks."""
        if self.whole is not None:
            with contextlib.suppress(Exception):
                return _checked(unpack(self.whole, classes).value)
        error: Exception = GpuqError(f"map: fn raised {self.summary}")
        if self.outline is not None:
            with contextlib.suppress(Exception):
                kind, message = unpack(self.outline, classes).value
                error = _checked(kind.__new__(kind, message))
        error.add_note(f"It could not be pickled whole. On the worker, it was:\n{self.text}")
        return error


# None hands the item back, since `fn` has not reached the worker.
Reply = Success | Failure | None


def _checked(error: Any) -> Exception:
    """`error`, once it has shown that it can be printed."""
    str(error)
    if not isinstance(error, Exception):
        raise TypeError(error)
    return error
