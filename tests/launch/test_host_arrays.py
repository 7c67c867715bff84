"""Numpy arrays as arguments: every layout on every path, and who may touch one when."""

import numpy as np
import pytest
from support import increment, kernel
from support.common import (
    LARGE,
    PATIENCE,
    STAGED,
    assign,
    each_path,
    ramp,
    read,
    refused,
    same,
    shader,
)

import gpuq

pytestmark = pytest.mark.usefixtures("gpu")


def unaligned(n, _):
    array = np.zeros(4 * n + 1, "u1")[1:].view("u4")
    array[:] = ramp(n)
    return array


def mapped(n, folder):
    ramp(n).tofile(folder / "mapped")
    return np.memmap(folder / "mapped", "u4", "r+")


LAYOUTS = {
    "plain": lambda n, _: ramp(n),
    "transposed": lambda n, _: ramp(n).reshape(20, -1).T,
    "permuted": lambda n, _: ramp(n).reshape(5, 6, -1).transpose(1, 2, 0),
    "stepped": lambda n, _: ramp(3 * n)[1::3],
    "reversed": lambda n, _: ramp(n)[::-1],
    "window": lambda n, _: ramp(4 * n).reshape(20, -1)[-2::-2, : n // 10],
    "big-endian": lambda n, _: ramp(n).astype(">u4"),
    "big-endian reversed": lambda n, _: ramp(n).astype(">u4")[::-1],
    "field": lambda n, _: np.rec.fromarrays([np.ones(n, "u1"), ramp(n)]).f1,
    "unaligned": unaligned,
    "mapped": mapped,
}


@pytest.fixture(params=LAYOUTS)
def array(request, n, tmp_path):
    return LAYOUTS[request.param](n, tmp_path)


def plain(array):
    return np.array(array, array.dtype.newbyteorder("="), order="C")


@each_path
def test_any_layout_is_read_as_c_order(array):
    expected, y = plain(array), gpuq.empty(array.shape, "u4")
    same(gpuq.upload(array).result(), expected)
    same(gpuq.asarray(array), expected)
    assign(array, y).result()
    same(y, expected + 1)
    same(plain(array), expected)
    assert array.flags.writeable


@each_path
def test_any_layout_holds_the_result(array):
    order = ramp(array.size).reshape(array.shape)
    expected = plain(array) + order
    gpuq.dispatch(kernel("x[i] += i;"), array, array.size, threads=array.size).result()
    same(plain(array), expected)
    assert array.flags.writeable
    assert gpuq.download(gpuq.asarray(order), out=array).result() is array
    same(plain(array), order)


@each_path
def test_the_gaps_of_a_strided_array_are_left_alone(gate, n):
    whole = np.zeros(2 * n, "u4")
    job = increment(whole[::2], after=[gate.hold()])
    whole[1::2] = 7
    gate.open()
    job.result()
    same(whole, np.tile(np.uint32([1, 7]), n))


@each_path
def test_what_a_kernel_does_not_write_keeps_its_value(n):
    x = ramp(n)
    gpuq.dispatch(kernel("x[i] = 0u;"), x, 5, threads=5).result()
    same(x, np.where(ramp(n) < 5, 0, ramp(n)))


def test_a_small_array_under_many_threads():
    total = np.ones(1, "u4")
    gpuq.dispatch(kernel("atomicAdd(x[0], 1u);"), total, 100_000, threads=100_000).result()
    assert total[0] == 100_001


@each_path
@pytest.mark.parametrize("kind", ["flag", "bytes", "broadcast", "mapped"])
def test_a_read_only_array_may_be_read_but_not_written(kind, n, tmp_path):
    x = ramp(n)
    x.tofile(tmp_path / "x")
    x.flags.writeable = False
    if kind == "bytes":
        x = np.frombuffer(x.tobytes(), "u4")
    elif kind == "broadcast":
        x = np.broadcast_to(ramp(10), (n // 10, 10))
    elif kind == "mapped":
        x = np.memmap(tmp_path / "x", "u4", "r")
    expected, y = plain(x), np.empty(x.shape, "u4")
    assign(x, y).result()
    same(y, expected + 1)
    buffer = gpuq.asarray(x)
    with refused("'x'", "read-only"):
        increment(x)
    with refused("out", "read-only"):
        gpuq.download(buffer, out=x)
    same(buffer, expected)
    assert not x.flags.writeable


RECORD = np.dtype([("tag", "u1"), ("point", "f4", 3), ("id", "i2")])
DTYPES = ["?", "u1", "i2", "f2", "i8", "f8", "c8", "c16", ">c8", ">f8", "M8[s]", ">m8[ms]", "S3"]
DTYPES += [RECORD, RECORD.newbyteorder(">"), [("point", ">f4", 3)], [("inner", [("a", ">i4")], 2)]]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("nbytes", [100, 4 * LARGE])
def test_any_dtype_arrives_in_native_order(dtype, nbytes):
    dtype = np.dtype(dtype)
    array = (np.arange(nbytes // dtype.itemsize) % 251).astype(dtype)
    expected = array.astype(dtype.newbyteorder("="))
    buffer = gpuq.upload(array).result()
    assert read(buffer.view("u1")).tobytes() == expected.tobytes()
    same(buffer, expected)
    same(gpuq.download(buffer, out=np.zeros_like(array)).result(), array)


@pytest.mark.parametrize("count", [10, STAGED // 4, LARGE // 4])
@pytest.mark.parametrize("order", "<>")
def test_a_structured_array_meets_a_struct(count, order):
    move = shader("""
        layout(local_size_x = 64) in;
        struct Body { vec3 place; uint steps; };
        layout(binding = 0) buffer B { Body bodies[]; };
        void main() {
            uint i = gl_GlobalInvocationID.x;
            if (i < bodies.length()) { bodies[i].place += vec3(1, 2, 3); bodies[i].steps += i; }
        }""")
    bodies = np.ones(count, move.bindings[0].dtype.newbyteorder(order))
    gpuq.dispatch(move, bodies, threads=count).result()
    assert (bodies["place"] == [2, 3, 4]).all() and (bodies["steps"] == ramp(count) + 1).all()


@pytest.mark.parametrize(
    "array",
    [
        np.array(7, "u4"),
        np.arange(5, dtype="u1"),
        np.arange(3, dtype="u2"),
        np.ones((5, 0, 5), "f4"),
    ],
    ids=["0-d", "5 bytes", "3 uint16", "no elements"],
)
def test_awkward_sizes_go_there_and_back(array):
    buffer = gpuq.upload(array).result()
    other = gpuq.empty_like(buffer)
    gpuq.copy(buffer, out=other)
    assert (buffer.shape, buffer.nbytes) == (array.shape, array.nbytes)
    same(other, array)
    same(gpuq.zeros_like(buffer), np.zeros_like(array))


@pytest.mark.parametrize("wrap", [np.asarray, gpuq.asarray], ids=["array", "buffer"])
def test_kernels_take_no_dimensions_and_no_elements(wrap):
    scalar, nothing = wrap(np.array(7, "u4")), wrap(np.ones((5, 0, 5), "u4"))
    increment(nothing).result()
    increment(scalar).result()
    same(scalar, np.array(8, "u4"))
    length = kernel("y[0] = x.length() + 100;", buffers="uint x, uint y")
    gpuq.dispatch(length, nothing, scalar, 1, threads=1).result()
    same(scalar, np.array(100, "u4"))


@pytest.mark.parametrize("wrap", [np.asarray, gpuq.asarray], ids=["array", "buffer"])
@pytest.mark.parametrize("nbytes", [5, 4 * STAGED + 1, 4 * LARGE + 3])
def test_raw_bytes_need_not_fill_their_last_word(wrap, nbytes):
    whole, words = wrap(np.ones(nbytes + 3, "u1")), -(-nbytes // 4)
    gpuq.dispatch(kernel("x[i] += 0x02020202u;"), whole[:nbytes], words, threads=words).result()
    same(whole, np.uint8([3] * nbytes + [1] * 3))


@pytest.mark.parametrize(
    ("bad", "word"),
    [(np.ma.masked_equal(ramp(4), 1), "masked"), (np.array([1, 2, 3, None]), "object")],
    ids=["masked", "object"],
)
def test_masked_and_object_arrays_are_refused(bad, word):
    x = gpuq.zeros(4, "u4")
    for call in (gpuq.upload, gpuq.asarray, increment, lambda a: gpuq.download(x, out=a)):
        with refused(word):
            call(bad)


@each_path
def test_an_array_is_free_once_its_upload_is_done(n):
    x = ramp(n)
    buffer = gpuq.upload(x).result()
    x[:] = 0
    other = gpuq.asarray(x)
    x[:] = 1
    same(buffer, ramp(n))
    same(other, np.zeros(n, "u4"))


@pytest.mark.parametrize("n", [4, STAGED])
def test_a_small_input_is_copied_during_the_call(gate, n):
    x, uploaded, computed = ramp(n), gpuq.empty(n, "u4"), gpuq.empty(n, "u4")
    gate.hold(uploaded, computed)
    assert gpuq.upload(x, out=uploaded).done()
    assign(x, computed)
    x[:] = 0
    increment(x).result(PATIENCE)
    gate.open()
    same(uploaded, ramp(n))
    same(computed, ramp(n) + 1)


def test_a_large_input_is_read_only_until_its_last_reader_is_done(gate):
    x, out = ramp(LARGE), gpuq.empty(LARGE, "u4")
    gate.hold(out)
    job = gpuq.upload(x, out=out)
    same(gpuq.upload(x).result(PATIENCE), ramp(LARGE))
    with pytest.raises(ValueError, match="read-only"):
        x[0] = 1
    assert not job.done()
    gate.open()
    job.result()
    x[:] = 0
    same(out, ramp(LARGE))


def test_a_view_and_its_base_both_become_writable_again(gate):
    base, out = ramp(2 * LARGE), gpuq.empty(2 * LARGE, "u4")
    view = base[LARGE:]
    gate.hold(out)
    job = gpuq.upload(base, out=out)
    gpuq.upload(view).result(PATIENCE)
    gate.open()
    job.result()
    assert base.flags.writeable and view.flags.writeable


def test_memory_that_is_still_being_read_cannot_be_an_output(gate):
    x, out = ramp(LARGE), gpuq.empty(LARGE, "u4")
    alias = x[-4:]
    gate.hold(out)
    gpuq.upload(x, out=out)
    for target in (x, alias):
        with refused("pending job", "Await"):
            increment(target)
        with refused("pending job", "Await"):
            gpuq.download(out[: target.size], out=target)
    gate.open()
    same(out, ramp(LARGE))


@each_path
@pytest.mark.parametrize("writer", ["dispatch", "download"])
def test_memory_that_a_job_will_write_cannot_be_passed(gate, writer, n):
    x, source = np.zeros(n, "u4"), gpuq.zeros(n, "u4")
    aliases = [x, x[-1:], x[::-7], np.frombuffer(memoryview(x), "u4")]
    gate.hold(source)
    job = assign(source, x) if writer == "dispatch" else gpuq.download(source, out=x)
    for alias in aliases:
        for call in (gpuq.upload, gpuq.asarray, increment, lambda a: assign(a, ramp(1))):
            with refused("pending job", "Await"):
                call(alias)
    gate.open()
    job.result()
    increment(x).result()
    same(x, np.full(n, 2 if writer == "dispatch" else 1, "u4"))


@each_path
def test_parts_of_one_array_that_do_not_meet_may_be_pending_together(gate, n):
    x, held = np.zeros((3, n, 2), "u4"), gate.hold()
    parts = [x[0], x[1, :, 0], x[1, :, 1]]
    jobs = [increment(part, after=[held]) for part in parts]
    jobs.append(assign(x[2, :, 0], x[2, :, 1], after=[held]))
    gate.open()
    for job in jobs:
        job.result()
    assert (x[:2] == 1).all() and (x[2] == [0, 1]).all() and x.flags.writeable


@each_path
def test_one_array_bound_twice(n):
    x = ramp(n)
    assign(x, x).result()
    assign(x, x[:]).result()
    same(x, ramp(n) + 2)
    with refused("'x'", "'y'", "overlap"):
        assign(x[:-1], x[1:])


@each_path
def test_a_refused_call_keeps_no_hold_on_its_arrays(n):
    x, fixed = ramp(n), np.frombuffer(bytes(4 * n), "u4")
    both = kernel("x[i] += 1u; y[i] += 1u;", buffers="uint x, uint y")
    with refused("'y'", "read-only"):
        gpuq.dispatch(both, x, fixed, n, threads=n)
    increment(x).result()
    same(x, ramp(n) + 1)


@each_path
def test_an_input_that_the_caller_drops_is_kept_alive(gate, n):
    out = gpuq.empty(n, "u4")
    gate.hold(out)
    gpuq.upload(ramp(n), out=out)
    litter = [np.full(n, 9, "u4") for _ in range(4)]
    gate.open()
    same(out, ramp(n))
    assert all(set(each) == {9} for each in litter)


@each_path
def test_a_download_is_the_callers_own(n):
    x = gpuq.asarray(ramp(n))
    first, second = gpuq.download(x), gpuq.download(x)
    gpuq.fill(x, 1)
    first.result()[:] = 5
    same(x, np.ones(n, "u4"))
    x.free()
    read(gpuq.zeros(n, "u4"))
    same(second.result(), ramp(n))
    assert type(second.result()) is np.ndarray and second.result().flags.c_contiguous
