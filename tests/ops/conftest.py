"""Ops run on the device as it is, and narrowed to little room and to no optional feature."""

import dataclasses

import numpy as np
import pytest
from support import minimum, open_scheduler
from support.layouts import scattered

import gpuq

OPTIONAL = ("Float16", "Float64", "Int8", "Int16", "Int64", "8BitAccess", "16BitAccess")


def tiny(info):
    """Far under Vulkan's minimums, so that small buffers already pass the limits."""
    info = minimum(info)
    limits = dataclasses.replace(
        info.limits,
        max_storage_range=64 << 10,
        max_groups=(5, 3, 2),
        max_local_threads=128,
        max_local_size=(128, 128, 64),
        max_shared_bytes=16 << 10,
    )
    dropped = [name for name in info.features if any(word in name for word in OPTIONAL)]
    dropped += ["cooperativeMatrix", "cooperativeMatrixRobustBufferAccess", "robustBufferAccess2"]
    return dataclasses.replace(
        info,
        limits=limits,
        unified_memory=False,
        features=tuple(name for name in info.features if name not in dropped),
        cooperative_matrices=(),
    )


def cramped(info):
    """The same room, with every feature."""
    limits = dataclasses.replace(info.limits, max_storage_range=64 << 10, max_groups=(5, 3, 2))
    return dataclasses.replace(info, limits=limits, unified_memory=False)


class Rig:
    """Makes buffers on one device, between guard bytes, and reads them back."""

    def __init__(self, scheduler):
        self.device = scheduler._engine.devices[0].handle
        self.info = self.device.info
        self.guarded = []
        self.gaps = []

    def put(self, array, offset=0):
        """A view that starts `offset` bytes past an aligned place."""
        array = np.asarray(array)
        start, stop = 256 + offset, 256 + offset + array.nbytes
        padded = np.full(stop + 35, 0xFF, np.uint8)  # NaN, as any float
        padded[start:stop] = np.frombuffer(array.tobytes(), np.uint8)
        whole = gpuq.asarray(padded, device=self.device)
        self.guarded += [whole[:start], whole[stop:]]
        return whole[start:stop].view(array.dtype).reshape(array.shape)

    def scatter(self, array, rng):
        """A view with the array's elements, laid out at random. Its gaps must stay as they are."""
        whole, place = scattered(array, rng)
        memory = self.put(whole, rng.choice([0, 0, array.itemsize, 3]))
        gaps = np.ones(whole.shape, bool)
        place(gaps)[...] = False
        self.gaps.append((memory, gaps, whole[gaps].tobytes()))
        return place(memory)

    def out(self, like, offset=0):
        """Full of junk, which a result must replace."""
        junk = np.full(like.nbytes, 0xFF, np.uint8)
        return self.put(junk.view(like.dtype).reshape(like.shape), offset)

    def get(self, buffer):
        return gpuq.download(buffer).result(60)

    def check(self, buffer, expected):
        np.testing.assert_array_equal(self.get(buffer), np.asarray(expected), strict=True)

    def computes(self, dtype):
        dtype = np.dtype(dtype)
        feature = "shaderFloat64" if dtype.kind == "f" else "shaderInt64"
        return dtype.itemsize < 8 or feature in self.info.features

    def finish(self):
        jobs = [gpuq.download(guard) for guard in self.guarded]
        assert all((job.result(60) == 0xFF).all() for job in jobs), "a guard byte was overwritten"
        for memory, gaps, before in self.gaps:
            assert self.get(memory)[gaps].tobytes() == before, "a gap was overwritten"
        gpuq.synchronize(self.device).result(60)


@pytest.fixture(scope="package")
def _schedulers():
    opened = {}
    yield opened
    for scheduler in opened.values():
        scheduler.close()


@pytest.fixture
def rig(request, _schedulers):
    """On the device named by indirect parametrization: "whole" by default, "cramped" or "tiny"."""
    name = getattr(request, "param", "whole")
    if name not in _schedulers:
        _schedulers[name] = open_scheduler(narrow={"tiny": tiny, "cramped": cramped}.get(name))
    made = Rig(_schedulers[name])
    yield made
    made.finish()


@pytest.fixture
def rng():
    return np.random.default_rng(7)
