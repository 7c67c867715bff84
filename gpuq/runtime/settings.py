"""Checks a scheduler's settings, and fills them in from the environment."""

from __future__ import annotations

import inspect
import logging
import numbers
import os
from collections.abc import Iterable
from pathlib import Path

from gpuq._cache import default_directory
from gpuq._errors import ArgumentError
from gpuq._wording import instead
from gpuq.device import Selection
from gpuq.scheduler.core.options import Options

StrPath = str | os.PathLike[str]

_ON = ("1", "true", "yes", "on")
_OFF = ("0", "false", "no", "off")

QUEUES = 2
# Enough to make a submission's fixed cost a few percent, and few enough to stay in the CPU's cache:
# with 128, small requests are 8% slower, and a chain is no quicker.
MAX_BATCH_JOBS = 64
# About 8 MiB of job records.
MAX_PENDING_JOBS = 16384
MAX_STAGED_BYTES = 64 << 20
# Drivers reset a GPU after about 2 s in one submission.
SLOW_JOB_SECONDS = 1.5


def options(
    devices: Selection = None,
    *,
    validation: bool = False,
    cache_dir: StrPath | None = None,
    loader: StrPath | None = None,
    driver: StrPath | None = None,
    memory_limit: int | None = None,
    migrate: bool = True,
    log: object = None,
    timing: bool = False,
    queues: int = QUEUES,
    max_batch_jobs: int = MAX_BATCH_JOBS,
    max_pending_jobs: int = MAX_PENDING_JOBS,
    max_staged_bytes: int = MAX_STAGED_BYTES,
    slow_job_seconds: float = SLOW_JOB_SECONDS,
) -> Options:
    if not isinstance(slow_job_seconds, numbers.Real) or not slow_job_seconds > 0:
        raise ArgumentError(f"slow_job_seconds must be above 0, not {slow_job_seconds!r}.")
    folder = _path("cache_dir", cache_dir)
    return Options(
        devices=_variable("DEVICES") if devices is None else devices,
        validation=bool(validation) or _switch("VALIDATION"),
        cache_dir=Path(folder) if folder else default_directory(),
        loader=_path("loader", loader) or _variable("LOADER"),
        driver=_path("driver", driver) or _variable("DRIVER"),
        memory_limit=_bytes("MEMORY_LIMIT")
        if memory_limit is None
        else count("memory_limit", memory_limit),
        migrate=bool(migrate),
        log=_log(log_variable() if log is None else log),
        timing=bool(timing),
        queues=count("queues", queues),
        max_batch_jobs=count("max_batch_jobs", max_batch_jobs),
        max_pending_jobs=count("max_pending_jobs", max_pending_jobs),
        max_staged_bytes=count("max_staged_bytes", max_staged_bytes),
        slow_job_seconds=float(slow_job_seconds),
    )


def check_names(call: str, names: Iterable[str]) -> None:
    """Refuse an unknown setting as Python would, but in the name of the user's own call."""
    known = inspect.signature(options).parameters
    for name in names:
        if name not in known:
            way_out = instead(name, known) or f" The settings are: {', '.join(known)}."
            raise TypeError(f"{call} has no setting {name!r}.{way_out}")


def count(name: str, value: object) -> int:
    """`value`, which must be a positive integer."""
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < 1:
        raise ArgumentError(f"{name} must be a whole number above 0, not {value!r}.")
    return min(int(value), 1 << 60)


def _variable(name: str) -> str | None:
    return os.environ.get(f"GPUQ_{name}", "").strip() or None


def _switch(name: str) -> bool:
    text = (_variable(name) or "0").lower()
    if text not in _ON + _OFF:
        raise ArgumentError(f"GPUQ_{name} must be 1 or 0, not {text!r}.")
    return text in _ON


def _bytes(name: str) -> int | None:
    text = _variable(name)
    if text is None:
        return None
    return count(f"GPUQ_{name} (bytes)", int(text) if text.isdecimal() else text)


def log_variable() -> str | None:
    text = _variable("LOG")
    if text is None or text.lower() in _OFF:
        return None
    if text.lower() in _ON:
        raise ArgumentError(f"GPUQ_LOG must name a file, not {text!r}. Set GPUQ_LOG=jobs.jsonl.")
    return text


def _log(log: object) -> object:
    if isinstance(log, str | os.PathLike):
        return _path("log", log)
    if log is None or log is False:
        return None
    if log is not True and (isinstance(log, logging.Logger) or not hasattr(log, "info")):
        raise ArgumentError(
            f"log must be a path, a structlog logger or True, not {log!r}. "
            "For a logger of the standard library, pass structlog.wrap_logger(logger)."
        )
    return log


def _path(name: str, value: StrPath | None) -> str | None:
    if value is None:
        return None
    if not isinstance(value, str | os.PathLike):
        raise ArgumentError(f"{name} must be a path, not {value!r}.")
    return os.path.expanduser(value)
