"""Whatever is done to a module, the reader gives a kernel or an error, in bounded memory.

The mutants go to no driver. They are read in a process of their own, so that its memory can be
capped: this file is that process's program too.
"""

import contextlib
import os
import random
import subprocess
import sys

import pytest

from gpuq import GpuqError, ShaderError
from gpuq.kernel import spirv
from gpuq.launch.kernel import Kernel

HEADROOM = 128 << 20
MUTANTS = 2000 * int(os.environ.get("GPUQ_TEST_SCALE", "1"))
EDGES = [0, 1, 2, 3, 64, 255, 2**16, 2**22, 2**31 - 1, 2**31, 2**32 - 1]

SOURCE = """#version 460
#extension GL_EXT_buffer_reference : require
layout(local_size_x_id = 0, local_size_y = 2) in;
layout(constant_id = 1) const int N = 3;
layout(constant_id = 2) const bool WIDE = true;
struct S { vec3 p; mat2 m; int k[2]; };
layout(buffer_reference) buffer Link;
layout(buffer_reference) buffer Link { Link next; float value; };
layout(binding = 0) buffer A { S a[]; };
layout(binding = 0) buffer Words { uint words[N << 1]; };
layout(binding = 1, r32f) uniform image2D picture[2];
layout(set = 1, binding = 0) uniform sampler3D volume;
layout(set = 1, binding = 1) uniform U { S s; };
layout(push_constant) uniform P { Link link; layout(row_major) mat2x3 m; };
shared float tile[WIDE ? N * 2 + gl_WorkGroupSize.x : 1];
float scaled(float x) { return x * link.next.value; }
void main() {
    tile[atomicAdd(words[0], 1)] = scaled(a[0].p.x + textureLod(volume, s.p, 0).x);
    imageStore(picture[1], ivec2(0), vec4(tile[1]));
}"""


def mutate(rng, module):
    """Mostly changes whole instructions, which gets past the first checks as noise does not."""
    code = [(op, list(operands)) for op, operands in module.instructions]
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, other = rng.randrange(len(code)), rng.randrange(len(code))
        op, operands = code[at]
        place = rng.randrange(len(operands) or 1)
        match rng.randrange(9):
            case 0:
                del code[at]
            case 1:
                code.insert(other, (op, list(operands)))
            case 2:
                code.insert(other, code.pop(at))
            case 3:
                code[at] = rng.choice([code[other][0], rng.randrange(400), 0xFFFF]), operands
            case 4:
                del operands[place:]
            case 5:
                operands.insert(place, rng.randrange(module.bound))
            case 6:
                operands[place : place + 1] = [rng.choice(EDGES)]
            case _:
                operands[place : place + 1] = [rng.choice(list(module.globals))]
    mutant = bytearray(spirv.assemble(module.code, module.bound, code))
    if rng.random() < 0.2:
        mutant[rng.randrange(len(mutant))] ^= 1 << rng.randrange(8)
    return mutant


def read_mutants(code):
    import resource

    with open("/proc/self/statm") as sizes:
        cap = int(sizes.read().split()[0]) * resource.getpagesize() + HEADROOM
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    rng, module, refused = random.Random(0), spirv.Module(code), 0
    for _ in range(MUTANTS):
        try:
            kernel = Kernel(mutate(rng, module))
        except ShaderError:
            refused += 1
            continue
        except GpuqError:
            continue
        with contextlib.suppress(GpuqError):
            if rng.random() < 0.2:
                kernel.specialize({1: 5}, local_size=(4, 4))
    return refused


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_mutants():
    done = subprocess.run(
        [sys.executable, "-W", "error", __file__],
        input=Kernel(SOURCE).spirv,
        capture_output=True,
        timeout=MUTANTS / 25,
        check=False,
    )
    assert done.returncode == 0, done.stderr.decode()
    assert MUTANTS / 4 < int(done.stdout) < MUTANTS  # The rest changed a name, a type or a number.


if __name__ == "__main__":
    print(read_mutants(sys.stdin.buffer.read()))
