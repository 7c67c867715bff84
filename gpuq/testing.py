"""Faults to order, for an application's own tests."""

from __future__ import annotations

from gpuq._errors import DeviceLostError
from gpuq._signals import uninterrupted
from gpuq.runtime.handles import Device
from gpuq.runtime.scheduler import resolve
from gpuq.scheduler.core.lock import check_may_wait
from gpuq.scheduler.engine import engine_of

__all__ = ["lose_device"]


def __dir__() -> list[str]:
    return __all__


@uninterrupted
def lose_device(device: Device | int | None = None) -> None:
    """Lose `device`, by default the active one, as if its driver had given up on it.

        buffer = gpuq.asarray([1, 2, 3])
        gpuq.synchronize().result()
        gpuq.testing.lose_device()

    Its unfinished jobs raise DeviceLostError, the data that only it held is gone, and it reopens on
    its next use. The GPU itself is not disturbed: the call waits for the work that it already has.
    """
    check_may_wait()
    state = resolve(device)
    engine, opened = engine_of(state), state.open()
    cause = DeviceLostError("gpuq.testing.lose_device() was called.")
    engine.locked(lambda: engine.manager.lose_idle(opened, cause))
