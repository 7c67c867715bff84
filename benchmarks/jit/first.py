"""One contestant's figures, as JSON, from a new process whose caches are empty.

The 30-line kernel comes first, so that nothing has been compiled before it.
"""

import asyncio
import json
import math
import statistics
import sys
from collections.abc import Callable
from time import perf_counter

import numpy as np

N, SIDE, CHAIN = 1024, 8192, 2000


def blurred(x: np.ndarray) -> np.ndarray:
    """What every contestant's first kernel computes."""
    taps = np.arange(-3, 4)
    weights = np.exp(-(taps**2) / 8)
    mean = x[np.clip(np.arange(N)[:, None] + taps, 0, N - 1)] @ weights / weights.sum()
    low, high = np.minimum(x, mean), np.maximum(x, mean)
    value = np.where(high - low > 0.25, x + 0.5 * (x - mean), np.where(high - low > 0.1, x, mean))
    for _ in range(3):
        value = value * value * (3 - 2 * value)
    return np.sqrt(np.clip(value, 0, 1))


def check(actual: np.ndarray, x: np.ndarray) -> None:
    assert np.mean(abs(actual - blurred(x)) < 1e-3) > 0.99, "a wrong result"


def median_us(run: Callable[[], object], calls: int) -> float:
    times = []
    for _ in range(9):
        began = perf_counter()
        run()
        times.append(perf_counter() - began)
    return 1e6 * statistics.median(times[2:]) / calls


def on_gpuq(x: np.ndarray) -> dict[str, float]:
    import gpuq

    source, out = gpuq.asarray(x), gpuq.zeros(N)
    gpuq.download(out).result()
    importing = perf_counter()
    from gpuq import lang

    began = perf_counter()

    def weight(d):
        return math.exp(-d * d / 8)

    def smooth(v):
        return v * v * (3 - 2 * v)

    @gpuq.jit
    def enhance(src, dst, radius):
        i = lang.index()
        last = len(src) - 1
        total = 0
        norm = 0
        for d in range(-radius, radius + 1):
            j = min(max(i + d, 0), last)
            w = weight(d)
            total += w * src[j]
            norm += w
        mean = total / norm
        low = min(src[i], mean)
        high = max(src[i], mean)
        if high - low > 0.25:
            value = src[i] + 0.5 * (src[i] - mean)
        elif high - low > 0.1:
            value = src[i]
        else:
            value = mean
        for _ in range(3):
            value = smooth(value)
        value = min(max(value, 0), 1)
        dst[i] = math.sqrt(value)

    gpuq.dispatch(enhance, source, out, 3, threads=N)
    queued = perf_counter()
    result = gpuq.download(out).result()
    ended = perf_counter()
    check(result, x)
    figures = {"first result, ms": ended - began, "gpuq's part, ms": queued - began}
    figures["importing lang before that, ms"] = began - importing
    return {name: 1e3 * seconds for name, seconds in figures.items()} | asyncio.run(_chains())


async def _chains() -> dict[str, float]:
    import gpuq
    from gpuq import lang

    def axpy(x, y, a):
        i = lang.index()
        y[i] += a * x[i]

    glsl = gpuq.Kernel("""#version 450
        layout(local_size_x = 256) in;
        layout(binding = 0) readonly buffer X { float x[]; };
        layout(binding = 1) buffer Y { float y[]; };
        layout(push_constant) uniform P { float a; };
        void main() { uint i = gl_GlobalInvocationID.x; if (i < y.length()) y[i] += a * x[i]; }""")
    kernels = {"": gpuq.jit(axpy), ", unchecked": gpuq.jit(axpy, checked=False), ", GLSL": glsl}
    x, y = gpuq.asarray(np.ones(N, "f4")), gpuq.zeros(N)
    times: dict[str, list[float]] = {}
    for _ in range(15):
        for name, kernel in kernels.items():
            began = perf_counter()
            for _ in range(CHAIN):
                job = gpuq.dispatch(kernel, x, y, 1.0, threads=N)
            await job
            times.setdefault(f"dispatch{name}, µs", []).append((perf_counter() - began) / CHAIN)
            for _ in range(20):
                began = perf_counter()
                await gpuq.dispatch(kernel, x, y, 1.0, threads=N)
                times.setdefault(f"awaited{name}, µs", []).append(perf_counter() - began)
    assert (await gpuq.download(y) == 45 * (CHAIN + 20)).all()
    return {name: 1e6 * statistics.median(each) for name, each in sorted(times.items())}


def on_cupy(x: np.ndarray) -> dict[str, float]:
    import cupy
    from cupyx import jit

    source, out = cupy.asarray(x), cupy.asarray(np.zeros(N, "f4"))
    began = perf_counter()

    @jit.rawkernel()
    def enhance(src, dst, radius, n):
        i = jit.grid(1)
        total = cupy.float32(0)
        norm = cupy.float32(0)
        for d in range(-radius, radius + 1):
            j = min(max(cupy.int32(i) + d, 0), n - 1)
            w = cupy.exp(cupy.float32(-d * d) / 8)
            total += w * src[j]
            norm += w
        mean = total / norm
        low = min(src[i], mean)
        high = max(src[i], mean)
        value = mean
        if high - low > 0.25:
            value = src[i] + 0.5 * (src[i] - mean)
        elif high - low > 0.1:
            value = src[i]
        for _ in range(3):
            value = value * value * (3 - 2 * value)
        dst[i] = cupy.sqrt(min(max(value, 0), 1))

    enhance[N // 256, 256](source, out, np.int32(3), np.int32(N))
    result = out.get()
    figures = {"first result, ms": 1e3 * (perf_counter() - began)}
    check(result, x)

    @jit.rawkernel()
    def axpy(x, y, a):
        i = jit.grid(1)
        y[i] += a * x[i]

    @jit.rawkernel()
    def hashes(keys, out, seed):
        i = jit.grid(1)
        h = keys[i] ^ seed
        h = (h ^ h >> 16) * cupy.uint32(0x85EBCA6B)
        h = (h ^ h >> 13) * cupy.uint32(0xC2B2AE35)
        out[i] = h ^ h >> 16

    keys, hashed = cupy.empty(SIDE**2, "u4"), cupy.empty(SIDE**2, "u4")
    launches = {
        "dispatch, µs": (lambda: axpy[N // 256, 256](source, out, np.float32(1)), 500),
        "hashes, µs": (lambda: hashes[SIDE**2 // 256, 256](keys, hashed, np.uint32(1)), 20),
    }
    return figures | _launched(launches, cupy.cuda.Device().synchronize)


def on_triton(x: np.ndarray) -> dict[str, float]:
    global tl  # Triton looks its names up in the module
    import torch
    import triton
    import triton.language as tl

    source, out = torch.from_numpy(x).cuda(), torch.zeros(N).cuda()
    began = perf_counter()

    @triton.jit
    def enhance(src, dst, radius, n):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        own = tl.load(src + i)
        total = tl.zeros([256], tl.float32)
        norm = 0.0
        for d in range(-radius, radius + 1):
            j = tl.minimum(tl.maximum(i + d, 0), n - 1)
            w = tl.exp(-d * d / 8)
            total += w * tl.load(src + j)
            norm += w
        mean = total / norm
        gap = tl.maximum(own, mean) - tl.minimum(own, mean)
        value = tl.where(gap > 0.25, own + 0.5 * (own - mean), tl.where(gap > 0.1, own, mean))
        for _ in range(3):
            value = value * value * (3 - 2 * value)
        tl.store(dst + i, tl.sqrt(tl.minimum(tl.maximum(value, 0.0), 1.0)))

    enhance[(N // 256,)](source, out, 3, N)
    result = out.cpu().numpy()
    figures = {"first result, ms": 1e3 * (perf_counter() - began)}
    check(result, x)

    @triton.jit
    def axpy(x, y, a):
        i = tl.program_id(0) * 256 + tl.arange(0, 256)
        tl.store(y + i, tl.load(y + i) + a * tl.load(x + i))

    @triton.jit
    def hashes(keys, out, seed):
        i = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        h = (tl.load(keys + i) ^ seed).to(tl.uint32)
        h = (h ^ h >> 16) * 0x85EBCA6B
        h = (h ^ h >> 13) * 0xC2B2AE35
        tl.store(out + i, (h ^ h >> 16).to(tl.int32))

    keys, hashed = (torch.empty(SIDE**2, dtype=torch.int32, device="cuda") for _ in "ab")
    launches = {
        "dispatch, µs": (lambda: axpy[(N // 256,)](source, out, 1.0), 500),
        "hashes, µs": (lambda: hashes[(SIDE**2 // 1024,)](keys, hashed, 7), 20),
    }
    return figures | _launched(launches, torch.cuda.synchronize)


def _launched(
    launches: dict[str, tuple[Callable[[], object], int]], wait: Callable[[], object]
) -> dict[str, float]:
    def chain(launch: Callable[[], object], count: int) -> None:
        for _ in range(count):
            launch()
        wait()

    return {
        name: median_us(lambda each=each: chain(*each), each[1]) for name, each in launches.items()
    }


if __name__ == "__main__":
    print(json.dumps(globals()[f"on_{sys.argv[1]}"](np.random.default_rng(0).random(N, "f4"))))
