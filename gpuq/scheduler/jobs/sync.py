"""A job that does nothing but wait for others."""

from __future__ import annotations

from collections.abc import Callable

from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.failures import Failure, Failures
from gpuq.scheduler.core.job import BaseJob


class Marker(BaseJob):
    """The end of the jobs that `hold` names. Fails with the first unseen error that it `covers`."""

    def __init__(
        self,
        device: DeviceState,
        label: str,
        hold: Callable[[Marker], None],
        covers: Callable[[Failure], bool] | None,
        failures: Failures,
    ) -> None:
        BaseJob.__init__(self, device, label)
        self.counted = False
        self.hold: Callable[[Marker], None] | None = hold
        self.covers = covers
        self.failures = failures

    def describe(self) -> tuple[str | None, int]:
        return self.label if self.label == "synchronize" else None, 0

    def enter(self) -> None:
        hold, self.hold = self.hold, None
        assert hold is not None
        hold(self)

    def start(self) -> bool:
        covers, self.covers = self.covers, None
        if covers is not None and self.error is None:
            self.error = self.failures.take(lambda each: each.id < self.id and covers(each))
        return True
