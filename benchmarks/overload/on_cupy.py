"""The requests on CuPy: each has a stream of its own, and one task polls their events."""

import asyncio
import contextlib
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable

import cupy
import numpy as np

from .. import spin
from ..case import GROUP, SHADERS, Array
from .server import WORDS, Server, Work


class Cupy(Server):
    """What it has launched cannot be dropped, so `cap` refuses requests past so many, by hand."""

    name = "CuPy"
    refusal = BlockingIOError

    def __init__(self, quick: bool) -> None:
        super().__init__(quick)
        self.cap: int | None = None
        self._open = 0
        self._idle = [cupy.cuda.Stream(non_blocking=True) for _ in range(256)]
        self._lanes: dict[object, cupy.cuda.Stream] = {}
        self._waiting: defaultdict[object, deque[Callable[[], bool]]] = defaultdict(deque)
        self._poller: asyncio.Task[None] | None = None
        self.forget()

    def forget(self) -> None:
        self._kernel = cupy.RawKernel((SHADERS / "kernels.cu").read_text(), "request")

    def launch(self, work: Work, lane: object = None) -> Awaitable[Array]:
        lane = object() if lane is None else lane
        if lane not in self._lanes:
            self._lanes[lane] = (
                self._idle.pop() if self._idle else cupy.cuda.Stream(non_blocking=True)
            )
        stream, memory = self._lanes[lane], cupy.cuda.alloc_pinned_memory(4 * (WORDS + 1))
        arguments = np.uint64(memory.ptr), np.uint32(spin.FACTOR), np.uint32(work.rounds)
        self._kernel((work.threads // GROUP,), (GROUP,), arguments, stream=stream)
        event = stream.record(cupy.cuda.Event(disable_timing=True))
        future: asyncio.Future[Array] = asyncio.get_running_loop().create_future()

        def done() -> bool:
            ended = bool(event.done)
            if ended and not future.done():
                future.set_result(np.frombuffer(memory, np.uint32, WORDS))
            return ended

        self._waiting[lane].append(done)
        if self._poller is None:
            self._poller = asyncio.create_task(self._poll())
        return future

    @contextlib.asynccontextmanager
    async def request(
        self,
        name: str,
        tenant: str | None = None,
        weight: float = 1,
        timeout: float | None = None,  # noqa: ASYNC109
    ) -> AsyncIterator[None]:
        if self.cap is not None and max(self._open, len(self._waiting)) >= self.cap:
            raise self.refusal
        self._open += 1
        try:
            async with asyncio.timeout(timeout):
                yield
        finally:
            self._open -= 1

    def batched(
        self, work_of: Callable[[int], Work], max_size: int, sizes: list[int]
    ) -> Callable[[], Awaitable[object]]:
        """By hand: each of two workers takes all that has come since."""
        items: deque[asyncio.Future[None]] = deque()
        workers: set[asyncio.Task[None]] = set()

        async def work() -> None:
            while items:
                batch = [items.popleft() for _ in range(min(max_size, len(items)))]
                if batch := [item for item in batch if not item.done()]:
                    sizes.append(len(batch))
                    await self.run(work_of(len(batch)))
                for item in batch:
                    if not item.done():
                        item.set_result(None)
            workers.discard(asyncio.current_task())

        def call() -> Awaitable[object]:
            items.append(asyncio.get_running_loop().create_future())
            if len(workers) < 2:
                workers.add(asyncio.create_task(work()))
            return items[-1]

        return call

    async def drain(self) -> None:
        while self._poller is not None:
            await self._poller

    async def _poll(self) -> None:
        """Of a long queue only the oldest, which end first, so that a turn stays short."""
        while self._waiting:
            await asyncio.sleep(0)
            for lane, checks in list(self._waiting.items())[:256]:
                while checks and checks[0]():
                    checks.popleft()
                if not checks:
                    del self._waiting[lane]
                    self._idle.append(self._lanes.pop(lane))
        self._poller = None
