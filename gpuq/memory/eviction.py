"""Which replicas a device that is short of memory should give up."""

from __future__ import annotations

from collections.abc import Container

from gpuq.memory.storage import DeviceMemory, Replica


class Eviction:
    def __init__(self, memory: DeviceMemory) -> None:
        self._memory = memory
        # Most recently used first. Using a replica only stamps it, to keep the hot path short, so
        # an entry whose stamp has changed is skipped, and the list is rebuilt when it runs out.
        self._order: list[tuple[int, Replica]] = []

    def drop_spare(self, keep: Container[Replica]) -> bool:
        """Drop one replica whose bytes are all held elsewhere, if there is one.

        One with bytes of its own is not looked at again until its storage changes.
        """
        shared, busy, dropped = self._memory.shared, [], False
        while shared and not dropped:
            replica = shared.pop()
            storage = replica.storage()
            if storage is None or replica.fixed or storage.only_in(replica):
                continue
            if replica.pins or replica in keep:
                busy.append(replica)
            else:
                storage.drop(replica)
                dropped = True
        shared.update(busy)
        return dropped

    def least_recent(self, keep: Container[Replica], nbytes: int) -> list[Replica]:
        """Idle replicas, least recently used first, that add up to `nbytes` if they can."""
        victims = self._pop(keep, nbytes)
        if not victims:
            self._order = [(replica.used, replica) for replica in self._memory.replicas]
            self._order.sort(key=lambda entry: -entry[0])
            victims = self._pop(keep, nbytes)
        return victims

    def _pop(self, keep: Container[Replica], nbytes: int) -> list[Replica]:
        victims = []
        while self._order and nbytes > 0:
            stamp, replica = self._order.pop()
            current = stamp == replica.used and replica in self._memory.replicas
            if current and self._is_idle(replica, keep):
                victims.append(replica)
                nbytes -= max(1, replica.end - replica.origin)
        return victims

    def orphans(self) -> bool:
        """Whether the collector has cut a replica off from a storage that is yet to be freed."""
        return any(replica.storage() is None for replica in self._memory.replicas)

    @staticmethod
    def _is_idle(replica: Replica, keep: Container[Replica]) -> bool:
        return not (replica.pins or replica.fixed or replica in keep or replica.storage() is None)
