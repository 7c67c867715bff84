"""Buffers over the largest allocation, which is narrowed so that they can be small."""

import dataclasses

import numpy as np
import pytest
from support import increment, open_scheduler

import gpuq
from gpuq._errors import ArgumentError, OutOfMemoryError
from gpuq.device import commands
from gpuq.device.sparse import split

MIB = 1 << 20


@pytest.fixture(autouse=True)
def _able(vulkan):
    if not vulkan.infos[0].limits.max_sparse_bytes:
        pytest.skip("the device cannot bind sparse buffers")


def test_pieces_are_whole_blocks():
    assert split(5 << 30, 1 << 16, 4094 * MIB) == [4094 * MIB, 1026 * MIB]
    assert split(40, 4, 11) == [8] * 5


@pytest.mark.parametrize("without", [(), ("robustBufferAccess2",)])
def test_every_word_is_its_own_across_the_seams(open_bench, narrow, without):
    bench = open_bench(narrow(*without, max_allocation=2 * MIB + 100))
    add, nbytes = bench.pipeline(), 5 * MIB + 256
    host, words = bench.host(MIB // 4)
    bench.run(bench.add(add, host, 0))  # so that its descriptor pool exists, if it has one
    before = list(bench.device._context._alive)
    memory = bench.device.allocate(nbytes, host=False)
    assert memory.address == 0 and len(memory._pieces) == 3
    assert memory.window(0, 4 * MIB) == (memory.buffer, 0)
    memory.close_window(memory.buffer)
    if without:
        with pytest.raises(ArgumentError, match="starts at 0"):
            memory.window(MIB, MIB)

    counting = np.arange(nbytes // 4, dtype="u4")
    parts = [(start, min(MIB - 4, nbytes - start)) for start in range(0, nbytes, MIB - 4)]
    for start, size in parts:
        words[: size // 4] = counting[start // 4 :][: size // 4]
        bench.run(commands.copy(host.buffer, 0, memory.buffer, start, size))
    bench.run(bench.dispatch(add, memory, push=np.uint32(7).tobytes(), groups=nbytes // 256))
    for start, size in parts:
        bench.run(commands.copy(memory.buffer, start, host.buffer, 0, size))
        assert np.array_equal(words[: size // 4], counting[start // 4 :][: size // 4] + 7)
    memory.free()
    assert list(bench.device._context._alive) == before


def test_limits_count_every_piece(open_bench, narrow):
    limits = {"max_buffer": 8 * MIB, "max_sparse_bytes": 12 * MIB, "max_allocations": 5}
    device = open_bench(narrow(max_allocation=2 * MIB, **limits)).device
    held = device.allocate(8 * MIB, host=False)
    for nbytes, host, message in [
        (8 * MIB + 1, False, "largest .* 8,388,608"),
        (2 * MIB + 1, True, "largest .* 2,097,152"),
        (6 * MIB, False, "addresses left for 4,194,304"),
        (4 * MIB, False, "allows 5 allocations"),
    ]:
        with pytest.raises(OutOfMemoryError, match=message):
            device.allocate(nbytes, host=host)
    held.free()
    assert device.allocate(8 * MIB, host=False).nbytes == 8 * MIB


def test_it_takes_the_feature_and_a_queue(open_bench, narrow):
    families = tuple(dataclasses.replace(f, binds_sparse=False) for f in narrow().queue_families)
    for info in (
        narrow("sparseBinding", max_allocation=MIB),
        narrow(queue_families=families, max_allocation=MIB),
    ):
        with pytest.raises(OutOfMemoryError, match=r"largest .* 1,048,576"):
            open_bench(info).device.allocate(MIB + 1, host=False)


@pytest.mark.parametrize("apart", [False, True])
def test_jobs_treat_it_as_any_buffer(apart):
    def narrow(info):
        limits = dataclasses.replace(info.limits, max_allocation=64 * MIB)
        unified = info.unified_memory and not apart
        return dataclasses.replace(info, limits=limits, unified_memory=unified)

    expected = np.arange(70 * MIB // 4 + 1, dtype="u4")
    seam = slice(16 * MIB - 1024, 16 * MIB + 1024)
    with open_scheduler(narrow=narrow):
        x = gpuq.upload(expected).result(60)
        increment(x[seam])
        gpuq.fill(x[-3:], 5)
        gpuq.upload(np.zeros(4, "u4"), out=x[8:12])
        expected[seam] += 1
        expected[-3:], expected[8:12] = 5, 0
        assert np.array_equal(gpuq.download(x[seam]).result(60), expected[seam])
        assert np.array_equal(gpuq.download(x).result(60), expected)
