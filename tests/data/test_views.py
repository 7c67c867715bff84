"""Strided views: as numpy has them, and in every call that takes a buffer."""

import pickle

import numpy as np
import pytest
from support import kernel, open_scheduler
from support.common import read, refused, same, shader
from support.layouts import SCALE, pick, scattered, some_index, some_shape

import gpuq
from gpuq import lang, ops

pytestmark = pytest.mark.usefixtures("gpu")

TYPES = [np.dtype(each) for each in ("u1", "f2", "f4", "i8", "c16", "S3", "u1, f4")]


def filled(shape, dtype="f4"):
    array = np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)
    return array, gpuq.asarray(array)


def junk(rng, shape, dtype):
    count = int(np.prod(shape)) * dtype.itemsize
    return rng.integers(0, 256, count, np.uint8).view(dtype).reshape(shape)


def some_view(rng, array, buffer):
    for _ in range(rng.integers(1, 4)):
        key = some_index(rng, array.shape)
        array, buffer = array[key], buffer[key]
        if rng.random() < 0.4:
            order = rng.permutation(array.ndim).tolist()
            array, buffer = array.transpose(order), buffer.transpose(*order)
    return array, buffer


@gpuq.jit
def double(x):
    x[lang.index()] *= 2


@gpuq.jit
def assign(x, y):
    y[lang.index()] = x[lang.index()]


def test_shapes_strides_and_what_can_be_reshaped_are_numpys():
    rng = np.random.default_rng(0)
    for _ in range(1500):
        shape = some_shape(rng, 0, 5, 10**5, (1, 2, 3, 4, 6, 12))
        array, view = some_view(rng, np.empty(shape, "i2"), gpuq.empty(shape, "i2"))
        assert (view.shape, view.nbytes, view.T.shape) == (array.shape, array.nbytes, array.T.shape)
        if not array.size:
            continue
        taken = np.array(array.shape) > 1
        assert (np.array(view.strides)[taken] == np.array(array.strides)[taken]).all()
        first = pick(rng, [n for n in range(1, 13) if array.size % n == 0])
        new = pick(rng, [(-1,), (first, -1), (-1, 1, first), (*array.shape[:1], -1)])
        if np.shares_memory(wanted := array.reshape(new), array):
            taken, got = np.array(wanted.shape) > 1, view.reshape(new)
            assert (np.array(got.strides)[taken] == np.array(wanted.strides)[taken]).all()
        else:
            with pytest.raises(gpuq.ArgumentError, match=r"buffer.copy\(\).reshape"):
                view.reshape(new)


@pytest.mark.parametrize("seed", range(2 * SCALE))
def test_transfers_reach_a_views_elements_and_no_others(seed):
    rng = np.random.default_rng(seed)
    for dtype in TYPES * 3:
        whole = junk(rng, some_shape(rng, 1, 4, 3000, (1, 4, 7, 12, 33)), dtype)
        buffer = gpuq.asarray(whole)
        array, view = some_view(rng, whole, buffer)
        with gpuq.use(int(rng.integers(2))):
            ways = [lambda v: v, lambda v: v.copy(), lambda v: v.to(1)]
            assert read(pick(rng, ways)(view)).tobytes() == array.tobytes()
            new, way = junk(rng, array.shape, dtype), rng.integers(4)
            if way == 0:
                gpuq.upload(new.reshape(-1), out=view)
            elif way == 1:
                memory, place = scattered(new, rng)
                gpuq.copy(place(gpuq.asarray(memory)), out=view)
            elif way == 2:
                view[...] = view[(slice(None, None, -1),) * view.ndim]
                new = np.flip(array).copy()
            else:
                new = np.ones((), dtype)
                gpuq.fill(view, new[()])
        array[...] = new
        assert read(buffer).tobytes() == whole.tobytes()


def test_a_crop_moves_only_its_own_bytes():
    array, buffer = filled((600, 700))
    crop = buffer[10:590, 20:24]
    gpuq.synchronize().result()
    before = gpuq.stats()
    same(crop, array[10:590, 20:24])
    same(crop.to(1), array[10:590, 20:24])
    gpuq.copy(crop, out=gpuq.empty_like(crop, device=1)).result()
    gpuq.upload(np.ones(crop.shape, "f4"), out=crop)
    gpuq.synchronize().result()
    after, names = gpuq.stats(), ("bytes_downloaded", "bytes_moved", "bytes_uploaded")
    counts = [getattr(after, name) - getattr(before, name) for name in names]
    assert counts == [2 * crop.nbytes, 2 * crop.nbytes, crop.nbytes]


def test_large_transfers_and_shapes_that_differ():
    array, buffer = filled((900, 700))
    same(gpuq.download(buffer.T, out=np.empty((700, 900), "f4")).result(), array.T)
    assert gpuq.upload(array[:, :300], out=(part := buffer[::-1, 400:])).result() is part
    array[::-1, 400:] = array[:, :300]
    gpuq.copy(buffer[:6, :10].T, out=buffer[10:14, :15])
    array[10:14, :15] = array[:6, :10].T.reshape(4, 15)
    same(buffer, array)


def test_views_of_a_buffer_that_is_larger_than_the_device():
    with open_scheduler(memory_limit=4 << 20):
        array, buffer = filled((3000, 1000))
        same(buffer[:, 3], array[:, 3])
        buffer[::2, -1] = 5
        array[::2, -1] = 5
        same(ops.max(buffer[:, ::-3], axis=0), array[:, ::-3].max(0))
        gpuq.dispatch(kernel("x[i] += 1;", buffers="float x"), buffer[:, 7], 3000, threads=3000)
        array[:, 7] += 1
        same(buffer, array)


def test_ops_whose_temporaries_or_results_are_larger_than_the_device():
    with open_scheduler(memory_limit=4 << 20):
        array, buffer = filled((3, 500_000), "i4")
        same(ops.sum(buffer, axis=0), array.sum(0))
        totals = gpuq.empty(array.shape, "i8")
        same(ops.cumsum(buffer, axis=0, out=totals), array.cumsum(0))
        (array, buffer), out = filled((1100, 1100)), gpuq.empty((1100, 1100))
        out[:] = buffer.T
        same(out, array.T)


def test_validation_finds_no_race_between_neighbouring_views():
    (array, buffer), first = filled((8,)), gpuq.zeros(1)

    def both():
        gpuq.dispatch(double, buffer[1:], threads=7)
        gpuq.dispatch(assign, buffer[:1], first, threads=1)

    with gpuq.record() as graph:
        both()
    for run in both, both, graph.replay:
        run()
        gpuq.synchronize().result()
    same(buffer, array * 8)


def test_the_most_axes():
    array, buffer = filled((1,) * 30 + (2, 4))
    same(ops.sum(buffer, axis=-1), array.sum(-1))
    same(ops.max(buffer.T, keepdims=True), array.max(keepdims=True))


def test_iteration_and_indices_that_give_no_view():
    array, buffer = filled((2, 3))
    assert [read(row).tolist() for row in buffer.T] == array.T.tolist()
    with refused("0-d", error=TypeError):
        list(buffer[0, 0])
    position, mask = ops.argmax(buffer[0]), gpuq.asarray([True, False])
    with refused("gpuq.ops.take(buffer, indices, axis=1)"):
        buffer[:, position]
    for each in mask, [True, False], np.array([True, False]):
        with refused("np.flatnonzero(mask)"):
            buffer[each]
        with refused("np.flatnonzero(mask)"):
            ops.take(buffer, each)


def test_an_array_that_a_job_will_write_is_not_converted(gate):
    indices, buffer, source = np.zeros(4, "i4"), gpuq.zeros(4), gpuq.zeros(4, "i4")
    gate.hold(source)
    pending = gpuq.download(source, out=indices)
    for mistake in (
        lambda: gpuq.asarray(indices, "f4"),
        lambda: buffer.__setitem__(..., indices),
        lambda: ops.take(buffer, indices),
    ):
        with refused("a pending job will write"):
            mistake()
    gate.open()
    pending.result()


def test_lists_are_constants_in_a_recording_and_arrays_are_refused():
    array, buffer = filled((3, 4))
    order = [2, 0]
    with gpuq.record() as graph:
        picked = ops.take(buffer, order, axis=0)
        buffer[:, 0] = [7, 8, 9]
        buffer[1:, 1:3] = [5, 6]
        with refused("cannot be recorded"):
            ops.take(buffer, np.array(order), axis=0)
    order.reverse()
    for _ in range(2):
        graph.replay()
        same(picked, array[[2, 0]])
        array[:, 0], array[1:, 1:3] = [7, 8, 9], [5, 6]
        same(buffer, array)


def test_assignment_between_devices_that_do_not_migrate():
    with open_scheduler(2, migrate=False):
        array, source = filled((4, 6))
        target = gpuq.zeros((4, 6), device=1)
        target[:] = source
        target[:, :2] = source[0, ::3]
        array[:, :2] = array[0, ::3]
        same(target, array)


@pytest.mark.parametrize("start", [0, 1])
def test_an_op_that_writes_all_its_bytes_mends_them(start):
    array, source = filled((4, 4))
    halves = ops.astype(source, "f2")
    for write in (
        lambda out: ops.astype(halves, "f4", out=out),
        lambda out: out.__setitem__(..., halves),
        lambda out: ops.matmul(source, gpuq.asarray(np.eye(4, dtype="f4")), out=out),
    ):
        target = gpuq.zeros(17)[start:][:16]
        with pytest.raises(gpuq.KernelError):
            gpuq.dispatch(double, target, threads=17).result()
        write(target.reshape(4, 4))
        same(target, array.ravel())


def test_another_type_and_what_needs_a_copy():
    array, buffer = filled((4, 10), "u1")
    same(buffer[:, 1:9].view("u4"), array[:, 1:9].copy().view("u4"))
    same(buffer[:, 1:9].view("u4") + 1, array[:, 1:9].copy().view("u4") + 1)
    same(buffer.T.view("i1"), array.T.view("i1"))
    with refused("gaps", 'buffer.copy().view("uint16")'):
        buffer.T.view("u2")
    with refused("dense = buffer.copy()", "keep `dense`"):
        buffer[:, 0].address  # noqa: B018
    with refused("cannot be freed alone"):
        buffer[:, ::9].free()
    with refused("all 2 axes"):
        buffer.transpose(0)
    with refused("gpuq.ops.take(buffer, indices, axis=1)"):
        buffer[:, [0, 2]]
    with refused("more than one ellipsis"):
        buffer[..., ...]


def test_assignment():
    array, buffer = filled((4, 6))
    for target in array, buffer:
        target[0] = 7
        target[1:3, ::2] = [1, 2, 3]
        target[:, 1] = np.arange(4)
        target[3] = target[2, ::-1]
        target[1:, 5:] = target[:1, :1]
        target[1:3] += 2.5
        target[:, 3] *= target[::-1, 3]
        target[2, 2] = np.float16(4)
        target[0, :2] = np.ones((1, 1, 2))
    buffer[3:] = gpuq.asarray(np.arange(6, dtype="i2"))
    array[3:] = np.arange(6)
    same(buffer, array)
    counts = gpuq.zeros(3, "u1")
    counts[:] = [1, 2, 255]
    same(counts, np.array([1, 2, 255], "u1"))
    for value, words in [
        (0.5, "not one uint8"),
        ([0.5, 1, 2], "float64, which uint8 cannot hold"),
        (gpuq.zeros(3), "gpuq.ops.astype"),
        (np.ones(2, "u1"), "does not broadcast"),
        (gpuq.zeros((2, 3), "u1"), "does not broadcast"),
    ]:
        with refused(words):
            counts[:] = value


def test_a_large_array_is_read_during_its_assignment():
    array, buffer = np.ones((600, 300), "f4"), gpuq.zeros((600, 600))
    buffer[:, ::2] = array
    array[:] = 2
    assert read(ops.sum(buffer)) == array.size


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_a_python_kernel_works_in_place(dtype):
    rng = np.random.default_rng(1)
    for _ in range(6):
        whole = rng.integers(0, 100, (9, 11, 5)).astype(dtype)
        buffer = gpuq.asarray(whole)
        array, view = some_view(rng, whole, buffer)
        before = gpuq.stats()
        job = gpuq.dispatch(double, view, threads=view.shape)
        assert not job._job.parts()[1:] and gpuq.stats().jobs == before.jobs + 1
        array *= 2
        same(buffer, whole)


def test_a_python_kernel_checks_against_the_views_own_shape():
    _, buffer = filled((4, 6))
    with pytest.raises(gpuq.KernelError, match=r"Index 4 .* shape is \(4,\)"):
        gpuq.dispatch(double, buffer[:, 1], threads=5).result()


def test_a_python_kernel_gets_a_copy_of_what_no_binding_reaches():
    array, buffer = filled((4, 10), "u1")
    gpuq.dispatch(double, buffer[:, 1:9].view("u2"), threads=(4, 4))
    array[:, 1:9] = (array[:, 1:9].copy().view("u2") * 2).view("u1")
    same(buffer, array)


def test_a_shader_works_on_a_copy():
    add = kernel("y[i] += x[i];", buffers="float x, float y")
    array, buffer = filled((5, 3))
    gpuq.dispatch(add, buffer[::-1, 0], buffer[:, 2], 5, threads=5)
    gpuq.dispatch(add, buffer[:, 1], buffer[:, 1], 5, threads=5, device=1)
    gpuq.dispatch(add, np.ones(15, "f4"), buffer.T, 4, threads=4)
    array[:, 2] += array[::-1, 0]
    array[:, 1] *= 2
    array[:4, 0] += 1
    same(buffer, array)
    with refused("'x' and 'y' overlap", ".copy()"):
        gpuq.dispatch(add, buffer[:, 0], buffer[0], 3, threads=3)


def test_a_grid_and_a_pointer_may_be_strided_too():
    counts, (array, buffer) = gpuq.asarray([[2, 9], [1, 9], [1, 9]], "u4"), filled((3, 4), "u4")
    gpuq.dispatch(kernel("x[i] = 50;", local_size=1), buffer[0], 4, groups=counts[:, 0])
    array[0, :2] = 50
    if "bufferDeviceAddress" in gpuq.devices()[0].info.features:
        pointing = shader("""#extension GL_EXT_buffer_reference : require
            layout(buffer_reference) buffer X { uint at[]; };
            layout(push_constant) uniform P { X x; };
            layout(local_size_x = 3) in;
            void main() { x.at[gl_LocalInvocationIndex] += 100; }""")
        gpuq.dispatch(pointing, buffer[:, 3], groups=1)
        array[:, 3] += 100
    same(buffer, array)


def test_failure_follows_the_bytes_and_only_a_whole_write_mends_them():
    array, buffer = filled((4, 4))
    with pytest.raises(gpuq.KernelError):
        gpuq.dispatch(double, buffer[:2, 1], threads=3).result()
    same(buffer[2:, ::2], array[2:, ::2])
    buffer[:, 1] = 0  # it leaves the gaps, which the failed kernel might have written
    with pytest.raises(gpuq.DependencyError):
        read(buffer[:, 1])
    gpuq.copy(gpuq.asarray(array).T, out=buffer)
    same(buffer, array.T)


def test_a_write_on_another_device_keeps_the_gaps():
    array, buffer = filled((50, 8))
    for column in range(4):
        with gpuq.use(column % 2):
            buffer[:, column] = buffer[:, column + 4] * 2
        array[:, column] = array[:, column + 4] * 2
    same(buffer, array)


@pytest.mark.parametrize("by", ["buffer", "shape"])
def test_a_recorded_function_tells_layouts_apart(by):
    @gpuq.recorded(by=by)
    def step(x, y):
        gpuq.dispatch(assign, x, y, threads=x.shape)
        y[0] += x[:, -1]
        gpuq.dispatch(kernel("x[i] -= 1;", buffers="float x"), y[:, 1], 4, threads=4)

    (array, buffer), out = filled((4, 4)), gpuq.empty((4, 4))
    for turn in [lambda x: x, lambda x: x.T, lambda x: x[::-1], lambda x: x.T] * 2:
        step(turn(buffer), out.T)
        wanted = turn(array).copy()
        wanted[0] += turn(array)[:, -1]
        wanted[:, 1] -= 1
        same(out.T, wanted)


async def test_tuning_leaves_a_view_as_it_is():
    array, buffer = filled((8, 8))
    tuned = await gpuq.tune(
        assign, [buffer.T, buffer[:, ::-1].copy().T], threads=(8, 8), local_sizes=[(2, 8)]
    )
    gpuq.dispatch(tuned, buffer.T, out := gpuq.empty((8, 8)), threads=(8, 8))
    same(out, array.T)


def test_a_cluster_is_sent_views_with_their_overlaps_and_without_their_gaps():
    pytest.importorskip("distributed")
    from gpuq.cluster.serialize import Classes, pack, unpack

    array, buffer = filled((100, 100))
    lone = pack(buffer[::-1, 3], Classes())
    assert lone.nbytes < 1000
    same(unpack(pickle.loads(pickle.dumps(lone)), Classes()).value, array[::-1, 3])
    turned, column = unpack(pack((buffer.T, buffer[::-1, 3]), Classes()), Classes()).value
    column[:] = 0
    array[:, 3] = 0
    same(turned, array.T)
