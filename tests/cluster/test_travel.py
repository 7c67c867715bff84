"""Kernels, buffers, images and code, on their way to workers and back."""

import functools
import os
import pickle

import numpy as np
import pytest
from support.oracle import define

import gpuq
from cluster.common import ADD, INCREMENT, meet, same, until
from gpuq import cluster
from gpuq.cluster.serialize import Classes, pack, unpack

pytestmark = pytest.mark.usefixtures("gpu")

TABLE = None  # as a worker that imported this module would see it


async def from_the_global(row):
    return (await gpuq.download(TABLE[row])).tolist()


@functools.lru_cache(maxsize=7)
def power(n):
    return TABLE * power(n - 1) if n else 1


def read(buffer):
    return gpuq.download(buffer).result()


def figure(client, name):
    workers = client.run(lambda: (os.getpid(), getattr(gpuq.stats(), name)))
    return dict(workers.values())


async def test_a_buffer_uploads_once_to_each_worker_and_is_released(client, tmp_path):
    size = 1 << 18
    table = await gpuq.upload(np.arange(2 * size, dtype="u4").reshape(2, size))
    rows = [table[0], table[1], table]
    gpuq.dispatch(INCREMENT, table, table.size, threads=table.size)  # still pending

    async def last_of(row):
        await meet(tmp_path, 2)
        out = gpuq.zeros(size, "u4")
        gpuq.dispatch(ADD, rows[row % 2], out, size, threads=size)
        return int((await gpuq.download(out[-1:]))[0]), gpuq.stats().memory_used

    before = figure(client, "bytes_uploaded")
    lasts, used = zip(*await cluster.map(client, last_of, range(20)), strict=True)
    assert lasts == (size, 2 * size) * 10
    after = figure(client, "bytes_uploaded")
    assert [after[pid] - before[pid] for pid in after] == [table.nbytes] * 2
    assert min(used) >= table.nbytes
    await until(lambda: max(figure(client, "memory_used").values()) < table.nbytes)


async def test_a_global_is_taken_as_it_is_when_the_call_begins(address, monkeypatch):
    table = gpuq.asarray([[1, 2], [3, 4]])
    monkeypatch.setitem(globals(), "TABLE", table)
    async with cluster.imap(address, from_the_global, [1, 0]) as results:
        gpuq.fill(table, 0)
        assert [row async for row in results] == [[3, 4], [1, 2]]


async def test_a_write_that_would_be_lost_is_refused(address):
    buffer, array = gpuq.zeros(4, "u4"), np.zeros(4)

    async def to_buffer(_):
        gpuq.fill(buffer[1:], 1)

    async def to_array(item):
        array[item] = 1

    with pytest.raises(gpuq.ArgumentError, match="wrote to a buffer"):
        await cluster.map(address, to_buffer, range(4))
    with pytest.raises(ValueError, match="read-only"):
        await cluster.map(address, to_array, range(4))


async def test_buffers_are_items_and_results(address):
    async def bumped(x):
        gpuq.dispatch(INCREMENT, x, x.size, threads=x.size)
        return {"x": x}

    rows = gpuq.asarray(np.arange(6, dtype="u4").reshape(3, 2))
    with gpuq.use(1):
        results = await cluster.map(address, bumped, rows)
    assert [read(each["x"]).tolist() for each in results] == [[1, 2], [3, 4], [5, 6]]
    assert {each["x"].device.index for each in results} == {1}
    assert read(rows).ravel().tolist() == list(range(6))


async def test_a_class_comes_back_as_itself_and_unharmed(address):
    class Point:
        def twin(self):
            return Point()

    async def twin(point):
        return point.twin()

    method = Point.twin
    for fn, item in [(twin, Point()), (lambda _: twin(Point()), 0)]:
        assert [type(point) for point in await cluster.map(address, fn, [item] * 4)] == [Point] * 4
    assert Point.twin is method


async def test_a_batched_function_gathers_a_workers_items(address):
    @gpuq.batched(max_size=3, max_wait=1000)
    async def sizes(items):
        return [len(items)] * len(items)

    async with cluster.imap(address, sizes, range(5), ordered=False) as results:
        assert await anext(results) == 3


async def test_a_cached_function_travels_with_its_globals(address, monkeypatch):
    monkeypatch.setitem(globals(), "TABLE", 5)
    assert await cluster.map(address, lambda n: same(power(n)), [3]) == [125]
    assert unpack(pack(power, Classes()), Classes()).value.cache_info().maxsize == 7


async def test_a_recorded_function_travels_and_a_graph_does_not(address):
    @gpuq.recorded
    def bump(x):
        gpuq.dispatch(INCREMENT, x, 1, threads=1)

    async def total(x):
        await bump(x)
        return int(await gpuq.download(gpuq.ops.sum(x)))

    x = gpuq.asarray([1, 10], "u4")
    await bump(x)
    assert await cluster.map(address, total, [x, x]) == [13, 13]
    with gpuq.record() as graph:
        bump(x)
    with pytest.raises(gpuq.ArgumentError, match="a graph stays.*gpuq.recorded"):
        await cluster.map(address, lambda _: graph.replay(), [0])


async def test_data_that_is_gone_and_handles_are_refused(address):
    freed = gpuq.zeros(4)
    freed.free()
    with pytest.raises(gpuq.ClosedError, match="buffer of fn"):
        await cluster.map(address, lambda _: same(freed), [0])
    with pytest.raises(gpuq.ArgumentError, match="<Device 0.*another process"):
        await cluster.map(address, same, gpuq.devices())
    with pytest.raises(TypeError, match="download"):
        pickle.dumps(gpuq.zeros(4))


def test_only_the_bytes_in_view_travel_and_overlaps_stay_shared():
    whole = gpuq.asarray(np.arange(1000, dtype="u4"))
    views = [whole[10:20], whole[15:30].view("u2"), whole[12], whole[900:902], whole[:0]]
    payload = pack([*views, views[0]], Classes())
    assert sum(block.nbytes for block in payload.blocks) == (20 + 2) * 4
    *copies, again = unpack(payload, Classes()).value
    for view, copy in zip(views, copies, strict=True):
        np.testing.assert_array_equal(read(copy), read(view), strict=True)
    gpuq.fill(again, 0)
    assert again is copies[0] and read(copies[1]).view("u4")[4:6].tolist() == [0, 20]


@pytest.mark.parametrize("normalized", [True, False])
def test_an_image_keeps_its_format_and_sampler(normalized):
    texels = np.arange(24, dtype="u1").reshape(2, 3, 4)
    image = gpuq.upload(texels, out=gpuq.Image((2, 3, 4), "u1", normalized=normalized)).result()
    copy, sampled = unpack(pack((image, image.sampled("nearest")), Classes()), Classes()).value
    assert (copy.format, sampled.image, sampled.filter) == (image.format, copy, "nearest")
    np.testing.assert_array_equal(read(copy), texels, strict=True)


def test_arrays_keep_their_layout():
    base = np.arange(24.0).reshape(4, 6)
    arrays = [base, base.T, base[::2, 1::3], base[:0], np.array(3), np.array(["a", None])]
    for array, copy in zip(arrays, unpack(pack(arrays, Classes()), Classes()).value, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
        assert copy.flags.writeable


async def test_python_kernels_need_no_file_on_a_worker(client):
    """Here the source is only in this process's memory, as a notebook's is."""
    source = """
        def twice(v):
            return 2 * v + OFFSET

        @gpuq.jit
        def apply(x, f):
            x[lang.index()] = f(twice(x[lang.index()]))

        async def work(n):
            @gpuq.jit
            def negate(x):
                x[lang.index()] *= -1

            x = np.full(2, n, "i4")
            await gpuq.dispatch(apply, x, lambda v: twice(v), threads=2)
            await gpuq.dispatch(negate, x, threads=2 + (n == 9))
            return int(x[0])
    """
    work = define(source, OFFSET=1, __name__="__main__")["work"]
    assert await cluster.map(client, work, range(3)) == [-3, -7, -11]
    with pytest.raises(gpuq.KernelError, match=r"x\[lang.index\(\)\] \*= -1"):
        await cluster.map(client, work, [9])
