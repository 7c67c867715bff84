"""Finds which of many ranges meet, in one sweep."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def overlapping(
    items: Iterable[T], bounds: Callable[[T], tuple[int, int]]
) -> Iterator[tuple[int, int, list[T]]]:
    """The items in groups that share no byte, each with the range that it covers, lowest first."""
    group: list[T] = []
    start = end = 0
    for item in sorted(items, key=bounds):
        lo, hi = bounds(item)
        if group and lo >= end:
            yield start, end, group
            group = []
        start, end = (start, max(end, hi)) if group else (lo, hi)
        group.append(item)
    if group:
        yield start, end, group
