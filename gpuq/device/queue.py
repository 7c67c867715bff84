"""A queue, whose one timeline semaphore counts the batches that it has finished."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from gpuq._errors import UnsupportedError
from gpuq._threads import OwnThread
from gpuq.device import commands
from gpuq.device.api import VK, Arena, CData, as_int, error_for
from gpuq.device.context import DeviceContext, Handle
from gpuq.device.encoder import Encoder, PythonEncoder
from gpuq.device.features import enabled_features
from gpuq.device.info import DeviceInfo, QueueFamily
from gpuq.device.relay import Lock, Relay
from gpuq.device.timestamps import Clock, QueryPool, Readings

COMPILED = os.environ.get("GPUQ_PURE_PYTHON") != "1"
if COMPILED:
    try:
        from gpuq.device._encoder import Encoder as CompiledEncoder
    except ImportError:
        COMPILED = False

# The longest single wait in the driver, in seconds, and so the longest that a waiter can hold up
# Ctrl-C or the closing of its device.
_WAIT_SLICE = 0.25
_MIN_MARKS = 16
# The driver takes about 1.5 µs to record a dispatch, which is some 100 bytes of a batch. From here
# on, that outweighs waking another thread to do it.
_POST_BYTES = 4096


class _Slot:
    """What one batch occupies until it is released: a command buffer, and room for its marks."""

    def __init__(self, command_buffer: int) -> None:
        self.commands = command_buffer
        self.pool: QueryPool | None = None
        self.queries = 0
        self.capacity = 0


class Submission:
    """A batch on a queue. It is finished once the queue's counter has reached `tick`."""

    def __init__(self, tick: int, slot: _Slot, marks: int) -> None:
        self.tick = tick
        self.slot: _Slot | None = slot
        self.marks = marks

    def leave(self) -> _Slot:
        slot, self.slot = self.slot, None
        if slot is None:
            raise ValueError(f"The batch with tick {self.tick} was already released.")
        return slot


class SecondaryCommands:
    """Commands that were recorded once. `packed` stands for them in any number of batches."""

    def __init__(self, context: DeviceContext, pool: Handle, command_buffer: int) -> None:
        self.packed = commands.execute(command_buffer)
        self._context = context
        self._pool = pool

    def destroy(self) -> None:
        """Call it once no unfinished batch has them."""
        self._context.discard(self._pool)


class Queue:
    """Thread-safe. Ticks count from 1, in the order of submission."""

    def __init__(
        self,
        context: DeviceContext,
        info: DeviceInfo,
        family: QueueFamily,
        index: int,
        validated: bool,
        shared: CData = None,
    ) -> None:
        self.family = family.index
        self.timed = family.timestamp_bits > 0 and "hostQueryReset" in enabled_features(info)
        self._context = context
        self._clock = Clock(family.timestamp_bits, info.limits.timestamp_period)
        self._lock = threading.Lock()  # Vulkan leaves guarding the queue and its pool to us
        self._spare: list[_Slot] = []

        arena = Arena()
        timeline = arena.struct(
            "VkSemaphoreTypeCreateInfo", semaphoreType=VK.SEMAPHORE_TYPE_TIMELINE
        )
        create = arena.struct("VkSemaphoreCreateInfo", pNext=timeline)
        self._semaphore = context.create("Semaphore", create)
        create = arena.struct(
            "VkCommandPoolCreateInfo",
            flags=VK.COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
            queueFamilyIndex=family.index,
        )
        self._pool = context.create("CommandPool", create)
        queue = shared  # an application's
        if queue is None:
            queue = context.get("vkGetDeviceQueue", "VkQueue", family.index, index)
        computes = "compute" in family.uses
        lacks = (0, 0) if computes else commands.OF_KERNELS
        self.handle = queue
        self.relay: Relay | None = None  # set once an application uses the queue too
        self._tick = 0
        self._encoder: Encoder
        self._compiled: CompiledEncoder | None = None
        self._recorder: threading.Thread | None = None
        if COMPILED:
            self._encoder = self._compiled = CompiledEncoder(
                context.api.address,
                error_for,
                context.gate.error,
                as_int(context.device),
                as_int(queue),
                self._semaphore.value,
                *lacks,
                validated,
            )
        else:
            self._encoder = PythonEncoder(context, queue, self._semaphore, *lacks)
        # The tick of the last finished batch. Bound here to spare a Python frame on each poll.
        self.completed = self._encoder.completed
        if self._compiled is not None and computes and shared is None:
            recorder = OwnThread("recorder", self._compiled.serve, lambda _: self._give_up())
            recorder.start()
            self._recorder = recorder

    def submit(self, batch: bytes, marks: int = 0) -> Submission:
        """Send a batch that holds `marks` MARKs. A failure sends nothing, and uses up no tick.

        A long batch is recorded by another thread, without the GIL. If that fails, the device
        counts as lost.
        """
        with self._lock:
            slot: _Slot = self._spare.pop() if self._spare else self._new_slot()
            try:
                if marks > slot.capacity:
                    self._make_room(slot, marks)
                if self.relay is not None:  # not the recorder, which cannot take a Python lock
                    tick = self.relay.submit(slot.commands, slot.queries, marks, batch)
                elif len(batch) >= _POST_BYTES and self._recorder and self._compiled:
                    tick = self._compiled.post(slot.commands, slot.queries, marks, batch)
                else:
                    tick = self._encoder.submit(slot.commands, slot.queries, marks, batch)
            except BaseException:
                self._spare.append(slot)
                raise
            self._tick = tick
        return Submission(tick, slot, marks)

    def keep(self, batch: bytes) -> SecondaryCommands:
        """Record commands for this queue's family. They last while the objects that they name do.

        Each has a pool of its own, so that neither recording nor destroying it needs the lock.
        """
        context, arena = self._context, Arena()
        with context.gate:
            create = arena.struct("VkCommandPoolCreateInfo", queueFamilyIndex=self.family)
            pool = context.create("CommandPool", create)
            try:
                request = arena.struct(
                    "VkCommandBufferAllocateInfo",
                    commandPool=pool.pointer,
                    level=VK.COMMAND_BUFFER_LEVEL_SECONDARY,
                    commandBufferCount=1,
                )
                made = as_int(context.get("vkAllocateCommandBuffers", "VkCommandBuffer", request))
                self._encoder.keep(made, batch)
            except BaseException:
                context.destroy(pool)
                raise
        return SecondaryCommands(context, pool, made)

    def wait(self, tick: int, timeout: float) -> bool:
        """Block until `tick` is finished, or for `timeout` seconds, and say whether it is."""
        deadline = time.monotonic() + timeout
        while True:
            reached = self._encoder.wait(tick, int(max(0, min(timeout, _WAIT_SLICE)) * 1e9))
            # A wait may succeed on a lost device, so only the counter is believed.
            if self.completed() >= tick:
                return True
            if reached:
                raise error_for("vkWaitSemaphores", VK.ERROR_DEVICE_LOST)
            timeout = deadline - time.monotonic()
            if not timeout > 0:
                return False

    def release(self, submission: Submission) -> Sequence[int]:
        """Recycle a finished batch, once, and return the times of its marks in nanoseconds."""
        slot = submission.leave()
        try:
            if not submission.marks:
                return ()
            readings = self._encoder.timestamps(slot.queries, submission.marks)
            return self._clock.convert(readings)
        finally:
            self._spare.append(slot)  # needs no lock: only `submit` takes slots away

    def new_pool(self, count: int) -> QueryPool:
        """For so many stamps. `reset` it before each batch that has them, and `read` it after."""
        if not self.timed:
            raise UnsupportedError(f"Queue family {self.family} has no timestamps.")
        return QueryPool(self._context, count)

    def reset(self, pool: QueryPool) -> None:
        self._encoder.reset(pool.value, pool.count)

    def read(self, pool: QueryPool) -> Readings:
        """Only once a batch has written them all: it would wait for ever for any other."""
        return Readings(self._clock, self._encoder.timestamps(pool.value, pool.count))

    def stop(self) -> None:
        """For the device's `close`: after this, no call is in the driver or will enter it."""
        if self.relay is not None:
            self.relay.stop()
        with self._lock:
            self._encoder.close()
            if self._recorder is not None:
                self._recorder.join()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[CData]:
        """The VkQueue, for the caller's use alone, with every earlier batch submitted."""
        with self._lock:
            if self.relay is None:
                self._flush()
                yield self.handle
                return
        with self.relay.exclusive():
            yield self.handle

    def share(self, lock: Lock) -> None:
        """From now on, touch the VkQueue only while holding `lock`. Later calls do nothing."""
        with self._lock:
            if self.relay is None:
                self._flush()
                self.relay = Relay(lock, self._lock, self._encoder, self._tick, self._give_up)

    def finish(self) -> None:
        """After `stop`, wait for its batches, and for none of the application's later ones."""
        arena = Arena()
        request = arena.struct(
            "VkSemaphoreWaitInfo",
            semaphoreCount=1,
            pSemaphores=arena.array("VkSemaphore", [self._semaphore.pointer]),
            pValues=arena.array("uint64_t", [self.relay.sent if self.relay else self._tick]),
        )
        # The result is ignored: a lost device counts as idle.
        self._context.api.invoke("vkWaitSemaphores", self._context.device, request, 2**64 - 1)

    def _give_up(self) -> None:
        def lost() -> NoReturn:
            raise error_for("vkQueueSubmit", VK.ERROR_DEVICE_LOST)

        self.completed = lost

    def _flush(self) -> None:
        if self._compiled is not None:
            self._compiled.flush()

    def _new_slot(self) -> _Slot:
        self._flush()  # recording uses the pool too
        request = Arena().struct(
            "VkCommandBufferAllocateInfo", commandPool=self._pool.pointer, commandBufferCount=1
        )
        with self._context.gate:
            made = self._context.get("vkAllocateCommandBuffers", "VkCommandBuffer", request)
        return _Slot(as_int(made))

    def _make_room(self, slot: _Slot, marks: int) -> None:
        old, slot.pool = slot.pool, self.new_pool(max(_MIN_MARKS, 2 * slot.capacity, marks))
        slot.queries, slot.capacity = slot.pool.value, slot.pool.count
        if old is not None:
            old.destroy()
