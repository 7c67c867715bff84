"""The nine kernels again in GLSL, with the same algorithms and workgroups, and no checks."""

from typing import Any

import gpuq

from .kernels import BLOCK, TILE, TURNS, Work

_HEAD = f"""#version 450
#extension GL_EXT_shader_8bit_storage : enable
#extension GL_KHR_shader_subgroup_arithmetic : enable
const int TILE = {TILE}, BLOCK = {BLOCK}, TURNS = {TURNS};
#define AT ivec3(gl_GlobalInvocationID)
#define LOCAL ivec3(gl_LocalInvocationID)
"""

# Each has its workgroup, its buffers, its push constants and its code.
_SHADERS = {
    "stencil": (
        (32, 8), "readonly float src, writeonly float dst", "int height, int width",
        """void main() {
            int x = AT.x, y = AT.y, i = y * width + x;
            if (x >= width || y >= height) return;
            if (0 < y && y < height - 1 && 0 < x && x < width - 1)
                dst[i] = 0.25 * (src[i - width] + src[i + width] + src[i - 1] + src[i + 1]);
            else dst[i] = src[i];
        }""",
    ),
    "histogram": (
        (BLOCK,), "readonly int values, int counts", "int n",
        "void main() { if (AT.x < n) atomicAdd(counts[values[AT.x]], 1); }",
    ),
    "reduction": (
        (BLOCK,), "readonly float values, writeonly float sums", "int n",
        """shared float partial[BLOCK];
        void main() {
            partial[LOCAL.x] = AT.x < n ? values[AT.x] : 0.0;
            barrier();
            for (int span = BLOCK / 2; span > 0; span /= 2) {
                if (LOCAL.x < span) partial[LOCAL.x] += partial[LOCAL.x + span];
                barrier();
            }
            if (LOCAL.x == 0) sums[gl_WorkGroupID.x] = partial[0];
        }""",
    ),
    "matmul": (
        (TILE, TILE), "readonly float a, readonly float b, writeonly float c",
        "int m, int n, int k",
        """shared float left[TILE][TILE], right[TILE][TILE];
        void main() {
            int row = AT.y, column = AT.x, y = LOCAL.y, x = LOCAL.x;
            float total = 0;
            for (int start = 0; start < k; start += TILE) {
                left[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0.0;
                right[y][x] = start + y < k && column < n ? b[(start + y) * n + column] : 0.0;
                barrier();
                for (int j = 0; j < TILE; j++) total += left[y][j] * right[j][x];
                barrier();
            }
            if (row < m && column < n) c[row * n + column] = total;
        }""",
    ),
    "softmax": (
        (BLOCK,), "readonly float x, writeonly float y", "int width",
        """shared float parts[BLOCK];
        float across(float part, bool sum) {
            barrier();
            if (subgroupElect()) parts[gl_SubgroupID] = part;
            barrier();
            part = parts[0];
            for (uint j = 1; j < gl_NumSubgroups; j++)
                part = sum ? part + parts[j] : max(part, parts[j]);
            return part;
        }
        void main() {
            int row = int(gl_WorkGroupID.x) * width;
            float top = -1.0 / 0.0, total = 0;
            for (int j = LOCAL.x; j < width; j += BLOCK) top = max(top, x[row + j]);
            top = across(subgroupMax(top), false);
            for (int j = LOCAL.x; j < width; j += BLOCK) total += exp(x[row + j] - top);
            float scale = 1 / across(subgroupAdd(total), true);
            for (int j = LOCAL.x; j < width; j += BLOCK) y[row + j] = exp(x[row + j] - top) * scale;
        }""",
    ),
    "mandelbrot": (
        (32, 8), "writeonly int escapes", "float pitch, int height, int width",
        """void main() {
            if (AT.x >= width || AT.y >= height) return;
            float cx = AT.x * pitch - 2, cy = AT.y * pitch - 1.5, x = 0, y = 0;
            int turns = 0;
            while (turns < TURNS && x * x + y * y <= 4) {
                float next = x * x - y * y + cx;
                y = 2 * x * y + cy;
                x = next;
                turns++;
            }
            escapes[AT.y * width + AT.x] = turns;
        }""",
    ),
    "nbody": (
        (BLOCK,), "readonly float bodies, writeonly float pulls", "int n, int size, int axes",
        """vec3 place(int i) {
            return vec3(bodies[i * size], bodies[i * size + 1], bodies[i * size + 2]);
        }
        void main() {
            if (AT.x >= n) return;
            vec3 sum = vec3(0);
            for (int j = 0; j < n; j++) {
                vec3 d = place(j) - place(AT.x);
                float inverse = inversesqrt(dot(d, d) + 0.01);
                sum += bodies[j * size + 3] * inverse * inverse * inverse * d;
            }
            for (int axis = 0; axis < 3; axis++) pulls[AT.x * axes + axis] = sum[axis];
        }""",
    ),
    "hashes": (
        (BLOCK,), "readonly uint keys, writeonly uint hashes", "uint seed, int n",
        """void main() {
            if (AT.x >= n) return;
            uint h = keys[AT.x] ^ seed;
            h = (h ^ h >> 16) * 0x85EBCA6Bu;
            h = (h ^ h >> 13) * 0xC2B2AE35u;
            hashes[AT.x] = h ^ h >> 16;
        }""",
    ),
    "sharpen": (
        (4, 64), "readonly uint8_t src, writeonly uint8_t dst",
        "int height, int width, int channels",
        """int at(int y, int x) { return int(uint(src[(y * width + x) * channels + AT.x])); }
        void main() {
            int y = AT.z, x = AT.y;
            if (AT.x >= channels || x >= width || y >= height) return;
            int around = at(max(y - 1, 0), x) + at(min(y + 1, height - 1), x)
                + at(y, max(x - 1, 0)) + at(y, min(x + 1, width - 1));
            int value = clamp(5 * at(y, x) - around, 0, 255);
            dst[(y * width + x) * channels + AT.x] = uint8_t(uint(value));
        }""",
    ),
}  # fmt: skip


def shader(name: str) -> gpuq.Kernel:
    size, buffers, push, code = _SHADERS[name]
    axes = ", ".join(f"local_size_{axis} = {n}" for axis, n in zip("xy", size, strict=False))
    lines = [
        _HEAD,
        f"layout({axes}) in;",
        f"layout(push_constant) uniform P {{ {push.replace(',', ';')}; }};",
    ]
    for binding, declaration in enumerate(buffers.split(", ")):
        *access, kind, array = declaration.split()
        block = f"restrict buffer B{binding} {{ {kind} {array}[]; }};"
        lines.append(f"layout(binding = {binding}) {' '.join(access)} {block}")
    return gpuq.Kernel("\n".join([*lines, code]), name=name)


def call(name: str, work: Work) -> tuple[list[int], Any]:
    """The sizes that the shader takes behind the Python kernel's own arguments, and its threads."""
    shape = work.args[0].shape
    sizes = {"matmul": [shape[0]] * 3, "softmax": [shape[-1]], "nbody": [*shape, 3]}.get(
        name, shape
    )
    threads = work.threads[::-1] if isinstance(work.threads, tuple) else work.threads
    return list(sizes), threads
