"""The kernels and ops that programs call, each with what it does in numpy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuq import ops
from support import kernel
from support.common import shader

_DECLARATIONS = {
    "b": "layout(binding = {0}) buffer B{0} {{ uint {1}[]; }};",
    "i": "layout(binding = {0}, r32ui) uniform uimage2D {1};",
    "s": "layout(binding = {0}) uniform usampler2D {1};",
}
_WITH_IMAGES = """
layout(local_size_x = 64) in;
layout(push_constant) uniform P {{ uint k; uint n; }};
ivec2 at(uint i, ivec2 size) {{ return ivec2(i % uint(size.x), i / uint(size.x)); }}
#define LOAD(image) imageLoad(image, at(i, imageSize(image))).x
#define FETCH(image) texelFetch(image, at(i, textureSize(image, 0)), 0).x
#define STORE(image, value) imageStore(image, at(i, imageSize(image)), uvec4(value))
void main() {{ uint i = gl_GlobalInvocationID.x; if (i < n) {{ {} }} }}"""


class Shader(NamedTuple):
    """`uses` has a letter for each binding: read, written or updated. The last is the output.

    So has `kinds`, unless all are buffers: buffer, image or sampled image.
    """

    uses: str
    body: str
    model: Callable
    kinds: str = ""

    def kernel(self, name):
        if self.kinds:
            lines = [_DECLARATIONS[kind].format(i, "xyz"[i]) for i, kind in enumerate(self.kinds)]
            return shader("\n".join(lines) + _WITH_IMAGES.format(self.body), name)
        buffers = ", ".join(f"uint {letter}" for letter in "xyz"[: len(self.uses)])
        return kernel(self.body, buffers=buffers, push="uint k, uint n", name=name)


def _scramble(k, x):
    x[:] = x * 3 + k


def _add(k, x, y):
    y[:] = x + k


SHADERS = {
    "scramble": Shader("u", "x[i] = x[i] * 3u + k;", _scramble),
    "stripe": Shader("w", "if (i % 2u == 0u) x[i] = k;", lambda k, x: x[::2].fill(k)),
    "mirror": Shader("rw", "y[i] = x[n - 1u - i] + k;", lambda k, x, y: _add(k, x[::-1], y)),
    "combine": Shader(
        "rrw", "z[i] = (x[i] + k) ^ y[i];", lambda k, x, y, z: np.copyto(z, (x + k) ^ y)
    ),
    "tally": Shader(
        "ru",
        "atomicAdd(y[(x[i] ^ i) % n], k);",
        lambda k, x, y: np.add.at(y, (x ^ np.arange(x.size, dtype="u4")) % x.size, k),
    ),
    "tint": Shader("u", "STORE(x, LOAD(x) * 3u + k);", _scramble, "i"),
    "paint": Shader("rw", "STORE(y, x[i] + k);", _add, "bi"),
    "peel": Shader("rw", "y[i] = LOAD(x) + k;", _add, "ib"),
    "blit": Shader("rw", "STORE(y, FETCH(x) + k);", _add, "si"),
}


class Op(NamedTuple):
    """`forms(n)` gives the shape and type of each input and then of the result, within n words."""

    call: Callable
    model: Callable
    forms: Callable
    options: tuple = ()


OPS = {
    "sum": Op(ops.sum, np.sum, lambda n: [((n,), "u4"), ((1,), "u8")]),
    "max": Op(ops.max, np.max, lambda n: [((n,), "u4"), ((1,), "u4")]),
    "astype": Op(ops.astype, np.ndarray.astype, lambda n: [((n,), "u4"), ((n,), "u2")], ("u2",)),
    "matmul": Op(
        ops.matmul, np.matmul, lambda n: [((12, 20), "u4"), ((20, 4), "u4"), ((12, 4), "u4")]
    ),
    "interleave": Op(
        ops.interleave,
        lambda x, lanes: x.T,
        lambda n: [((4, n // 4), "u4"), ((1, n // 4, 4), "u4")],
        (4,),
    ),
}
