"""Random programs, and a run of one beside a numpy model that takes the calls one at a time."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st

import gpuq
from support import kernel

# In words. Arrays take one path up to 64 KiB, another up to 256 KiB, and a third beyond.
SIZES = (1001, 3072, 20_000, 66_000, 70_001, 75_000, 80_000, 80_000)
# Holds any three buffers, which is the most that one job needs, and not four of the large ones.
TIGHT_LIMIT = 1 << 20
# Seconds after which a program counts as deadlocked.
PATIENCE = 30


class Shader(NamedTuple):
    """`uses` has a letter for each binding: read, written or updated. The last is the output."""

    uses: str
    body: str
    model: Callable

    def kernel(self, name):
        buffers = ", ".join(f"uint {letter}" for letter in "xyz"[: len(self.uses)])
        return kernel(self.body, buffers=buffers, push="uint k, uint n", name=name)


SHADERS = {
    "scramble": Shader("u", "x[i] = x[i] * 3u + k;", lambda k, x: np.copyto(x, x * 3 + k)),
    "stripe": Shader("w", "if (i % 2u == 0u) x[i] = k;", lambda k, x: x[::2].fill(k)),
    "mirror": Shader("rw", "y[i] = x[n - 1u - i] + k;", lambda k, x, y: np.copyto(y, x[::-1] + k)),
    "combine": Shader(
        "rrw", "z[i] = (x[i] + k) ^ y[i];", lambda k, x, y, z: np.copyto(z, (x + k) ^ y)
    ),
    "tally": Shader(
        "ru",
        "atomicAdd(y[(x[i] ^ i) % n], k);",
        lambda k, x, y: np.add.at(y, (x ^ np.arange(x.size, dtype="u4")) % x.size, k),
    ),
}


class Region(NamedTuple):
    """A part of one buffer. Its ends lie on a coarse grid, so that regions often meet."""

    slot: int
    start: int  # in quarters of the buffer
    length: int
    skew: int  # elements past an aligned start

    def bounds(self, per_word):
        size = SIZES[self.slot] * per_word
        lo = size * self.start // 4 // 256 * 256 + self.skew
        return lo, min(size, lo + size * self.length // 4)


class Step(NamedTuple):
    action: str
    regions: tuple[Region, ...]
    device: int | None
    form: str  # of the host arrays that it uses
    arrays: int  # a bit for each kernel argument that is a host array
    value: int


class Actor(NamedTuple):
    kind: str
    priority: str
    steps: list[Step]


def _choices(**weights):
    return st.sampled_from([name for name, weight in weights.items() for _ in range(weight)])


_slots = st.integers(0, len(SIZES) - 1)
_regions = st.builds(
    Region,
    _slots,
    st.sampled_from([0, 0, 0, 1, 2, 3]),
    st.sampled_from([4, 4, 2, 1]),
    st.sampled_from([0, 0, 0, 0, 1, 3]),
)
_steps = st.builds(
    Step,
    _choices(
        **dict.fromkeys(SHADERS, 3),
        copy=4,
        fill=2,
        upload=2,
        download=3,
        renew=2,
        wait=1,
        pause=1,
        record=1,
        replay=4,
    ),
    st.tuples(_regions, _regions, _regions),
    st.sampled_from([None, 0, 1, 2]),
    _choices(plain=2, strided=1, pinned=1),
    st.sampled_from([0, 0, 0, 0, 0, 1, 2, 4, 7]),
    st.integers(1, 2**32 - 1),
)
_actors = st.builds(
    Actor,
    _choices(task=2, thread=1),
    _choices(normal=2, low=1, high=1),
    st.lists(_steps, min_size=12, max_size=30),
)
programs = st.lists(_actors, min_size=1, max_size=4)


class Run:
    """Actors race freely. A lock around each call gives the model the order that the calls had."""

    def __init__(self):
        self.devices = gpuq.devices()
        self.lock = threading.Lock()
        self.model = [_noise(slot, size) for slot, size in enumerate(SIZES)]
        self.buffers = [
            gpuq.asarray(words, device=slot % len(self.devices))
            for slot, words in enumerate(self.model)
        ]
        self.history = []  # the steps so far that can be recorded
        self.graphs = []  # each with the changes to the model that a replay makes
        self.captured = None  # those of the graph that is being recorded
        self.promises = []  # (step, job, the array that it fills or None, what that must hold)

    async def play(self, program):
        async with asyncio.timeout(PATIENCE):
            await asyncio.gather(*map(self._start, program))
            for slot, buffer in enumerate(self.buffers):
                self._promise(f"buffer {slot}", gpuq.download(buffer), None, self.model[slot])
            for step, job, array, expected in self.promises:
                result = await job
                actual = result if array is None else array
                if not np.array_equal(actual, expected):
                    np.testing.assert_array_equal(actual, expected, err_msg=str(step))
            await gpuq.synchronize()

    def _start(self, actor):
        return self._task(actor) if actor.kind == "task" else asyncio.to_thread(self._thread, actor)

    async def _task(self, actor):
        async with gpuq.scope(priority=actor.priority):
            job = None
            for step in actor.steps:
                if step.action == "pause":
                    await asyncio.sleep(0)
                elif step.action != "wait":
                    job = self._call(step)
                elif job is not None:
                    await job

    def _thread(self, actor):
        with gpuq.scope(priority=actor.priority):
            job = None
            for step in actor.steps:
                if step.action not in ("wait", "pause"):
                    job = self._call(step)
                elif job is not None:
                    job.result(PATIENCE)

    def _call(self, step):
        with self.lock:
            if step.action in SHADERS or step.action in ("copy", "fill"):
                self.history.append(step._replace(arrays=0))
            return self._perform(step)

    def _perform(self, step):
        active = contextlib.nullcontext()
        if step.device is not None:
            active = gpuq.use(step.device % len(self.devices))
        action = self._dispatch if step.action in SHADERS else getattr(self, f"_{step.action}")
        with active:
            return action(step)

    def _change(self, function, *args):
        if self.captured is None:
            function(*args)
        else:
            self.captured.append(partial(function, *args))

    def _record(self, step):
        """Record the latest steps, all on this step's device or each on its own."""
        self.captured = []
        with gpuq.record() as graph:
            for each in self.history[-2 - step.value % 14 :]:
                self._perform(each._replace(device=step.device) if step.value & 48 else each)
        self.graphs.append((graph, self.captured))
        self.captured = None

    def _replay(self, step):
        if not self.graphs:
            self._record(step)
        graph, changes = self.graphs[step.value % len(self.graphs)]
        for _ in range(1 + step.value // 7 % 4):
            for change in changes:
                change()
            job = graph.replay()
        return job

    def _promise(self, step, job, array, expected):
        self.promises.append((step, job, array, expected.copy()))
        return job

    def _views(self, regions, dtype):
        """For each region, a view of its buffer and one of the model, all of one length."""
        bounds = [region.bounds(4 // np.dtype(dtype).itemsize) for region in regions]
        count = min(hi - lo for lo, hi in bounds)
        return [
            tuple(side[r.slot].view(dtype)[lo : lo + count] for side in (self.buffers, self.model))
            for r, (lo, _) in zip(regions, bounds, strict=True)
        ]

    def _dispatch(self, step):
        shader = SHADERS[step.action]
        views = self._views(step.regions[: len(shader.uses)], "u4")
        output, count = views[-1][1], views[-1][1].size
        for position, (_, words) in enumerate(views):
            # A kernel that reads what it writes elsewhere races with itself.
            races = words is not output and np.shares_memory(words, output)
            if races and self.captured is not None:
                return None
            if races or step.arrays >> position & 1:
                words = _noise(step.value + position, count)
                views[position] = _host(words, step.form), words
        arguments, modelled = zip(*views, strict=True)
        self._change(shader.model, np.uint32(step.value), *modelled)
        job = gpuq.dispatch(
            shader.kernel(step.action), *arguments, step.value, count, threads=count
        )
        if isinstance(arguments[-1], np.ndarray):
            self._promise(step, job, arguments[-1], modelled[-1])
        return job

    def _copy(self, step):
        (source, given), (target, taken) = self._views(step.regions[:2], _element(step))
        self._change(lambda: np.copyto(taken, given.copy()))
        return gpuq.copy(source, out=target)

    def _fill(self, step):
        [(target, modelled)] = self._views(step.regions[:1], _element(step))
        value = step.value & np.iinfo(modelled.dtype).max
        self._change(modelled.fill, value)
        return gpuq.fill(target, value)

    def _upload(self, step):
        [(target, modelled)] = self._views(step.regions[:1], _element(step))
        modelled[:] = _noise(step.value, modelled.size)
        return gpuq.upload(_host(modelled, step.form), out=target)

    def _download(self, step):
        [(source, modelled)] = self._views(step.regions[:1], _element(step))
        out = None if step.form == "plain" else _host(~modelled, step.form)
        return self._promise(step, gpuq.download(source, out=out), out, modelled)

    def _renew(self, step):
        """Replace a buffer whose jobs may be pending, so that its memory is used again."""
        slot = step.regions[0].slot
        old = self.buffers[slot]
        self.model[slot] = self.model[slot].copy()  # graphs go on with the old one
        if step.value & 1:
            self.buffers[slot] = old.to(gpuq.current_device())
        else:
            self.buffers[slot] = gpuq.zeros_like(old)
            self.model[slot][:] = 0
        if step.value & 2 and not self.graphs:
            old.free()


def _element(step):
    return ("u4", "u4", "u2", "u1")[step.value % 4]


def _noise(seed, count):
    return np.random.default_rng(seed).integers(0, 2**32, count, "u4")


def _host(values, form):
    if form == "pinned":
        array = gpuq.pinned(values.size, values.dtype)
    elif form == "strided":
        array = np.empty(2 * values.size, values.dtype)[::-2]
    else:
        array = np.empty_like(values)
    array[:] = values
    return array
