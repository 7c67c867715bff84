"""A queue's clock, and the pools that its timestamps are written to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gpuq.device.api import VK, Arena
from gpuq.device.context import DeviceContext


class QueryPool:
    """Room for `count` timestamps, which any queue of the device may write."""

    def __init__(self, context: DeviceContext, count: int) -> None:
        create = Arena().struct(
            "VkQueryPoolCreateInfo", queryType=VK.QUERY_TYPE_TIMESTAMP, queryCount=count
        )
        with context.gate:
            self._handle = context.create("QueryPool", create)
        self._context = context
        self.value = self._handle.value
        self.count = count

    def destroy(self) -> None:
        """Call it once no unfinished batch writes to it."""
        self._context.discard(self._handle)


class Clock:
    """Turns readings of a counter of `bits` bits into nanoseconds that do not wrap around.

    Marks of one batch may be a whole turn of the counter apart, and batches half a turn either way.
    """

    def __init__(self, bits: int, period: float) -> None:
        self._turn = 1 << bits
        # Readings can pass 2**53, where multiplying by a float would round them.
        self._numerator, self._denominator = period.as_integer_ratio()
        self._last: int | None = None

    def convert(self, readings: Sequence[int]) -> list[int]:
        turn, first = self._turn, readings[0]
        if self._last is not None:
            first = self._last + (first - self._last + turn // 2) % turn - turn // 2
        self._last = first
        counts = [first + (reading - first) % turn for reading in readings]
        return [count * self._numerator // self._denominator for count in counts]

    def before_last(self, readings: Sequence[int]) -> list[float]:
        """The seconds from each reading to the last. It keeps no state, so any thread may ask."""
        turn, last = self._turn, readings[-1]
        seconds = 1e-9 * self._numerator / self._denominator
        return [(last - reading) % turn * seconds for reading in readings]


class Readings(NamedTuple):
    """Timestamps as the driver gave them. Whoever needs their times pays for converting them."""

    clock: Clock
    counts: list[int]
