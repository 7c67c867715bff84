"""Which kernels could tell that their grid is run in slices."""

import pytest

X = "layout(binding = 0) buffer X { uint x[]; };"
MODEL = "#extension GL_KHR_memory_scope_semantics : enable\n#pragma use_vulkan_memory_model\n"
WAIT = "while (x[0] == 0u) {}"


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (X, "x[gl_WorkGroupID.x] = gl_GlobalInvocationID.x;"),
        (X, "for (uint i = 0u; i < x[1]; i++) x[2] += i; atomicAdd(x[0], 1u);"),
        (f"{X} shared uint s;", "for (uint i = 0u; i < x[1]; i++) atomicAdd(s, i); x[0] = s;"),
        (f"{X} shared uint s;", "for (uint i = 0u; i < x[1]; i++) { s = i; barrier(); }"),
        (f"{X} shared uint s;", "while (s < x[1]) { s++; memoryBarrierShared(); }"),
    ],
)
def test_an_ordinary_kernel_cannot(shader, declarations, body):
    assert shader(declarations, body)._signature.divisible


@pytest.mark.parametrize(
    ("declarations", "body"),
    [
        (X, "x[0] = gl_NumWorkGroups.y;"),
        (f"{X} uint count() {{ return gl_NumWorkGroups.x; }}", "x[0] = count();"),
        (X.replace("buffer", "coherent buffer"), WAIT),
        (X.replace("uint", "volatile uint"), WAIT),
        (MODEL + X.replace("buffer", "coherent buffer"), WAIT),
        (X, "while (atomicOr(x[0], 0u) == 0u) {}"),
        (X, "do {} while (atomicCompSwap(x[0], 0u, 1u) != 0u);"),
        (f"{X} bool go() {{ return atomicOr(x[0], 0u) > 0u; }}", "while (!go()) {}"),
        (X, "while (x[0] == 0u) memoryBarrierBuffer();"),
        (
            "layout(binding = 0, r32ui) uniform uimage2D d;",
            "while (imageAtomicOr(d, ivec2(0), 0u) == 0u) {}",
        ),
    ],
)
def test_one_that_counts_its_workgroups_or_may_wait_for_one_can(shader, declarations, body):
    assert not shader(declarations, body)._signature.divisible
