"""The buffers of a graph that carry nothing from one replay to the next.

The plain calls would make a buffer anew each time where a graph has only one, so what a failed
replay has spoiled there must not fail the next. Who holds a buffer cannot tell which those are: an
op's result is held, and state may have been dropped. Where its contents come from can. A buffer is
scratch if the block made it, or only graphs hold it, until something other than a replay writes it.

A graph that includes another shares that one's scratch, so `Resource.replayed` serves them all.
"""

from __future__ import annotations

from gpuq.scheduler.core.hazards import Resource


class Scratch:
    """Under the lock, call `review` before a replay enters the order, and `claim` after it."""

    def __init__(self, made: dict[Resource, bool]) -> None:
        self.made = made  # every buffer that may be scratch, and whether the block made it
        self._unseeded = list(made)  # those of them that only replays have written
        self._sort()

    def review(self) -> frozenset[Resource]:
        """What is scratch at this point in the order. It is the same object until that changes."""
        changed = False
        for resource in self._unseeded:
            changed = changed or resource.version != resource.replayed
        for resource in self._held:
            changed = changed or resource.orphaned
        if changed:
            self._unseeded = [each for each in self._unseeded if each.version == each.replayed]
            self._sort()
        return self._fresh

    def claim(self) -> None:
        for resource in self._unseeded:
            resource.replayed = resource.version

    def _sort(self) -> None:
        self._held = [each for each in self._unseeded if not (self.made[each] or each.orphaned)]
        self._fresh = frozenset(self._unseeded).difference(self._held)
