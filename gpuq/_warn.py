"""Warnings, and the validation layer's messages.

Unconfigured structlog prints to stdout, which is not ours to write to, so these go through
`logging` under the name "gpuq".
"""

from __future__ import annotations

import contextlib
import logging
import sys

from gpuq._threads import on_own_thread

_logger = logging.getLogger("gpuq")


def warn(message: str) -> None:
    """Whatever a filter or a handler raises, the call or the thread that warns goes on."""
    try:
        _logger.warning("%s", message)
    except BaseException as error:
        if not isinstance(error, Exception) and not on_own_thread():
            raise  # such as Ctrl-C
        with contextlib.suppress(Exception):
            sys.stderr.write(f"gpuq: {message} (Logging this raised {type(error).__name__}.)\n")


def validation_message(severity: str, message_id: str, text: str) -> None:
    """Pass one of the layer's messages to structlog if the application has configured it."""
    structlog = sys.modules.get("structlog")
    if structlog is not None and structlog.is_configured():
        emit = getattr(structlog.get_logger("gpuq"), severity)
        emit("vulkan.validation", message_id=message_id, message=text)
    else:
        getattr(_logger, severity)("vulkan.validation %s: %s", message_id, text)


def size_text(nbytes: int) -> str:
    """`nbytes` for a message: exact, and rounded too where that is easier to read."""
    for shift, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB")):
        if nbytes >> shift:
            return f"{nbytes} bytes ({nbytes / (1 << shift):.4g} {unit})"
    return f"{nbytes} bytes"
