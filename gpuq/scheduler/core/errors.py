"""The errors that the scheduler keeps, apart from those that callers catch.

Raising an error ties it to the caller's frames, and so to the buffers in them. A job's error may be
kept for long, on the bytes that it spoiled. So what is kept is never raised: callers get a copy,
which stays the same object for as long as any of them holds it.
"""

from __future__ import annotations

import weakref

from gpuq._errors import DependencyError, GpuqError, OutOfMemoryError

# What fails only the job that meets it. Anything else in the middle of an update is a bug.
JOB_ERRORS = (GpuqError, MemoryError)

_kept: weakref.WeakKeyDictionary[BaseException, BaseException] = weakref.WeakKeyDictionary()


def to_keep(error: BaseException, name: str) -> BaseException:
    """What to keep of an error that was caught in the work of `name`."""
    if isinstance(error, GpuqError):
        return _without_frames(error)
    kind = OutOfMemoryError if isinstance(error, MemoryError) else GpuqError
    kept = kind(f"{name} failed: {error!r}")
    kept.__cause__ = _without_frames(error)
    return kept


def to_raise(kept: BaseException) -> BaseException:
    if not isinstance(kept, GpuqError):
        return kept  # a cause, which nobody raises
    link = kept.__dict__.get("_raised")
    error: BaseException | None = link and link()
    if error is None:
        error = _copy(kept)
        error.__cause__ = kept.__cause__ and to_raise(kept.__cause__)
        _link(kept, error)
    return error


def kept_of(error: BaseException) -> BaseException | None:
    """What the scheduler keeps of an error that a caller has caught, if it came from a job."""
    return _kept.get(error) if isinstance(error, GpuqError) else None


def first_cause(error: BaseException) -> BaseException:
    return error.__cause__ or error if isinstance(error, DependencyError) else error


def _without_frames(error: BaseException, depth: int = 0) -> BaseException:
    """One of our errors is copied. Any other may not bear that, and is stripped in place."""
    kept = _copy(error) if isinstance(error, GpuqError) else error
    if kept is not error:
        _link(kept, error)
    kept.__traceback__ = kept.__context__ = None
    if isinstance(kept, AttributeError):
        kept.obj = None
    cause = error.__cause__ if depth < 8 else None  # causes may form a circle
    kept.__cause__ = cause and _without_frames(cause, depth + 1)
    for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
        _without_frames(member, depth + 1).with_traceback(None)
    return kept


def _copy(error: GpuqError) -> GpuqError:
    copy = type(error).__new__(type(error), *error.args)
    copy.__dict__.update({key: value for key, value in vars(error).items() if key != "_raised"})
    if hasattr(error, "__notes__"):
        copy.__notes__ = list(error.__notes__)
    return copy


def _link(kept: BaseException, raised: BaseException) -> None:
    kept.__dict__["_raised"] = weakref.ref(raised)
    _kept[raised] = kept
