"""gpuq.ops beside CuPy, where that is installed. Every result is checked against numpy.

python -m benchmarks.ops [--quick] [--small]
"""

import argparse
import importlib.util
import itertools
import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import gpuq
from gpuq import ops

from . import subject
from .targets import number

Array = np.ndarray[Any, Any]

WARM_UP = 0.1  # seconds, for the clocks to rise and the scheduler to learn a kernel's cost
ROUND = 0.03  # seconds of calls that are queued together
ROUNDS = 5
CHECKED_ROWS = 16  # of a large product, spread over it
# Of CuPy's speed. float16 is held to our own float32 instead.
TARGETS = {"sum": 0.85, "astype": 0.85, "matmul": 0.5, "small": 1.25}
MIN_HALF_GAIN = 4


class Case(NamedTuple):
    name: str
    inputs: tuple[Array, ...]
    ours: Callable[..., gpuq.Buffer]
    theirs: Callable[..., Any]
    """Takes numpy's arrays as well as CuPy's."""
    work: float
    """Gigabytes moved, TFLOP or thousands of calls, to go with `unit`."""
    unit: str
    target: float | None = None
    alone: bool = False
    """Whether each result is downloaded before the next call. Otherwise calls queue together."""


def cases(words: int, side: int) -> Iterator[Case]:
    """The data are small whole numbers, so that every order of summing gives the same result."""
    rng = np.random.default_rng(0)

    def numbers(dtype: str, *shape: int) -> Array:
        return rng.integers(-2, 3, shape, np.int8).astype(dtype)

    a = numbers("float32", 64, 64)  # so small that only the call counts
    yield Case("sum, 64x64", (a,), ops.sum, lambda x: x.sum(), 1e-3, "k/s", TARGETS["small"])
    yield Case(
        "matmul, 64x64", (a, a), ops.matmul, lambda a, b: a @ b, 1e-3, "k/s", TARGETS["small"]
    )
    x = numbers("float32", words)
    size, gigabytes = f"{x.nbytes >> 20} MiB float32", x.nbytes / 1e9
    yield Case(f"sum, {size}", (x,), ops.sum, lambda x: x.sum(), gigabytes, "GB/s", TARGETS["sum"])
    name = f"sum and download, {size}"
    yield Case(name, (x,), ops.sum, lambda x: x.sum(), gigabytes, "GB/s", alone=True)
    yield Case(f"max, {size}", (x,), ops.max, lambda x: x.max(), gigabytes, "GB/s")
    for dtype, moved in ("float16", 1.5), ("int32", 2):
        yield Case(
            f"astype, {size} to {dtype}",
            (x,),
            partial(ops.astype, dtype=dtype),
            lambda x, dtype=dtype: x.astype(dtype),
            moved * gigabytes,
            "GB/s",
            TARGETS["astype"],
        )
    yield Case(
        f"interleave by 4, {size}",
        (x.reshape(-1, side),),
        partial(ops.interleave, lanes=4),
        lambda x: x.reshape(-1, 4, side).transpose(0, 2, 1).copy(),
        2 * gigabytes,
        "GB/s",
    )
    for dtype in "float32", "float16":
        for m, k, n in (
            (side, side, side),
            (side - 1, side - 1, side - 1),
            (side // 4, side // 4, side // 4),
            (16, 2 * side, 2 * side),
            (1, 2 * side, 2 * side),
            (2 * side, 2 * side, 1),
            (32, side * side // 16, 32),
        ):
            held = dtype == "float32" and m == k == n == side
            yield Case(
                f"matmul, {dtype} {m}x{k} @ {k}x{n}",
                (numbers(dtype, m, k), numbers(dtype, k, n)),
                ops.matmul,
                lambda a, b: a @ b,
                2 * m * n * k / 1e12,
                "TFLOP/s",
                TARGETS["matmul"] if held else None,
            )


def seconds(call: Callable[[], object], wait: Callable[[], object]) -> float:
    """For one call among many, from the first call to the last result."""

    def run(count: int) -> float:
        start = perf_counter()
        for _ in range(count):
            call()
        wait()
        return (perf_counter() - start) / count

    run(1)
    end = perf_counter() + WARM_UP
    while (each := run(4)) and perf_counter() < end:
        pass
    return statistics.median(run(max(2, round(ROUND / each))) for _ in range(ROUNDS))


def check(case: Case, who: str, result: Array, exact: bool = True) -> None:
    inputs = case.inputs
    if case.ours is ops.matmul:
        rows = np.linspace(0, len(result) - 1, CHECKED_ROWS).astype(int)
        inputs, result = (inputs[0][rows].astype("f4"), inputs[1].astype("f4")), result[rows]
    expected = np.asarray(case.theirs(*inputs)).astype(result.dtype)
    if not np.array_equal(result, expected) and (
        exact or abs(result - expected).max() > 0.01 * abs(expected).max()
    ):
        sys.exit(f"{case.name}: the result of {who} differs from numpy's.")


def time_gpuq(case: Case) -> float:
    call = partial(case.ours, *map(gpuq.asarray, case.inputs))
    check(case, "gpuq", gpuq.download(call()).result())
    if case.alone:
        return seconds(lambda: gpuq.download(call()).result(), lambda: None)
    return seconds(call, lambda: gpuq.synchronize().result())


def time_cupy(case: Case) -> float:
    import cupy

    call = partial(case.theirs, *map(cupy.asarray, case.inputs))
    check(case, "CuPy", call().get(), exact=False)  # cuBLAS may add partial sums in float16
    if case.alone:
        return seconds(lambda: call().get(), lambda: None)
    return seconds(call, cupy.cuda.Device().synchronize)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, held to no target")
    parser.add_argument("--small", action="store_true", help="only the cases of 64x64")
    options = parser.parse_args()
    quick = options.quick
    print(subject(quick=quick))
    words, side = (1 << 18, 128) if quick else (1 << 28, 4096)
    peer = importlib.util.find_spec("cupy") is not None
    print(f"{gpuq.current_device().name}. Each call allocates its result.\n")
    print("| case | gpuq µs | CuPy µs | gpuq's rate | of CuPy's | target |\n" + "|---" * 6 + "|")
    times, met = {}, True
    for case in itertools.islice(cases(words, side), 2 if options.small else None):
        ours = times[case.name] = time_gpuq(case)
        cells = [number(ours * 1e6), "", f"{case.work / ours:.4g} {case.unit}", "", ""]
        if peer:
            theirs = time_cupy(case)
            cells[1], cells[3] = number(theirs * 1e6), f"{theirs / ours:.2f}x"
            if case.target is not None and not quick:
                cells[4] = f"{case.target}x"
                met &= theirs / ours >= case.target
        print(f"| {case.name} | {' | '.join(cells)} |", flush=True)

    if options.small:
        return 0 if met else 1
    single, half = (times[f"matmul, float{n} {side}x{side} @ {side}x{side}"] for n in (32, 16))
    print(f"\nmatmul {side} is {single / half:.1f} times as fast in float16 as in float32.")
    if quick:
        return 0
    met &= single / half >= MIN_HALF_GAIN
    scope = "The targets above, and" if peer else "With no CuPy to compare, only"
    print(f"{scope} a gain of {MIN_HALF_GAIN} in float16: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
