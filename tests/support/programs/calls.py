"""Turns each step into a call of gpuq, and its effects on the model."""

import contextlib
from collections import Counter
from collections.abc import Callable
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

import gpuq
from support.programs.model import Extent, Footprint, Memory
from support.programs.steps import SHAPES, SIZES
from support.programs.work import OPS, SHADERS

# The most effects of a graph that is replayed inside another, lest they grow without bound.
_MOST_NESTED = 12


class Part(NamedTuple):
    """An argument, the model's values for it, and their place. A host array has none."""

    data: object
    values: np.ndarray
    extent: Extent | None = None


class Effect(NamedTuple):
    kind: str
    change: Callable
    reads: list[Part]
    writes: list[Part]

    def footprint(self):
        """It keeps no buffer alive."""
        sides = self.reads, self.writes
        return Footprint(self.kind, *([p.extent for p in side if p.extent] for side in sides))


class Order(NamedTuple):
    """A call as plain data, which `gpuq.recorded` can compare."""

    function: Callable
    args: tuple
    keywords: dict
    device: int | None = None

    def make(self):
        with contextlib.nullcontext() if self.device is None else gpuq.use(self.device):
            return self.function(*self.args, **self.keywords)


class Call(NamedTuple):
    order: Order
    effects: list[Effect]
    output: Part | None = None  # on the host. With no data, it is the job's result

    def written(self):
        return [part for effect in self.effects for part in effect.writes if part.extent]


class Calls:
    """A program's data and graphs. Only `renew` changes the model or queues a job by itself."""

    def __init__(self, images):
        self.devices = len(gpuq.devices())
        self.seen = Counter()
        self.buffers = []  # each with its memory, as are the images
        for slot, size in enumerate(SIZES):
            words = _noise(slot, size)
            self.buffers.append((gpuq.asarray(words, device=slot % self.devices), Memory(words)))
        self.images = [
            (gpuq.Image(shape, "u4", device=i % self.devices), Memory(np.zeros(prod(shape), "u4")))
            for i, shape in enumerate(SHAPES if images else ())
        ]
        self.graphs = []  # each with its effects
        self.bodies = []  # the steps that `self.recorded` has been called with
        self.recorded = [gpuq.recorded(_make_all, by=by) for by in ("buffer", "shape")]

    def of(self, step, recording=False):
        """The call, or None if there can be none."""
        if step.action in SHADERS:
            call = self._dispatch(step, recording)
        elif step.action in OPS:
            call = self._op(step)
        elif step.action == "replay":
            call = self._replay(step, recording)
        else:
            call = getattr(self, f"_{step.action}")(step)
        if call is None:
            return None
        self.seen[f"recorded {_family(step)}" if recording else step.action] += 1
        device = None if step.device is None else step.device % self.devices
        return call._replace(order=call.order._replace(device=device))

    def renew(self, step, scopes):
        """Replace a buffer whose jobs may be pending, so that its memory is used again."""
        slot = step.regions[0].slot
        old = self.bytes(slot)
        buffer, memory = self.buffers[slot]
        device = (step.device or 0) % self.devices
        if step.value & 1:
            self.buffers[slot] = buffer.to(device), Memory(memory.words.copy(), scopes)
        else:
            zeros = gpuq.zeros_like(buffer, device=device)
            self.buffers[slot] = zeros, Memory(np.zeros_like(memory.words), scopes)
        if step.value & 2 and not self.graphs:  # those go on with the old one
            buffer.free()
        return Footprint("transfer", [old.extent] * (step.value & 1), [self.bytes(slot).extent])

    def bytes(self, slot, run=None):
        run = run or slice(0, 4 * SIZES[slot])
        return self._view(slot, run.start, run.stop - run.start, "u1")

    def image(self, index):
        image, memory = self.images[index % len(SHAPES)]
        return Part(image, memory.words.reshape(image.shape), Extent(memory, slice(None)))

    def _view(self, slot, start, count, dtype):
        """`start` is in bytes."""
        buffer, memory = self.buffers[slot]
        run = slice(start, start + count * np.dtype(dtype).itemsize)
        views = (each.view("u1")[run].view(dtype) for each in (buffer, memory.words))
        return Part(*views, Extent(memory, run))

    def _views(self, regions, dtype, most=SIZES[-1] * 4):
        """One for each region, all of one length."""
        size = np.dtype(dtype).itemsize
        bounds = [region.bounds(4 // size) for region in regions]
        count = min([most, *(hi - lo for lo, hi in bounds)])
        pairs = zip(regions, bounds, strict=True)
        return [self._view(region.slot, lo * size, count, dtype) for region, (lo, _) in pairs]

    def _ends(self, step, count):
        """Those of a transfer. An image goes whole, so a buffer beside it has its size."""
        regions = step.regions[:count]
        if not step.images % (1 << count):
            return self._views(regions, ("u4", "u4", "u2", "u1")[step.value % 4])
        index = step.value % len(SHAPES)
        image = self.image(index)
        size, ends = image.values.size, []
        for position, region in enumerate(regions):
            slot = max(region.slot, 2 * index)
            start = min(region.bounds(1)[0], SIZES[slot] - size)
            is_image = step.images >> position & 1
            ends.append(image if is_image else self._view(slot, 4 * start, size, "u4"))
        self.seen[f"{step.action} of an image"] += 1
        return ends

    def _dispatch(self, step, recording):
        shader = SHADERS[step.action]
        kinds = shader.kinds or "b" * len(shader.uses)
        images = {i: self.image(step.value + i) for i, kind in enumerate(kinds) if kind != "b"}
        most = min([each.values.size for each in images.values()], default=SIZES[-1])
        views = self._views(step.regions[: len(kinds)], "u4", most)
        count = views[0].values.size
        parts = [images.get(position, view) for position, view in enumerate(views)]
        output = parts[-1]
        for position, part in enumerate(parts):
            # A kernel that reads what it writes elsewhere races with itself.
            races = part is not output and np.shares_memory(part.values, output.values)
            if races and recording:
                return None
            if races or (step.arrays >> position & 1 and position not in images):
                words = _noise(step.value + position, count)
                parts[position] = Part(_host(words, step.form), words)
        values = [part.values.reshape(-1)[:count] for part in parts]
        change = partial(shader.model, np.uint32(step.value), *values)
        reads = [part for part, use in zip(parts, shader.uses, strict=True) if use != "w"]
        args = shader.kernel(step.action), *(part.data for part in parts), step.value, count
        return Call(
            Order(gpuq.dispatch, args, {"threads": count}),
            [Effect("kernel", change, reads, parts[-1:])],
            None if parts[-1].extent else parts[-1],
        )

    def _op(self, step):
        op, regions = OPS[step.action], list(step.regions)
        words = min(hi - lo for lo, hi in (region.bounds(1) for region in regions))
        forms, parts = op.forms(words), []
        if step.value % 3 == 0:
            regions[len(forms) - 1] = regions[0]
        for region, (shape, dtype) in zip(regions, forms, strict=False):
            start = 4 * region.bounds(1)[0]
            start -= start % np.dtype(dtype).itemsize
            data, values, extent = self._view(region.slot, start, prod(shape), dtype)
            parts.append(Part(data.reshape(shape), values.reshape(shape), extent))
        *inputs, out = parts
        self.seen["op in place"] += np.shares_memory(inputs[0].values, out.values)

        def change():
            out.values[:] = op.model(*(part.values.copy() for part in inputs), *op.options)

        args = *(part.data for part in inputs), *op.options
        return Call(Order(op.call, args, {"out": out.data}), [Effect("op", change, inputs, [out])])

    def _copy(self, step):
        source, target = self._ends(step, 2)
        given, taken = source.values.reshape(-1), target.values.reshape(-1)
        effect = Effect("transfer", lambda: np.copyto(taken, given.copy()), [source], [target])
        return Call(Order(gpuq.copy, (source.data,), {"out": target.data}), [effect])

    def _fill(self, step):
        [target] = self._ends(step, 1)
        value = step.value & np.iinfo(target.values.dtype).max
        effect = Effect("transfer", partial(target.values.fill, value), [], [target])
        return Call(Order(gpuq.fill, (target.data, value), {}), [effect])

    def _upload(self, step):
        [target] = self._ends(step, 1)
        return upload(target, _noise(step.value, target.values.size), step.form)

    def _download(self, step):
        [source] = self._ends(step, 1)
        return download(source, step.form)

    def _body(self, step):
        """Its inner steps, all on its device or each on its own."""
        moved = [each._replace(device=step.device) for each in step.inner]
        calls = [self.of(each, True) for each in (moved if step.value & 48 else step.inner)]
        calls = [call for call in calls if call is not None]
        return [call.order for call in calls], [each for call in calls for each in call.effects]

    def _record(self, step):
        orders, effects = self._body(step)

        def record():
            with gpuq.record() as graph:
                _make_all(orders)
            self.graphs.append((graph, effects))

        return Call(Order(record, (), {}), [])

    def _replay(self, step, recording):
        graphs = [each for each in self.graphs if not recording or len(each[1]) <= _MOST_NESTED]
        if not graphs:
            return None if recording else self._record(step)
        graph, effects = graphs[step.value % len(graphs)]
        return Call(Order(gpuq.Graph.replay, (graph,), {}), effects)

    def _recorded(self, step):
        if not self.bodies or step.value & 64:
            self.bodies.append(step)
        orders, effects = self._body(self.bodies[step.value % len(self.bodies)])
        return Call(Order(self.recorded[step.value >> 7 & 1], (orders,), {}), effects)


def upload(target, words, form="plain"):
    values = words.astype(target.values.dtype).reshape(target.values.shape)
    effect = Effect("transfer", partial(np.copyto, target.values, values), [], [target])
    return Call(Order(gpuq.upload, (_host(values, form),), {"out": target.data}), [effect])


def download(source, form="plain"):
    out = None if form == "plain" else _host(~source.values, form)
    effect = Effect("transfer", lambda: None, [source], [])
    order = Order(gpuq.download, (source.data,), {"out": out})
    return Call(order, [effect], Part(out, source.values))


def _make_all(orders):
    for order in orders:
        order.make()


def _family(step):
    if step.action in SHADERS:
        return "image" if SHADERS[step.action].kinds else "kernel"
    return "op" if step.action in OPS else step.action


def _noise(seed, count):
    return np.random.default_rng(seed).integers(0, 2**32, count, "u4")


def _host(values, form):
    if form == "pinned":
        array = gpuq.pinned(values.size, values.dtype)
    elif form == "strided":
        array = np.empty(2 * values.size, values.dtype)[::-2]
    else:
        array = np.empty(values.size, values.dtype)
    array = array.reshape(values.shape)
    array[:] = values
    return array
