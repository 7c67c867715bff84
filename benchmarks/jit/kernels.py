"""Nine everyday kernels in Python. They are timed here, and the tests check them against numpy."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import gpuq
from gpuq import lang

TILE, BLOCK, TURNS = 16, 256, 200


@gpuq.jit
def stencil(src, dst):
    y, x = lang.index()
    height, width = src.shape
    if 0 < y < height - 1 and 0 < x < width - 1:
        dst[y, x] = 0.25 * (src[y - 1, x] + src[y + 1, x] + src[y, x - 1] + src[y, x + 1])
    else:
        dst[y, x] = src[y, x]


@gpuq.jit
def histogram(values, counts):
    counts[values[lang.index()]] += 1


@gpuq.jit(local_size=BLOCK)
def reduction(values, sums):
    i, lane = lang.index(), lang.local_index()
    partial = lang.shared(BLOCK, values.dtype)
    if i < len(values):
        partial[lane] = values[i]
    lang.barrier()
    half = BLOCK // 2
    while half > 0:
        if lane < half:
            partial[lane] += partial[lane + half]
        lang.barrier()
        half //= 2
    if lane == 0:
        sums[lang.group_index()] = partial[0]


@gpuq.jit(local_size=(TILE, TILE))
def matmul(a, b, out):
    row, column = lang.index()
    y, x = lang.local_index()
    left, right = lang.shared((TILE, TILE), a.dtype), lang.shared((TILE, TILE), b.dtype)
    (m, k), n = a.shape, b.shape[1]
    total = 0
    for start in range(0, k, TILE):
        left[y, x] = a[row, start + x] if row < m and start + x < k else 0
        right[y, x] = b[start + y, column] if start + y < k and column < n else 0
        lang.barrier()
        for j in range(TILE):
            total += left[y, j] * right[j, x]
        lang.barrier()
    if row < m and column < n:
        out[row, column] = total


@gpuq.jit(local_size=BLOCK)
def softmax(x, out):
    row, lane, width = lang.group_index(), lang.local_index(), x.shape[1]
    top, total = -math.inf, 0
    for j in range(lane, width, BLOCK):
        top = max(top, x[row, j])
    top = lang.group_max(top)
    for j in range(lane, width, BLOCK):
        total += math.exp(x[row, j] - top)
    scale = 1 / lang.group_sum(total)
    for j in range(lane, width, BLOCK):
        out[row, j] = math.exp(x[row, j] - top) * scale


@gpuq.jit
def mandelbrot(out, step):
    row, column = lang.index()
    cx, cy = column * step - 2, row * step - 1.5
    x = y = turns = 0
    while turns < TURNS and x * x + y * y <= 4:
        x, y = x * x - y * y + cx, 2 * x * y + cy
        turns += 1
    out[row, column] = turns


@gpuq.jit
def nbody(bodies, pulls):
    """A body is x, y, z and its mass."""
    i = lang.index()
    ax = ay = az = 0
    for j in range(len(bodies)):
        dx, dy, dz = (
            bodies[j, 0] - bodies[i, 0],
            bodies[j, 1] - bodies[i, 1],
            bodies[j, 2] - bodies[i, 2],
        )
        inverse = 1 / math.sqrt(dx * dx + dy * dy + dz * dz + 0.01)
        pull = bodies[j, 3] * inverse * inverse * inverse
        ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
    pulls[i, 0], pulls[i, 1], pulls[i, 2] = ax, ay, az


def mixed(h):
    h = (h ^ h >> 16) * 0x85EBCA6B
    h = (h ^ h >> 13) * 0xC2B2AE35
    return h ^ h >> 16


@gpuq.jit
def hashes(keys, out, seed):
    i = lang.index()
    out[i] = mixed(keys[i] ^ seed)


@gpuq.jit
def sharpen(src, dst):
    y, x, channel = lang.index()
    height, width, _ = src.shape
    around = src[max(y - 1, 0), x, channel] + src[min(y + 1, height - 1), x, channel]
    around += src[y, max(x - 1, 0), channel] + src[y, min(x + 1, width - 1), channel]
    dst[y, x, channel] = min(max(5 * src[y, x, channel] - around, 0), 255)


class Work(NamedTuple):
    """A call of one of them. Its last array is the output, which should become `expected()`."""

    kernel: Any
    args: list[Any]
    threads: Any
    expected: Callable[[], Any]


def work(name: str, n: int) -> Work:
    """On about `n` by `n` elements, or for matmul and nbody, on as much work as that."""
    rng = np.random.default_rng(0)
    n = {"matmul": n // 4, "nbody": 4 * n}.get(name, n)
    x = rng.random((n, 4 if name == "nbody" else n), "f4")
    flat, kernel = x.ravel(), globals()[name]
    if name == "stencil":
        inner = lambda: (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4  # noqa: E731
        return Work(kernel, [x, np.zeros_like(x)], x.shape, lambda: _framed(x, inner()))
    if name == "histogram":
        values = (flat * 65536).astype("i4")
        return Work(
            kernel,
            [values, np.zeros(65536, "i4")],
            n * n,
            lambda: np.bincount(values, minlength=65536),
        )
    if name == "reduction":
        starts = np.arange(0, n * n, BLOCK)
        return Work(
            kernel,
            [flat, np.zeros(starts.size, "f4")],
            n * n,
            lambda: np.add.reduceat(flat, starts),
        )
    if name == "matmul":
        return Work(kernel, [x, x.T.copy(), np.zeros_like(x)], x.shape, lambda: x @ x.T)
    if name == "softmax":
        return Work(
            kernel,
            [x, np.zeros_like(x)],
            n * BLOCK,
            lambda: np.exp(x) / np.exp(x).sum(1, keepdims=True),
        )
    if name == "mandelbrot":
        return Work(kernel, [np.zeros(x.shape, "i4"), 3 / n], x.shape, lambda: _escapes(n))
    if name == "nbody":
        return Work(kernel, [x, np.zeros((n, 3), "f4")], n, lambda: _pulls(x))
    if name == "hashes":
        keys = flat.view("u4")
        return Work(
            kernel, [keys, np.zeros_like(keys), 0x9E3779B9], n * n, lambda: mixed(keys ^ 0x9E3779B9)
        )
    picture = rng.integers(256, size=(n, n, 4), dtype="u1")
    return Work(
        kernel, [picture, np.zeros_like(picture)], picture.shape, lambda: _sharpened(picture)
    )


NAMES = "stencil histogram reduction matmul softmax mandelbrot nbody hashes sharpen".split()  # noqa: SIM905


def agrees(name: str, actual: Any, expected: Any) -> bool:
    if name == "mandelbrot":  # near the edge, the last bit decides
        return bool(np.mean(actual != expected) < 0.005)
    if actual.dtype.kind != "f":
        return bool(np.array_equal(actual, expected))
    return bool(np.allclose(actual, expected, rtol=1e-4, atol=1e-4 * abs(expected).max()))


def _framed(x, inner):
    out = x.copy()
    out[1:-1, 1:-1] = inner
    return out


def _escapes(n):
    steps = np.arange(n, dtype="f4") * np.float32(3 / n)
    c = (steps - 2)[None, :] + 1j * (steps - 1.5)[:, None]
    z, turns, going = np.zeros_like(c), np.zeros(c.shape, "i4"), np.ones(c.shape, bool)
    for _ in range(TURNS):
        going &= z.real**2 + z.imag**2 <= 4
        z[going] = z[going] ** 2 + c[going]
        turns += going
    return turns


def _pulls(bodies):
    apart = bodies[None, :, :3].astype("f8") - bodies[:, None, :3]
    return (apart * (bodies[:, 3] * ((apart**2).sum(2) + 0.01) ** -1.5)[..., None]).sum(1)


def _sharpened(picture):
    p = np.pad(picture.astype("i4"), ((1, 1), (1, 1), (0, 0)), "edge")
    return np.clip(
        5 * p[1:-1, 1:-1] - p[:-2, 1:-1] - p[2:, 1:-1] - p[1:-1, :-2] - p[1:-1, 2:], 0, 255
    )
