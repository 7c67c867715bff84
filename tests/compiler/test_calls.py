"""A Python kernel goes wherever a Kernel does."""

import gc
import pickle
import subprocess
import sys
import types
import weakref

import numpy as np
import pytest
from support import open_scheduler
from support.common import each_path, read, refused, same
from support.oracle import define, kernel

import gpuq
from gpuq import lang


@gpuq.jit
def axpy(x, y, a=1, *, name=0):
    i = lang.index()
    y[i] += a * x[i] + name


@gpuq.jit
def chunks(x, out, width: lang.Const[int], combine=max):
    i = lang.index()
    for start in range(0, x.shape[1], width):
        for j in range(start, min(start + width, x.shape[1])):
            out[i] = combine(out[i], x[i, j])


@each_path
def test_arguments_by_position_name_and_default(gpu, n):
    x, y = np.ones(2 * n, ">f4")[::2], np.zeros(n, "f4")
    gpuq.dispatch(axpy, x, y, threads=n).result()
    gpuq.dispatch(
        axpy, y=y, a=np.float16(2), x=gpuq.asarray(x), name_=4.0, threads=np.int64(n)
    ).result()
    assert (y == 7).all()
    assert (
        isinstance(axpy, gpuq.Kernel)
        and repr(axpy) == "<Kernel axpy(x, y, a, name), local_size=None>"
    )


@pytest.mark.parametrize(
    ("args", "named", "words"),
    [
        ((), {}, "is missing 'y'"),
        ((1, 2, 3), {}, "4 arguments by position"),
        (("y",), {"nmae_": 1}, "Did you mean 'name_'"),
        (("y",), {"x": 1}, "'x' twice"),
        (([1.0],), {}, "numpy.asarray"),
        (("y", (1, 2)), {}, "lang.Const"),
        (("y", 2**70), {}, "past 64 bits"),
        (("y", 1e300), {}, "'a' is 1e+300"),
        ((np.zeros(4, "c8"),), {}, "'y' is complex64"),
        ((np.broadcast_to(np.float32(0), (2**16, 2**15)),), {}, "under 2**31 elements"),
        (("y",), {"threads": (2**16, 2**15)}, "2**31 threads"),
        (("y",), {"threads": 2.5}, "must be an int"),
        (("y",), {"threads": None, "groups": 1}, "local_size=256"),
        (("y",), {"threads": None}, "exactly one"),
    ],
)
def test_a_wrong_call_is_refused(gpu, args, named, words):
    x = np.zeros(4, "f4")
    with refused(words):
        gpuq.dispatch(
            axpy,
            x,
            *[x.copy() if isinstance(a, str) else a for a in args],
            **{"threads": 4} | named,
        )


def test_mistakes_with_jit_itself(gpu):
    with refused("local_size=256"):
        gpuq.jit(256)
    with refused("gpuq.dispatch(axpy"):
        axpy(1, 2)
    with refused("@gpuq.jit"):
        gpuq.dispatch(axpy.__wrapped__, threads=1)
    with refused("none below 1"):
        axpy.specialize(local_size=0)
    with refused("max_local_size", error=gpuq.UnsupportedError):
        axpy.specialize(local_size=4096).prepare(np.zeros(1), np.zeros(1), threads=1)


def test_it_is_translated_for_types_and_never_for_sizes_or_values(gpu, modules):
    k = gpuq.jit(axpy.__wrapped__)
    for n in 1, 5, 1000:
        gpuq.dispatch(k, gpuq.zeros(n + 1)[1:], gpuq.zeros(n), n / 2, threads=n)
    assert len(modules) == 1
    k.prepare(np.zeros(1, "f2"), np.zeros(1, "f4"), threads=1).result()
    gpuq.dispatch(k, gpuq.zeros(9, "f2"), gpuq.zeros(9), threads=9, device=1)
    assert len(modules) == 2


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_a_view_at_any_offset_is_used_in_place(device, dtype):
    x, expected = gpuq.zeros(600, dtype), np.zeros(600, dtype)
    ones = gpuq.asarray(np.ones(600, dtype))
    for lo, hi in (0, 5), (1, 2), (3, 300), (257, 600), (299, 302):
        before = gpuq.stats().jobs
        gpuq.dispatch(axpy, ones[600 - (hi - lo) :], x[lo:hi], threads=hi - lo)
        assert gpuq.stats().jobs == before + 1
        expected[lo:hi] += 1
    same(x, expected)


def test_a_view_that_starts_inside_an_element(device):
    raw = gpuq.zeros(19, "u1")
    gpuq.dispatch(kernel("x[i] = -1"), raw[2:18].view("i4"), threads=4)
    assert read(raw).tolist() == [0, 0, *[255] * 16, 0]


def test_numbers_past_the_push_constants(device):
    names, out = [f"a{n}" for n in range(90)], gpuq.zeros((1, 1))
    k = kernel(f"x[0, 0] += {' + '.join(names)}", ", ".join(["x", *names]))
    with gpuq.record() as graph:
        gpuq.dispatch(k, out, *[n if n % 2 else float(n) for n in range(90)], threads=1)
    graph.replay(), graph.replay()
    assert read(out).item() == 90 * 89


def test_constants_none_dtypes_and_functions_are_fixed(gpu):
    source = """
        def k(x, bias, mode: lang.Const, kind, f, sizes: "lang.Const" = (2, 3)):
            a = lang.local(sizes, kind)
            a[1, 2] = 300.5 + i0
            x[0] = f(a[-1, -1]) if mode == "f" else 0
            if bias is not None:
                x[0] += bias[0]
    """
    k, x = gpuq.jit(define(source, i0=0)["k"]), np.zeros(1, "f4")
    for args, expected in [
        ((None, "f", np.uint8, abs), 255),
        ((np.ones(1, "f4"), "f", np.dtype("f4"), lambda v: -v), -299.5),
        ((None, "other", float, None), 0),
    ]:
        gpuq.dispatch(k, x, *args, threads=1).result()
        assert x[0] == expected


def test_each_call_is_right_whatever_the_last_was(gpu):
    """Most calls take a short way, which counts on their being like the one before."""
    rng = np.random.default_rng(0)
    k = kernel("j = i if x.ndim == 1 else (0, i)\ny[j] += a * x[j]\nx[j] += 1", "x, y, a")
    choices = {
        "dtype": ["f4", "i2"],
        "rank": [1, 2],
        "n": [0, 4, 9, 300],
        "start": [0, 1],
        "a": [2, 3.0, True, np.int8(2)],
        "same": [0, 0, 1],
        "home": [0, 1],
        "device": [None, None, 1],
    }
    now = {name: values[0] for name, values in choices.items()}
    for name in rng.choice(list(choices), 120):
        now[name] = choices[name][rng.integers(len(choices[name]))]
        dtype, rank, n, start, a, same_, home, device = now.values()
        x, y = (
            gpuq.zeros(start + n, dtype, device=each)[start:].reshape((1, n)[-rank:])
            for each in (0, home)
        )
        y = x if same_ else y
        gpuq.fill(x, 5)
        job = gpuq.dispatch(k, x, y, a, threads=n, device=device)
        assert job.device.index == (device or 0)
        assert (read(y) == 5 * a + 6 * same_).all() and (same_ or (read(x) == 6).all())


def test_a_rebound_name_is_translated_again(gpu, modules):
    settings, closed = types.ModuleType("settings"), 1
    settings.SCALE = 1

    def inner():
        return closed

    names = define(
        "def k(x): x[0] = min(A, 9) + settings.SCALE + helper()",
        A=1,
        settings=settings,
        helper=inner,
    )
    k, x = gpuq.jit(names["k"]), np.zeros(1, "i4")

    def result():
        gpuq.dispatch(k, x, threads=1).result()
        return x[0]

    assert (result(), result(), len(modules)) == (3, 3, 1)
    names["A"] = 2
    assert result() == 4
    settings.SCALE = 2
    assert result() == 5
    closed = 2
    assert result() == 6
    names["helper"] = lambda: 3
    assert result() == 7
    names["min"] = max
    assert result() == 14


def test_a_lambda_that_is_written_in_the_call_is_translated_once(gpu, modules):
    k, x = kernel("x[0] = f(x[0])", "x, f"), np.zeros(1, "i4")
    for _ in range(3):
        gpuq.dispatch(k, x, lambda v: v + 1, threads=1).result()
    assert (x[0], len(modules)) == (3, 1)


def test_endless_translations_are_warned_of_and_forgotten(gpu, caplog, monkeypatch):
    monkeypatch.undo()  # so as not to validate them all
    k, x, kept = kernel("x[0] = f()", "x, f"), np.zeros(1, "i4"), weakref.WeakSet()
    for _ in range(260):
        kept.add(function := lambda n=1: n)
        k.prepare(x, function, threads=1)
    gc.collect()
    assert len(kept) < 10 and "translated 256 times" in caplog.text


def test_it_runs_where_its_output_is(gpu):
    x, y = gpuq.asarray(np.ones(8, "f4"), device=0), gpuq.zeros(8, device=1)
    assert gpuq.dispatch(axpy, x, y, threads=8).device.index == 1
    assert gpuq.dispatch(axpy, y, x, threads=8).device.index == 0
    assert gpuq.dispatch(axpy, y[1:], x[1:], threads=7, device=1).device.index == 1
    assert read(x).tolist() == [2] + [3] * 7


def test_on_two_drivers_at_once(two_drivers):
    with two_drivers(2):
        x, y = gpuq.asarray(np.ones(99, "u1")), gpuq.zeros(99, "u1")
        for turn in range(6):
            gpuq.dispatch(axpy, x[turn:], y[turn:], threads=99 - turn, device=turn % 2)
        assert read(y).tolist() == [1, 2, 3, 4, 5] + [6] * 94


def test_views_of_a_buffer_that_is_larger_than_the_device():
    with open_scheduler(memory_limit=4 << 20):
        x, ones = gpuq.zeros((7, 300_001)), gpuq.asarray(np.ones(300_001, "f4"))
        for row in range(7):
            gpuq.dispatch(axpy, ones, x[row], row, threads=300_001)
        assert (read(x) == np.arange(7)[:, None]).all()


def test_recorded_by_shape_with_views(gpu):
    @gpuq.recorded(by="shape")
    def add(x, y):
        middle = gpuq.zeros(9)
        gpuq.dispatch(axpy, x, middle[1:], 2, threads=8)
        gpuq.dispatch(axpy, middle[1:], y, threads=8)

    for start in 1, 65, 2, 1:
        x, y = gpuq.asarray(np.arange(99, dtype="f4")), gpuq.zeros(12)
        add(x[start : start + 8], y[3:11])
        assert read(y).tolist() == [0] * 3 + list(range(2 * start, 2 * start + 16, 2)) + [0]


def test_a_pickle_needs_neither_the_source_nor_the_modules(gpu, script, tmp_path):
    helpers = types.ModuleType("helpers")
    vars(helpers).update(
        define("def twice(v): return np.float32(2) * v + A[1].bits / 32", A=(0, np.finfo("f4")))
    )
    source = "def k(x, f: lang.Const, n=1): x[0] = f(helpers.twice(x[0])) + math.sqrt(n)"
    k = gpuq.jit(define(source, helpers=helpers)["k"]).specialize({"f": lambda v: 10 * v})
    (tmp_path / "k").write_bytes(pickle.dumps(pickle.loads(pickle.dumps(k))))
    program = """
        import pathlib, pickle, numpy, gpuq
        x = numpy.ones(1, "f4")
        gpuq.dispatch(pickle.loads(pathlib.Path("k").read_bytes()), x, threads=1).result()
        print(x[0])
    """
    assert script(program)[0] == "31.0\n"


@pytest.mark.parametrize("given", [{}, {"width": 3}])
async def test_tuning_over_sizes_and_constants(gpu, given):
    x, out = np.random.default_rng(0).random((200, 9), "f4"), np.zeros(200, "f4")
    args = {"x": x, "out": out} | given
    fast = await gpuq.tune(chunks, args, threads=200, constants={"width": [1, 4]})
    assert not out.any()
    await gpuq.dispatch(fast, **args, threads=200)
    same(out, x.max(1))
    jobs = gpuq.stats().jobs
    again = await gpuq.tune(chunks, args, threads=200, constants={"width": [1, 4]})
    assert (repr(again), gpuq.stats().jobs) == (repr(fast), jobs)


async def test_tuning_drops_a_variant_that_fails_or_differs(gpu, caplog):
    @gpuq.jit(local_size=16)
    def flip(x, tile: lang.Const = 16):
        room = lang.shared(tile, x.dtype)
        room[lang.local_index()] = x[lang.index()]
        lang.barrier()
        x[lang.index()] = room[lang.local_index() ^ 15]

    x = np.arange(64, dtype="f4")
    fast = await gpuq.tune(flip, [x], threads=64, local_sizes=[8, 32], constants={"tile": [16, 32]})
    assert repr(fast).endswith(("tile), local_size=16>", "tile=32), local_size=32>"))
    assert "rejected 3 variants" in caplog.text and "out of range" in caplog.text
    with refused("fixed at 32"):
        gpuq.dispatch(flip.specialize({"tile": 32}), x, 8, threads=64)


def test_importing_gpuq_loads_no_compiler(script):
    program = "import gpuq, sys; print([m for m in sys.modules if 'gpuq.compiler' in m])"
    assert script(program)[0] == "[]\n"


def test_mypy_accepts_a_kernel(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(
        """
import numpy as np, gpuq
from gpuq import lang
from numpy.typing import NDArray

@gpuq.jit(local_size=(4, 4))
def k(x: NDArray[np.float32], tile: lang.Const, n: lang.Const[int]) -> None:
    y, z = lang.index()
    room = lang.shared((tile, n + 1), np.float32)
    room[y, z] = lang.group_sum(lang.atomic_add(x, (y, z), 1))

gpuq.dispatch(k, gpuq.zeros((4, 4)), 4, 4, threads=(4, 4))
k.prepare(gpuq.zeros((4, 4)), 4, 4, threads=(4, 4))
lang.barrier(1)
"""
    )
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False).stdout
    assert 'user.py:14: error: Too many arguments for "barrier"' in out and "Found 1 error" in out
