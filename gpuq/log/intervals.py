"""Sets of times, as sorted intervals that do not overlap."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpuq.log.table import Floats, Mask


class Intervals(NamedTuple):
    starts: Floats
    ends: Floats

    def length(self) -> float:
        return float((self.ends - self.starts).sum())

    def hold(self, times: Floats) -> Mask:
        """Which of `times` lie within. An interval holds its start, and not its end."""
        begun = np.searchsorted(self.starts, times, "right")
        return np.asarray(begun > np.searchsorted(self.ends, times, "right"))


def union(starts: Floats, ends: Floats) -> Intervals:
    """The times that any of these intervals cover. One with a NaN for a bound covers none."""
    order = np.flatnonzero(ends > starts)
    order = order[np.argsort(starts[order], kind="stable")]
    starts, reach = starts[order], np.maximum.accumulate(ends[order])
    opens = np.ones(len(order), bool)
    opens[1:] = starts[1:] > reach[:-1]
    return Intervals(starts[opens], reach[np.roll(opens, -1)])


def in_turn(starts: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """When work would start and end if each piece, in order of `starts`, waited for the last."""
    totals = np.cumsum(lengths)
    ends = totals + np.maximum.accumulate(starts - (totals - lengths))
    return ends - lengths, ends
