"""The life of an engine's devices and their threads: opened, watched, lost and closed."""

from __future__ import annotations

import os
import threading
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from gpuq._device import Instance, select, software_notice
from gpuq._errors import DeviceLostError, GpuqError
from gpuq._memory.staging import KEEP_BYTES
from gpuq._memory.storage import Place, Replica
from gpuq._scheduler import poller
from gpuq._scheduler.batcher import Batch, Batcher
from gpuq._scheduler.estimates import BATCH_SECONDS
from gpuq._scheduler.placement import Placer
from gpuq._scheduler.port import DeviceState, Port
from gpuq._warn import warn

if TYPE_CHECKING:
    from gpuq._scheduler.engine import Engine

_WAIT_SECONDS = 0.25
_MOST_NAMES = 8


class Fleet:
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
        if options.devices is None and infos[0].kind == "software" and not Fleet._told_of_software:
            Fleet._told_of_software = True
            warn(software_notice(infos[0]))
        self.devices = [DeviceState(engine, index, info) for index, info in enumerate(infos)]
        self.pollers: dict[Batcher, poller.Runner] = {}
        self.wrecks: dict[Port, list[Replica]] = {}  # lost, with what others may still be reading
        self._opening = threading.Lock()  # opening is slow, so it keeps clear of the engine's lock
        self._paced_id = 0

    def open(self, device: DeviceState) -> Port:
        engine, options = self.engine, self.engine.options
        engine.check_open()  # first: in a forked child the lock may never be free
        with self._opening:
            engine.check_open()
            port = device.port
            if port is None:
                logical = self.instance.open(
                    device.info, cache_dir=options.cache_dir, queues=options.queues
                )
                port = Port(device, logical, engine.defer)
                port.placer = Placer(port, engine.chores)
                engine.locked(partial(self._install, port))
            return port

    def _install(self, port: Port) -> None:
        engine = self.engine
        for queue, rota in zip(port.logical.compute, port.rotas, strict=True):
            batcher = Batcher(port, queue, rota, engine.most_jobs)
            self.pollers[batcher] = runner = poller.poller(partial(self._poll, batcher))
            runner.thread.start()
            engine.batchers.append(batcher)
        engine.ports.append(port)
        port.device.port = port

    # Watching

    def wake_pollers(self) -> None:
        """Under the lock: see that every queue with work in flight is watched.

        A caller that is looking for itself keeps its short work, which is quicker for it.
        """
        engine = self.engine
        for batcher, runner in self.pollers.items():
            looked_after = engine.attended and engine.pacing and batcher.budget < BATCH_SECONDS / 2
            if not batcher.flight or (looked_after and not batcher.backlog()):
                runner.awake = False
            elif not runner.awake:
                runner.wake()

    def _poll(self, batcher: Batcher) -> None:
        """A poller's step. Each time that it needs the GIL can cost 5 ms, so it does little."""
        engine = self.engine
        if engine.waits.broken is not None:
            self.pollers[batcher].awake = False
            return
        for batch in batcher.flight[:1]:
            try:
                if not batcher.queue.wait(batch.tick, _WAIT_SECONDS):
                    self._report_if_slow(batcher, batch)
            except GpuqError as error:
                engine.locked(partial(self.lose, batcher.port.place, error))
        engine.catch_up()

    def _report_if_slow(self, batcher: Batcher, batch: Batch) -> None:
        seconds = monotonic() - max(batch.sent_at, batcher.freed_at)
        if seconds > self.engine.options.slow_job_seconds and not batch.reported:
            batch.reported = True
            warn(
                f"{_names([batch])} has been running on {batcher.port.device} for {seconds:.1f} s. "
                "Drivers may reset a GPU after about 2 s: split the work into shorter dispatches."
            )

    def pace(self) -> None:
        """The pacer's step."""
        engine = self.engine
        if engine.waits.broken is not None:
            engine.pacer.awake = False
        elif engine.attended:
            engine.attended = False
        else:
            engine.locked(self._rest_if_idle)

    def _rest_if_idle(self) -> None:
        engine = self.engine
        if engine.last_id == self._paced_id and not engine.attended:
            engine.pacing = engine.pacer.awake = False
            for port in engine.ports:
                if not port.live and port.place.staging.reserved > KEEP_BYTES:
                    engine.garbage.extend(slab.free for slab in port.place.staging.trim())
        self._paced_id = engine.last_id

    # Losing

    def lose(self, place: Place, cause: BaseException) -> None:
        """Under the lock: fail what is on the device, and let its next use open it afresh."""
        if place.lost is not None:
            return
        port = next(port for port in self.engine.ports if port.place is place)
        running = [b for batcher in self.pollers if batcher.port is port for b in batcher.flight]
        during = f"while running {_names(running)}" if running else "with no kernel running"
        fate = (
            "being adopted, it cannot reopen" if port.logical.adopted else "it reopens on next use"
        )
        error = DeviceLostError(
            f"{port.device} was lost {during}. The data that only it held is gone, and {fate}. "
            "To find a kernel that hangs or faults, set max_batch_jobs=1."
        )
        error.__cause__ = cause.with_traceback(None)
        place.lost = port.halt = error
        port.device.port = None
        self.wrecks[port] = list(place.replicas)
        for replica in self.wrecks[port]:
            storage = replica.storage()
            if storage is not None:
                for lo, hi in storage.only_in(replica):
                    storage.spoil(lo, hi, error)
                storage.drop(replica)

    def clear_away(self) -> None:
        """Under the lock: hand back what finalizers left, and lost devices that have drained."""
        engine = self.engine
        while engine.garbage:
            engine.chores.discard(engine.garbage.popleft())
        for port, replicas in list(self.wrecks.items()):
            if not port.live and not any(replica.pins for replica in replicas):
                ours = [batcher for batcher in self.pollers if batcher.port is port]
                if any(batcher.flight for batcher in ours):
                    continue
                for batcher in ours:
                    engine.batchers.remove(batcher)
                    self.pollers.pop(batcher).stop()
                engine.ports.remove(port)
                del self.wrecks[port]
                if not port.logical.shared:  # else its handles were promised until the end
                    engine.chores.discard(partial(_close, port))

    # Closing

    def close(self, deadline: float | None) -> bool:
        """End the threads and close the devices, if that can be done by `deadline`.

        Call without the lock, once nothing is live.
        """
        engine = self.engine
        with self._opening:
            runners = [engine.pacer, *self.pollers.values()]
            for runner in runners:
                runner.stop()
            for crew in engine.chores.crews:
                crew.stop()
            threads = [runner.thread for runner in runners]
            threads += [thread for crew in engine.chores.crews for thread in crew.threads]
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join(None if deadline is None else max(0.0, deadline - monotonic()))
                    if thread.is_alive():
                        return False  # it may be in the driver, so the devices must stay
            with engine.lock:
                ports, engine.ports, engine.batchers = engine.ports, [], []
                self.pollers.clear()
                self.wrecks.clear()
                engine.garbage.clear()
                for device in self.devices:
                    device.port = None
            for port in ports:
                _close(port)
            self.instance.close()
        return True


def _close(port: Port) -> None:
    port.logical.close()
    port.place.imports.clear()
    port.kept.clear()


def _names(batches: list[Batch]) -> str:
    jobs = [job for batch in batches for job in batch.jobs if job.error is None]
    first: dict[str, int] = {}
    for job in jobs:
        first.setdefault(job.name, job.id)
    names = [f"{name!r} (job {id})" for name, id in first.items()][:_MOST_NAMES]
    more = f" and {len(jobs) - len(names)} more" if len(jobs) > len(names) else ""
    return ", ".join(names) + more or "a cancelled job"
