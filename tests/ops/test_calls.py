"""What all ops have in common."""

import contextlib
import gc
import subprocess
import sys

import numpy as np
import pytest
from support import open_scheduler

import gpuq
from gpuq import ops
from gpuq.data.buffer import borrowed

DEVICE = [None]  # of the test that is running
# Each takes a float32 buffer of shape (4, 4), and gives the dtype and shape beside it.
OPS = {
    "astype": (lambda b, **out: ops.astype(b, "f2", **out), "f2", (4, 4)),
    "sum": (ops.sum, "f4", ()),
    "min": (ops.min, "f4", ()),
    "max": (ops.max, "f4", ()),
    "mean": (lambda b, **out: ops.mean(b, 0, **out), "f4", (4,)),
    "argmin": (ops.argmin, "i8", ()),
    "argmax": (lambda b, **out: ops.argmax(b, 1, keepdims=True, **out), "i8", (4, 1)),
    "cumsum": (ops.cumsum, "f4", (16,)),
    "sort": (ops.sort, "f4", (4, 4)),
    "argsort": (ops.argsort, "i8", (4, 4)),
    "take": (
        lambda b, **out: ops.take(b, gpuq.empty(3, "i4", device=DEVICE[0]), **out),
        "f4",
        (3,),
    ),
    "matmul": (lambda b, **out: ops.matmul(b, b, **out), "f4", (4, 4)),
    "interleave": (lambda b, **out: ops.interleave(b, 4, **out), "f4", (1, 4, 4)),
    "deinterleave": (lambda b, **out: ops.deinterleave(b, 16, **out), "f4", (16,)),
}


def test_the_public_names():
    assert ops.__all__ == sorted([*OPS, "tune_matmul"])
    assert all(getattr(ops, name).__doc__ for name in ops.__all__)


def test_it_is_loaded_on_first_use_and_needs_no_compiler():
    program = """
import sys, gpuq
assert "gpuq.ops" not in sys.modules
a = gpuq.asarray([[1, 2], [3, 4]], "float32")
assert gpuq.download(gpuq.ops.sum(gpuq.ops.matmul(a, a))).result() == 54
assert gpuq.download(gpuq.ops.sort(-a.T)[:, 0]).result().tolist() == [-3, -4]
assert "gpuq.kernel.compilers" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=100)


@pytest.mark.parametrize("name", OPS)
def test_bad_arguments_are_refused_before_anything_is_queued(rig, name):
    (op, dtype, shape), DEVICE[0] = OPS[name], rig.device
    good, freed = gpuq.empty((4, 4), device=rig.device), gpuq.empty((4, 4), device=rig.device)
    freed.free()
    before = gpuq.stats(rig.device).jobs
    with pytest.raises(
        gpuq.ArgumentError, match=f"{name}: '.' is a numpy array .* must be a Buffer"
    ):
        op(np.ones((4, 4), "f4"))
    with pytest.raises(gpuq.ArgumentError, match=f"{name}: 'out' is a numpy array"):
        op(good, out=np.ones(shape, dtype))
    with pytest.raises(gpuq.ArgumentError, match="'out' is int32 of shape .* the result is "):
        op(good, out=gpuq.empty(shape, "i4", device=rig.device))
    with pytest.raises(gpuq.ArgumentError, match=r"'out' is \w+ of shape \(2, 8\)"):
        op(good, out=gpuq.empty((2, 8), dtype, device=rig.device))
    with pytest.raises(gpuq.ClosedError, match=f"{name}: '.' has been freed"):
        op(freed)
    assert gpuq.stats(rig.device).jobs == before


def test_axes_that_a_buffer_lacks(rig):
    b = gpuq.empty((2, 3), device=rig.device)
    for mistake, words in [
        (lambda: ops.sum(b, 2), r"sum: an axis is the int 2, .* \(2, 3\) are from -2 to 1"),
        (lambda: ops.max(b, (0, -2)), "name one twice"),
        (lambda: ops.mean(b, 1.0), "an axis is the float 1.0"),
        (lambda: ops.argmax(b, (0, 1)), "must be an int or None"),
        (lambda: ops.sort(b[0, 0]), "are none"),
    ]:
        with pytest.raises(gpuq.ArgumentError, match=words):
            mistake()


@pytest.mark.parametrize("rig", ["whole", "tiny"], indirect=True)
@pytest.mark.parametrize(
    ("index", "dtype", "words"),
    [
        (5, "i4", "index 5 is"),
        (-6, "i1", "index -6 is"),
        (255, "u1", "index 255 is"),
        (2**32 - 1, "u4", "over 31 bits"),
        (2**32, "i8", "over 31 bits"),
        (2**64 - 1, "u8", "over 31 bits"),
    ],
)
def test_take_checks_its_indices(rig, index, dtype, words):
    b, indices = rig.put(np.ones((2, 5), "f4")), np.array([0, index, 1], dtype)
    ops.take(b, rig.put(indices), axis=1)
    with pytest.raises(gpuq.KernelError, match=f"take: .*{words}.* of length 5.$"):
        gpuq.synchronize(rig.device).result()
    with pytest.raises(gpuq.ArgumentError, match=f"index {index} is out of range .* length 5"):
        ops.take(b, indices, axis=1)
    with pytest.raises(gpuq.ArgumentError, match="must be integers"):
        ops.take(b, [0.5])
    rig.check(ops.take(b, [], axis=1), np.ones((2, 0), "f4"))
    rig.check(ops.take(b, -1, axis=0), np.ones(5, "f4"))


def test_types_that_are_not_real_numbers(rig):
    real, pairs = (gpuq.empty((4, 4), dtype, device=rig.device) for dtype in ("f4", "c8"))
    for name in "astype", "sum", "min", "matmul":
        with pytest.raises(gpuq.ArgumentError, match="is complex64, but must be bool"):
            OPS[name][0](pairs)
    with pytest.raises(gpuq.ArgumentError, match="'dtype' is complex64"):
        ops.astype(real, "c8")
    with pytest.raises(gpuq.ArgumentError, match="'real', which is not a dtype"):
        ops.astype(real, "real")


@pytest.mark.parametrize("rig", ["tiny"], indirect=True)
def test_arithmetic_that_the_device_lacks(rig):
    floats, integers = (gpuq.empty(4, dtype, device=rig.device) for dtype in ("f8", "i8"))
    with pytest.raises(gpuq.UnsupportedError, match='sum: float64 needs shaderFloat64.*"float32"'):
        ops.sum(floats)
    with pytest.raises(gpuq.UnsupportedError, match='matmul: int64 needs shaderInt64.*"int32"'):
        ops.matmul(integers, integers)


def test_a_buffer_that_cannot_fit_is_refused_before_its_steps_are_written():
    with open_scheduler(memory_limit=4 << 20):
        long, small = gpuq.empty((10**6, 1, 1, 1)), gpuq.empty((1100, 1100), "i1")
        with pytest.raises(
            gpuq.OutOfMemoryError, match=r"matmul: its result, of shape \(1000000, "
        ):
            ops.matmul(long, long.reshape(-1, 1, 1))
        with pytest.raises(gpuq.OutOfMemoryError, match="matmul: its 1210000 temporary .* uint32"):
            ops.matmul(small, small[0])
        assert gpuq.stats().jobs == 0


def test_the_device_rule(gpu):
    values = np.ones((200, 200), "f4")
    there = gpuq.asarray(values, device=1)
    before = gpuq.stats(0).jobs
    total = ops.sum(there)
    assert total.device.index == 1 and gpuq.stats(0).jobs == before
    assert gpuq.download(total).result() == values.size
    with gpuq.use(0):
        assert ops.sum(there).device.index == 0
    before = gpuq.stats(1).jobs
    total = ops.sum(there, out=gpuq.empty((), device=0))
    assert gpuq.stats(1).jobs == before
    assert gpuq.download(total).result() == values.size


def test_buffers_that_may_not_meet(rig):
    with open_scheduler(2, migrate=False):
        here, there = gpuq.zeros(4, device=0), gpuq.zeros(4, device=1)
        with pytest.raises(gpuq.ArgumentError, match="matmul: 'b' is on .* migrate=False"):
            ops.matmul(here, there)
        with pytest.raises(gpuq.ArgumentError, match="matmul: 'b' belongs to another scheduler"):
            ops.matmul(here, gpuq.zeros(4, device=rig.device))


def test_ops_can_be_recorded(rig, rng):
    a, b = rig.put(np.zeros((5, 40_001), "f4"), 4), rig.put(np.zeros(40_001, "f2"), 2)
    with gpuq.record() as graph:
        product = ops.matmul(ops.astype(a, "f2"), b)
        wide = ops.matmul(ops.astype(a, "i8"), ops.astype(b, "i8")) if rig.computes("i8") else None
        results = ops.sum(a), ops.max(b), ops.deinterleave(ops.interleave(product, 4), 5)
    for _ in range(2):
        x, y = rng.integers(-1, 2, a.shape), rng.integers(-2, 3, b.shape)
        gpuq.upload(x.astype("f4"), out=a)
        gpuq.upload(y.astype("f2"), out=b)
        graph.replay()
        wanted = x.sum().astype("f4"), y.max().astype("f2"), (x @ y).astype("f2")
        for result, expected in zip(results, wanted, strict=True):
            rig.check(result, expected)
        if wide is not None:
            rig.check(wide, x @ y)


def test_an_interrupt_frees_no_buffer_whose_bytes_an_op_has_borrowed(gpu):
    def interrupt(frame, event, _):
        if event == "return" and frame.f_code.co_name == "__init__":
            raise KeyboardInterrupt

    x = gpuq.zeros(4)
    with contextlib.suppress(KeyboardInterrupt):  # compiled code has no such moment
        sys.setprofile(interrupt)
        borrowed(x._span)
    sys.setprofile(None)
    gc.collect(0)
    gpuq.synchronize().result()
    assert gpuq.download(x).result().tolist() == [0] * 4


def test_the_kernels_let_go_of_closed_schedulers():
    double = gpuq.elementwise(lambda x: 2 * x)
    for _ in range(4):
        with open_scheduler():
            assert gpuq.download(double(gpuq.asarray(np.ones(1, "f4")))).result() == 2
    (kernel,) = double._version.mapper.kernels.values()
    assert len(kernel._plan.resolutions) == 1
