"""The life of an engine's devices: opened, lost and closed."""

from __future__ import annotations

import os
import threading
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING

from gpuq._errors import DeviceLostError, GpuqError
from gpuq._warn import warn
from gpuq.device import Instance, select, software_notice
from gpuq.memory.staging import KEEP_BYTES
from gpuq.memory.storage import DeviceMemory, Replica
from gpuq.scheduler.batch import names
from gpuq.scheduler.batcher import Batcher
from gpuq.scheduler.core.device import DeviceState, OpenDevice
from gpuq.scheduler.residency import Residency
from gpuq.scheduler.timing import BatchTimer
from gpuq.scheduler.tracer import JobTimer

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine


class DeviceManager:
    _told_of_software = False

    def __init__(self, engine: Engine) -> None:
        options = engine.options
        self.engine = engine
        self.instance = options.adoption or Instance(
            validation=options.validation,
            labels=options.timing or options.log is not None,
            loader=options.loader,
            driver=options.driver,
            on_message=engine.failures.on_validation,
        )
        try:
            infos = select(self.instance.infos, options.devices)
        except BaseException as error:
            self.instance.close()
            if isinstance(error, GpuqError) and options.devices == os.environ.get("GPUQ_DEVICES"):
                raise type(error)(f"GPUQ_DEVICES={options.devices}: {error}") from None
            raise
        if (
            options.devices is None
            and infos[0].kind == "software"
            and not DeviceManager._told_of_software
        ):
            DeviceManager._told_of_software = True
            warn(software_notice(infos[0]))
        self.devices = [DeviceState(engine, index, info) for index, info in enumerate(infos)]
        self.lost: dict[
            OpenDevice, list[Replica]
        ] = {}  # lost, with what others may still be reading
        self._opening = threading.Lock()  # opening is slow, so it keeps clear of the engine's lock

    def open(self, device: DeviceState) -> OpenDevice:
        engine, options = self.engine, self.engine.options
        engine.check_open()  # first: in a forked child the lock may never be free
        with self._opening:
            engine.check_open()
            opened = device.opened
            if opened is None:
                logical = self.instance.open(
                    device.info, cache_dir=options.cache_dir, queues=options.queues
                )
                opened = OpenDevice(device, logical, engine.defer)
                opened.residency = Residency(opened, engine.workers)
                engine.locked(partial(self._install, opened))
            return opened

    def _install(self, opened: OpenDevice) -> None:
        engine = self.engine
        for queue, fair_queue in zip(opened.logical.compute, opened.fair_queues, strict=True):
            timer = BatchTimer(queue.timed)
            if engine.tracer is not None:
                name = f"compute {opened.fair_queues.index(fair_queue)}"
                timer = JobTimer(queue.timed, engine.tracer, name, opened.logical.labels)
            batcher = Batcher(opened, queue, fair_queue, timer, engine.most_jobs)
            engine.progress.add(batcher)
            engine.batchers.append(batcher)
        engine.open_devices.append(opened)
        opened.device.opened = opened

    def trim_staging(self) -> None:
        """Under the lock: give back what a burst took, on devices that are idle."""
        for opened in self.engine.open_devices:
            if not opened.live and opened.memory.staging.reserved > KEEP_BYTES:
                self.engine.garbage.extend(slab.free for slab in opened.memory.staging.trim())

    # Losing

    def lose(self, memory: DeviceMemory, cause: BaseException) -> None:
        """Under the lock: fail what is on the device, and let its next use open it afresh."""
        if memory.lost is not None:
            return
        opened = next(opened for opened in self.engine.open_devices if opened.memory is memory)
        running = [batch for batcher in self._batchers(opened) for batch in batcher.flight]
        during = f"while running {names(running)}" if running else "with no kernel running"
        fate = (
            "being adopted, it cannot reopen"
            if opened.logical.adopted
            else "it reopens on next use"
        )
        error = DeviceLostError(
            f"{opened.device} was lost {during}. The data that only it held is gone, and {fate}. "
            "To find a kernel that hangs or faults, set max_batch_jobs=1."
        )
        error.__cause__ = cause.with_traceback(None)
        memory.lost = opened.halt = error
        opened.device.opened = None
        self.lost[opened] = list(memory.replicas)
        for replica in self.lost[opened]:
            storage = replica.storage()
            if storage is not None:
                for lo, hi in storage.only_in(replica):
                    storage.spoil(lo, hi, error)
                storage.drop(replica)

    def clear_away(self) -> None:
        """Under the lock: hand back what finalizers left, and lost devices that have drained."""
        engine = self.engine
        while engine.garbage:
            engine.workers.discard(engine.garbage.popleft())
        for opened, replicas in list(self.lost.items()):
            if not opened.live and not any(replica.pins for replica in replicas):
                ours = self._batchers(opened)
                if any(batcher.flight for batcher in ours):
                    continue
                for batcher in ours:
                    engine.batchers.remove(batcher)
                    engine.progress.remove(batcher)
                engine.open_devices.remove(opened)
                del self.lost[opened]
                if not opened.logical.shared:  # else its handles were promised until the end
                    engine.workers.discard(partial(_close, opened))

    def _batchers(self, opened: OpenDevice) -> list[Batcher]:
        return [batcher for batcher in self.engine.batchers if batcher.opened is opened]

    # Closing

    def close(self, deadline: float | None) -> bool:
        """End the threads and close the devices, if that can be done by `deadline`.

        Call without the lock, once nothing is live.
        """
        engine = self.engine
        with self._opening:
            runners = [engine.progress.flusher, *engine.progress.pollers.values()]
            for runner in runners:
                runner.stop()
            for pool in engine.workers.pools:
                pool.stop()
            threads = [runner.thread for runner in runners]
            threads += [thread for pool in engine.workers.pools for thread in pool.threads]
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join(None if deadline is None else max(0.0, deadline - perf_counter()))
                    if thread.is_alive():
                        return False  # it may be in the driver, so the devices must stay
            with engine.lock:
                open_devices, engine.open_devices = engine.open_devices, []
                engine.batchers.clear()
                engine.progress.pollers.clear()
                self.lost.clear()
                engine.garbage.clear()
                for device in self.devices:
                    device.opened = None
            for opened in open_devices:
                _close(opened)
            self.instance.close()
        return True


def _close(opened: OpenDevice) -> None:
    opened.logical.close()
    opened.memory.imports.clear()
    opened.kept.clear()
