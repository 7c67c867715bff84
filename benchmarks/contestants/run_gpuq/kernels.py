"""The kernels that gpuq's cases share."""

import itertools
from typing import Self

import numpy as np

import gpuq

from ... import spin
from ...case import SHADERS, Array, verify

inc = gpuq.Kernel.load(SHADERS / "inc.comp")

_LLVMPIPE_ROUNDS = 60_000  # it abandons a shader's loops after 65,535 turns
_increments = itertools.count(1, 2)


class Spinner:
    """A kernel of a set length, unlike any other, and a buffer whose contents it can predict."""

    def __init__(self, threads: int) -> None:
        self._increment = next(_increments)
        defines = {"INCREMENT": str(self._increment)}
        self._kernel = gpuq.Kernel.load(SHADERS / "spin.comp", defines=defines)
        self._start = np.arange(threads, dtype=np.uint32)
        self._buffer = gpuq.asarray(self._start)
        self._rounds_done = 0
        self.rounds = 0

    @classmethod
    async def lasting(cls, seconds: float, threads: int = spin.THREADS) -> Self:
        self = cls(threads)
        most = _LLVMPIPE_ROUNDS if "llvmpipe" in gpuq.current_device().name else 2**32 - 1
        self.rounds = await spin.calibrate(self._run, seconds, most)
        return self

    def run(self) -> "gpuq.Job[None]":
        return self._run(self.rounds)

    def run_on(self, buffer: gpuq.Buffer) -> "gpuq.Job[None]":
        return gpuq.dispatch(self._kernel, buffer, spin.FACTOR, self.rounds, threads=buffer.size)

    def result_of(self, values: Array) -> Array:
        return spin.advance(values, self.rounds, self._increment)

    async def verify(self) -> None:
        wanted = spin.advance(self._start, self._rounds_done, self._increment)
        verify(await gpuq.download(self._buffer), wanted, "the spin kernel's buffer")

    def _run(self, rounds: int) -> "gpuq.Job[None]":
        self._rounds_done += rounds
        buffer = self._buffer
        return gpuq.dispatch(self._kernel, buffer, spin.FACTOR, rounds, threads=buffer.size)
