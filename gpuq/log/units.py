"""Figures as the report prints them."""

from __future__ import annotations


def rounded(us: float) -> float:
    """To the nanosecond, as the log has it."""
    return round(float(us), 3)


def duration(us: float) -> str:
    for scale, unit in (1e6, "s"), (1e3, "ms"):
        if us >= scale:
            return f"{us / scale:,.2f} {unit}"
    return f"{us:.1f} us" if us else "0"


def percent(part: float, whole: float = 1) -> str:
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.0005 else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size(nbytes: int) -> str:
    for shift, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if nbytes >> shift:
            return f"{nbytes / (1 << shift):.1f} {unit}"
    return f"{nbytes} B"


def short(name: str, most: int = 48) -> str:
    return name if len(name) <= most else f"{name[: most - 3]}..."
