"""What drivers are known to get wrong. tests/device/test_known_faults.py provokes each fault."""

from __future__ import annotations

import re
from typing import NamedTuple


class _Fault(NamedTuple):
    driver: str
    absent_from: tuple[int, int]  # the oldest version that is known to be free of it
    text: str


_FAULTS = (
    _Fault(
        "llvmpipe",
        (26, 2),
        "A kernel's loops may stop early, with no error, after 65,535 turns in all (so in Mesa "
        "22.3, but not 26.2). Spread longer work over more threads, or update Mesa.",
    ),
)


def known_faults(driver: str, version: str) -> tuple[str, ...]:
    """`version` is the driver's own text, such as "Mesa 22.3.6 (LLVM 15.0.6)"."""
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    return tuple(f.text for f in _FAULTS if f.driver == driver and numbers < f.absent_from)
