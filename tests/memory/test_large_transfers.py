"""Large transfers: chunked, on several threads, in bounded memory, and direct where they can be."""

import gc
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import increment, open_scheduler
from support.narrowings import NARROWINGS

import gpuq
from gpuq.memory import raw
from gpuq.memory.bounce import CHUNK_BYTES

MIB = 1 << 20


def words(nbytes):
    return np.arange(nbytes // 4, dtype="u4")


@pytest.fixture
def host_copies(monkeypatch):
    """The sizes of the copies that transfers make on the host."""
    sizes, copy = [], raw.copy
    monkeypatch.setattr(raw, "copy", lambda *args: (sizes.append(args[2]), copy(*args)))
    return sizes


@pytest.fixture
def importing(gpu):
    if not gpuq.devices()[0].info.limits.import_alignment:
        pytest.skip("this device cannot import host memory")


@pytest.mark.parametrize("nbytes", [(256 << 10) + 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 3])
def test_sizes_around_a_chunk_go_up_across_and_down(gpu, nbytes):
    values = np.random.default_rng(0).integers(1, 256, nbytes, "u1")
    there = gpuq.zeros(nbytes + 2, "u1", device=1)
    gpuq.copy(gpuq.asarray(values), out=there[1:-1])
    assert np.array_equal(gpuq.download(there).result(), np.pad(values, 1))


@pytest.mark.parametrize(
    "arrange",
    [
        lambda a: a.reshape(1536, -1).T,
        lambda a: a[::-1],
        lambda a: a.reshape(2, -1)[::-1, ::-1],
        lambda a: a.astype(">u4"),
    ],
    ids=["transposed", "reversed", "long rows", "big-endian"],
)
def test_awkward_arrays_span_chunks(gpu, arrange):
    array, out = arrange(words(9 * MIB)), arrange(np.zeros(9 * MIB // 4, "u4"))
    buffer = gpuq.asarray(array)
    assert np.array_equal(gpuq.download(buffer).result(), array)
    assert gpuq.download(buffer, out=out).result() is out and np.array_equal(out, array)


@pytest.mark.parametrize("narrow", [None, NARROWINGS["no host import"]], ids=["imports", "staged"])
def test_staging_is_bounded_whatever_the_size(watch, monkeypatch, narrow):
    array = words(24 * CHUNK_BYTES)
    out = np.empty_like(array)
    with open_scheduler(2, narrow=narrow):
        drivers = watch(0), watch(1)
        tracemalloc.start()
        try:
            gpuq.download(gpuq.asarray(array[::-1]).to(1), out=out).result()
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert np.array_equal(out, array[::-1])
    assert 0 < peak + sum(driver.mapped for driver in drivers) < array.nbytes / 2


def test_host_copies_run_side_by_side_and_off_the_calling_thread(gpu, monkeypatch):
    both, threads, copy = threading.Barrier(2), set(), raw.copy

    def meeting(*args):
        threads.add(threading.current_thread())
        both.wait(20)
        copy(*args)

    monkeypatch.setattr(raw, "copy", meeting)
    array = words(2 * CHUNK_BYTES)
    assert np.array_equal(gpuq.download(gpuq.asarray(array)).result(), array)
    assert threading.current_thread() not in threads


def test_kernels_run_while_a_transfer_is_under_way(gpu, monkeypatch):
    go, copy, array = threading.Event(), raw.copy, words(MIB)
    other = gpuq.zeros(1, "u4")
    monkeypatch.setattr(raw, "copy", lambda *args: (go.wait(20), copy(*args)))
    upload = gpuq.upload(array)
    try:
        increment(other).result(10)
        assert not upload.done() and not array.flags.writeable
    finally:
        go.set()
    assert_array_equal(gpuq.download(upload.result()).result(), array)
    assert array.flags.writeable


def test_chunks_take_the_transfer_queues(gpu, watch):
    up, down = (watch().logical.transfer[end] for end in (0, -1))
    before = up.completed()
    buffer = gpuq.asarray(words(5 * CHUNK_BYTES))
    assert up.completed() == before + 5
    before = down.completed()
    gpuq.download(buffer).result()
    assert down.completed() == before + 5


def test_unified_memory_needs_no_staging(watch, host_copies):
    array = words(5 * MIB)
    with open_scheduler(2, narrow=NARROWINGS["unified memory"]):
        drivers = watch(0), watch(1)
        buffer = gpuq.asarray(array)
        increment(buffer, device=1)
        assert np.array_equal(gpuq.download(buffer).result(), array + 1)
    assert sum(host_copies) == 3 * array.nbytes
    assert not any(driver.mapped or driver.imports for driver in drivers)


def test_devices_that_import_exchange_data_with_no_host_copy(importing, host_copies):
    buffer = gpuq.empty(5 * MIB // 4, "u4")
    gpuq.fill(buffer, 1)
    increment(buffer, device=1).result()
    assert host_copies == [] and (gpuq.download(buffer).result() == 2).all()


@pytest.mark.parametrize(("shape", "dtype"), [((), "f4"), (0, "u1"), ((3, 5), "i2"), (7, "f4,u1")])
def test_a_pinned_array_is_an_ordinary_one(gpu, shape, dtype):
    array, model = gpuq.pinned(shape, dtype), np.ones(shape, dtype)
    assert type(array) is np.ndarray and array.flags.c_contiguous
    array[...] = model
    assert_array_equal(gpuq.download(gpuq.asarray(array)).result(), model, strict=True)


@pytest.mark.parametrize(("shape", "dtype"), [(-1, "f4"), (1.5, "f4"), (3, object), (3, "text")])
def test_a_bad_pinned_array_is_refused(shape, dtype):
    with pytest.raises(gpuq.ArgumentError):
        gpuq.pinned(shape, dtype)


def test_pinned_arrays_and_their_views_move_with_no_host_copy(importing, watch, host_copies):
    driver = watch()
    source, target = gpuq.pinned(MIB, "u4"), gpuq.pinned(MIB, "u4")
    source[:], target[:] = words(4 * MIB), 0
    for _ in range(3):
        buffer = gpuq.upload(source[3:-1]).result()
        gpuq.download(buffer, out=target[1:-3].reshape(4, -1)).result()
    assert np.array_equal(target, np.pad(source[3:-1], (1, 3)))
    assert host_copies == [] and len(driver.imports) == 2


def test_a_pinned_array_may_change_once_its_upload_is_done(gpu):
    array = gpuq.pinned(MIB, "u4")
    buffers = []
    for value in range(4):
        array[:] = value
        buffers.append(gpuq.upload(array, device=value % 2).result())
    assert all((gpuq.download(each).result() == i).all() for i, each in enumerate(buffers))


def test_a_dropped_pinned_array_lasts_for_its_job_and_is_then_released(importing, watch):
    driver, array = watch(), gpuq.pinned(4 * MIB, "u4")
    array[:] = 7
    memory = weakref.ref(array.base.base.backing)
    job = gpuq.upload(array)
    del array
    buffer = job.result()
    [(_, _, freed)] = driver.imports
    assert freed.wait(20)
    assert (gpuq.download(buffer).result() == 7).all()
    gc.collect()
    assert memory() is None


def test_a_pinned_array_outlives_its_scheduler_and_serves_the_next():
    with open_scheduler():
        view = gpuq.pinned(MIB, "u4")[1:]
        gpuq.download(gpuq.zeros(view.size, "u4"), out=view).result()
    gc.collect()
    view += 1
    with open_scheduler(narrow=NARROWINGS["no host import"]):
        increment(view).result()
    assert (view == 2).all()
