"""The host's queue, compiled and interpreted: any array's bytes, in pieces cut anywhere."""

import contextlib
import itertools
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.rig import until

from gpuq.memory import copier, raw
from gpuq.memory.copier import MOST_BATCHES, MOST_COPIES, PythonCopier, piece_bytes
from gpuq.memory.layout import Layout

KINDS = [PythonCopier]
if copier.COMPILED:
    KINDS += [lambda: copier.Copier(0.0), lambda: copier.Copier(1e-4)]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=["python", "c", "spinning"][: len(KINDS)])
DTYPES = ["u1", "u2", ">u4", "f8", ">i8", ">c8", ">g", "S3", ">U2", "u1,>i4"]
DTYPES += [[("v", ">f2", 3), ("w", "u1")], [("s", ">u2,u1", (2, 2)), ("t", "u2")]]


@contextlib.contextmanager
def serving(kind, count):
    queue = kind()
    threads = [threading.Thread(target=queue.serve) for _ in range(count)]
    for thread in threads:
        thread.start()
    try:
        yield queue
    finally:
        queue.close()
        for thread in threads:
            thread.join()


def finish(queue, tick):
    assert queue.wait(tick, 30) and queue.completed() >= tick
    began, ended, busy = queue.times(tick)
    assert began <= ended and busy >= 0


def address(array):
    return raw.locate(array)[0]


@st.composite
def views(draw):
    """Makes a view of any array of (6, 5, 4): sliced, reversed, indexed and transposed."""
    cuts = tuple(
        draw(st.slices(n).filter(lambda cut, n=n: range(n)[cut]) | st.integers(0, n - 1))
        for n in (6, 5, 4)
    )
    order = draw(st.permutations(range(sum(isinstance(cut, slice) for cut in cuts))))
    return lambda array: array[(*cuts, ...)].transpose(order)


@every_kind
@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(views(), st.sampled_from(DTYPES), st.floats(0, 1), st.integers(3, 40))
def test_an_awkward_array_is_copied_as_numpy_would(kind, view, dtype, share, grain):
    dtype, queue = np.dtype(dtype), kind()
    noise = np.random.default_rng(0).integers(0, 2, 120 * dtype.itemsize, "u1")
    noise *= np.arange(noise.size, dtype="u1") % 16  # valid as floats and as text
    array = view(noise.view(dtype).reshape(6, 5, 4))
    wanted = np.array(array, raw.native(dtype), order="C")
    dense, cut = np.zeros_like(wanted), int(share * (array.nbytes - 1))
    parts = [(lo, hi - lo) for lo, hi in ((0, cut), (cut, array.nbytes)) if lo < hi]

    def copy(target, source, layout):
        ends = address(target), address(source)
        copies = [(ends[0] + at, ends[1] + at, nbytes, grain, layout) for at, nbytes in parts]
        finish(queue, queue.submit(copies))

    copy(dense, array, Layout(array, True))
    assert dense.tobytes() == wanted.tobytes()
    got, model = (np.zeros((6, 5, 4), dtype) for _ in "ab")
    view(model)[...] = array
    copy(view(got), dense, Layout(view(got), False))
    assert got.tobytes() == model.tobytes()


@every_kind
def test_a_view_of_some_fields_leaves_the_others_alone(kind):
    whole, queue = np.ones(9, "u2,u2,u2"), kind()
    part = whole[["f0", "f2"]][::2]
    dense = np.full(15, 7, "u2")
    finish(queue, queue.submit([(address(part), address(dense), 30, 7, Layout(part, False))]))
    assert whole.tolist() == [(7, 1, 7), (1, 1, 1)] * 4 + [(7, 1, 7)]


@every_kind
@pytest.mark.parametrize("threads", [0, 1, 4])
def test_full_batches_finish_in_order_with_any_number_of_threads(kind, threads):
    rng = np.random.default_rng(threads)
    source = rng.integers(1, 256, 24 << 20, "u1")
    with serving(kind, threads) as queue:
        for _ in range(6):
            target = np.zeros(source.size + 2, "u1")
            edges = np.sort(rng.choice(source.size, MOST_BATCHES * MOST_COPIES - 1, False))
            edges, grain = [0, *edges.tolist(), source.size], piece_bytes(1 << rng.integers(20, 25))
            copies = [
                (address(target) + 1 + lo, address(source) + lo, hi - lo, grain, None)
                for lo, hi in itertools.pairwise(edges)
            ]
            batches = [copies[at : at + MOST_COPIES] for at in range(0, len(copies), MOST_COPIES)]
            for tick in [queue.submit(batch) for batch in batches]:
                finish(queue, tick)
            assert np.array_equal(target, np.pad(source, 1))


@every_kind
def test_threads_need_no_help_and_lose_no_wake_up(kind):
    source, target = np.arange(1 << 18), np.zeros(1 << 18, int)
    with serving(kind, 3) as queue:
        for _ in range(200):
            source += 1
            copies = [(address(target), address(source), source.nbytes, 256 << 10, None)]
            tick = queue.submit(copies)
            until(lambda tick=tick: queue.completed() == tick)
            queue.times(tick)
            assert np.array_equal(target, source)
