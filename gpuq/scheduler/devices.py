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
from gpuq.memory.storage import Place, Replica
from gpuq.scheduler.batch import names
from gpuq.scheduler.batcher import Batcher
from gpuq.scheduler.core.device import DeviceState, Port
from gpuq.scheduler.residency import Placer
from gpuq.scheduler.timing import Stopwatch
from gpuq.scheduler.tracer import JobStopwatch

if TYPE_CHECKING:
    from gpuq.scheduler.engine import Engine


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
        self.wrecks: dict[Port, list[Replica]] = {}  # lost, with what others may still be reading
        self._opening = threading.Lock()  # opening is slow, so it keeps clear of the engine's lock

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
            stopwatch = Stopwatch(queue.timed)
            if engine.tracer is not None:
                name = f"compute {port.rotas.index(rota)}"
                stopwatch = JobStopwatch(queue.timed, engine.tracer, name, port.logical.labels)
            batcher = Batcher(port, queue, rota, stopwatch, engine.most_jobs)
            engine.attention.add(batcher)
            engine.batchers.append(batcher)
        engine.ports.append(port)
        port.device.port = port

    def trim_staging(self) -> None:
        """Under the lock: give back what a burst took, on devices that are idle."""
        for port in self.engine.ports:
            if not port.live and port.place.staging.reserved > KEEP_BYTES:
                self.engine.garbage.extend(slab.free for slab in port.place.staging.trim())

    # Losing

    def lose(self, place: Place, cause: BaseException) -> None:
        """Under the lock: fail what is on the device, and let its next use open it afresh."""
        if place.lost is not None:
            return
        port = next(port for port in self.engine.ports if port.place is place)
        running = [batch for batcher in self._batchers(port) for batch in batcher.flight]
        during = f"while running {names(running)}" if running else "with no kernel running"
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
                ours = self._batchers(port)
                if any(batcher.flight for batcher in ours):
                    continue
                for batcher in ours:
                    engine.batchers.remove(batcher)
                    engine.attention.remove(batcher)
                engine.ports.remove(port)
                del self.wrecks[port]
                if not port.logical.shared:  # else its handles were promised until the end
                    engine.chores.discard(partial(_close, port))

    def _batchers(self, port: Port) -> list[Batcher]:
        return [batcher for batcher in self.engine.batchers if batcher.port is port]

    # Closing

    def close(self, deadline: float | None) -> bool:
        """End the threads and close the devices, if that can be done by `deadline`.

        Call without the lock, once nothing is live.
        """
        engine = self.engine
        with self._opening:
            runners = [engine.attention.pacer, *engine.attention.pollers.values()]
            for runner in runners:
                runner.stop()
            for crew in engine.chores.crews:
                crew.stop()
            threads = [runner.thread for runner in runners]
            threads += [thread for crew in engine.chores.crews for thread in crew.threads]
            for thread in threads:
                if thread is not threading.current_thread():
                    thread.join(None if deadline is None else max(0.0, deadline - perf_counter()))
                    if thread.is_alive():
                        return False  # it may be in the driver, so the devices must stay
            with engine.lock:
                ports, engine.ports = engine.ports, []
                engine.batchers.clear()
                engine.attention.pollers.clear()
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
