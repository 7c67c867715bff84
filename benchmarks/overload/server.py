"""What the loads ask of a library: a kernel of a chosen length, in a request of some tenant's."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from time import perf_counter
from typing import NamedTuple

import numpy as np

from .. import spin
from ..case import Array, verify

WORDS = 64  # of a result. The kernel has one more to write to
_TRIAL_THREADS = 1 << 22


class Work(NamedTuple):
    threads: int
    rounds: int
    seconds: float  # that it takes alone


TINY = Work(256, 1, 0.0)


class Server(ABC):
    name: str
    refusal: type[Exception]

    def __init__(self, quick: bool) -> None:
        self.quick = quick
        self.increment = 1
        self._rate = 0.0  # threads times rounds, in a second

    @abstractmethod
    def launch(self, work: Work, lane: object = None) -> Awaitable[Array]:
        """Queue it now. A library with no streams of its own has one for each `lane`."""

    @abstractmethod
    def request(
        self, name: str, tenant: str | None = None, weight: float = 1, timeout: float | None = None
    ) -> AbstractAsyncContextManager[object]:
        """Raises `refusal` on entry, or TimeoutError."""

    @abstractmethod
    def batched(
        self, work_of: Callable[[int], Work], max_size: int, sizes: list[int]
    ) -> Callable[[], Awaitable[object]]:
        """A function of one item, with two batches in progress at most. It notes their `sizes`."""

    @abstractmethod
    async def drain(self) -> None:
        """Wait for what abandoned requests have left."""

    @abstractmethod
    def forget(self) -> None:
        """From now on, use a kernel that has never been built or timed."""

    async def calibrate(self) -> None:
        threads = self._threads(_TRIAL_THREADS)
        rounds = await spin.calibrate(lambda n: self.run(Work(threads, n, 0.0)), 1.0)
        self._rate = threads * rounds

    async def work(self, seconds: float, threads: int = _TRIAL_THREADS) -> Work:
        """About so long. Its true time is taken from a run of them, queued back to back."""
        threads = self._threads(threads)
        work = Work(threads, max(1, round(seconds * self._rate / threads)), seconds)
        await self.run(work)
        count, began = 2 if self.quick else max(2, round(0.1 / seconds)), perf_counter()
        for job in [self.launch(work, self) for _ in range(count)]:
            self.check(work, await job)
        return work._replace(seconds=(perf_counter() - began) / count)

    async def run(self, work: Work, lane: object = None) -> None:
        self.check(work, await self.launch(work, lane))

    def check(self, work: Work, result: Array) -> None:
        wanted = _wanted(work.rounds, self.increment)
        if result[:WORDS].tobytes() != wanted.tobytes():
            verify(result[:WORDS], wanted, "a request's result")

    def _threads(self, threads: int) -> int:
        return max(256, threads >> 8) if self.quick else threads


@functools.cache
def _wanted(rounds: int, increment: int) -> Array:
    return spin.advance(np.arange(WORDS, dtype=np.uint32), rounds, increment)
