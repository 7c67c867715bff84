"""Choosing devices by index, UUID, name or function."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence

from gpuq._errors import ArgumentError, NoDeviceError
from gpuq.device.info import KINDS, DeviceInfo
from gpuq.device.loader import INSTALL_DRIVER

Choice = int | str | DeviceInfo
Selection = (
    Choice | Iterable[Choice] | Callable[[list[DeviceInfo]], Choice | Iterable[Choice]] | None
)

# Text with more digits than this is part of a name, as in "4090".
_INDEX_DIGITS = 2


def select(infos: Sequence[DeviceInfo], spec: Selection) -> list[DeviceInfo]:
    """The devices that `spec` names, in its order and with its repeats. Never empty.

    None is every device of the best kind. Text is a list with commas. A UUID or a part of a name
    stands for every device that it matches. A DeviceInfo stands for itself, even a narrowed one.
    """
    if spec is None:
        best = min((info.kind for info in infos), key=KINDS.index, default=None)
        chosen = [info for info in infos if info.kind == best]
    else:
        choices = _choices(infos, spec(list(infos)) if callable(spec) else spec)
        chosen = [info for choice in choices for info in _matches(infos, choice)]
    if not chosen:
        raise NoDeviceError(f"The selection {spec!r} picks no device. {_listing(infos)}")
    return chosen


def software_notice(info: DeviceInfo) -> str:
    """What to tell a user whose kernels fall back to the CPU."""
    return (
        f"No GPU was found, so kernels run on the CPU, slowly, through {info.name}. "
        f"{INSTALL_DRIVER} To choose the CPU and silence this, set GPUQ_DEVICES={info.index}."
    )


def _choices(infos: Sequence[DeviceInfo], spec: object) -> list[object]:
    if isinstance(spec, str):
        # A whole name may hold a comma itself.
        return [spec] if any(spec == info.name for info in infos) else [*spec.split(",")]
    if isinstance(spec, Iterable) and not isinstance(spec, bytes):
        return list(spec)
    return [] if spec is None else [spec]


def _matches(infos: Sequence[DeviceInfo], choice: object) -> list[DeviceInfo]:
    if isinstance(choice, DeviceInfo):
        found = [choice for info in infos if (info.index, info.uuid) == (choice.index, choice.uuid)]
    elif isinstance(choice, str) and (text := choice.strip().casefold()):
        digits = text.removeprefix("-")
        if digits.isdecimal() and len(digits) <= _INDEX_DIGITS:
            return _matches(infos, int(text))
        uuid = text.removeprefix("gpu-").replace("-", "")  # nvidia-smi prints the prefix
        found = [
            info
            for info in infos
            if uuid == info.uuid.replace("-", "") or text in info.name.casefold()
        ]
    elif hasattr(choice, "__index__") and not isinstance(choice, bool):
        found = [info for info in infos if info.index == operator.index(choice)]
    else:
        raise ArgumentError(
            f"{choice!r} does not name a device to open. Give an index, a UUID, part of a name, or "
            f"a Device's .info. {_listing(infos)}"
        )
    if not found:
        raise NoDeviceError(f"No device matches {choice!r}. {_listing(infos)}")
    return found


def _listing(infos: Sequence[DeviceInfo]) -> str:
    lines = [f"\n  {info.index}: {info.name} ({info.kind}, {info.uuid})" for info in infos]
    return f"The devices are:{''.join(lines)}" if lines else "There are no devices."
