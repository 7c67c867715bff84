"""Optional features work where a device has them, and are refused by name where it does not."""

import dataclasses

import numpy as np
import pytest
from launch.making import TYPES, require, run, shader
from support import open_scheduler

import gpuq

X = "layout(binding = 0) buffer X { uint x[]; };\n"
ATOMICS = "EXT_shader_atomic_int64 EXT_shader_atomic_float"
MATRICES = "KHR_cooperative_matrix KHR_memory_scope_semantics"


@pytest.mark.parametrize(
    ("name", "step", "features"),
    [
        ("int", -3, ""),
        ("uint64_t", 2**40, "shaderBufferInt64Atomics shaderSharedInt64Atomics"),
        ("float", 0.5, "shaderBufferFloat32AtomicAdd shaderSharedFloat32AtomicAdd"),
    ],
)
def test_atomics(gpu, name, step, features):
    require(*features.split())
    kernel = shader(
        f"""layout(local_size_x = 32) in;
        layout(binding = 0) buffer Total {{ {name} total; }};
        layout(push_constant) uniform P {{ {name} step; }};
        shared {name} partial;""",
        """bool first = gl_LocalInvocationIndex == 0;
        if (first) partial = 0;
        barrier(); atomicAdd(partial, step); barrier();
        if (first) atomicAdd(total, partial);""",
        ATOMICS,
    )
    total = np.zeros(1, TYPES[name])
    run(kernel, total, step, threads=320)
    assert total[0] == 320 * step


def test_subgroups(gpu):
    if not {"arithmetic", "ballot"} <= set(gpuq.current_device().info.subgroups.operations):
        pytest.skip("the device lacks subgroup arithmetic or ballots")
    kernel = shader(
        f"layout(local_size_x = 128) in; {X}",
        """uint sum = subgroupAdd(i), thirds = subgroupBallotBitCount(subgroupBallot(i % 3 == 0));
        if (subgroupElect()) { atomicAdd(x[0], sum); atomicAdd(x[1], thirds); }""",
        "KHR_shader_subgroup_arithmetic KHR_shader_subgroup_ballot",
    )
    x = np.zeros(2, "u4")
    run(kernel, x, threads=256)
    assert x.tolist() == [sum(range(256)), 86]


def test_cooperative_matrices(gpu):
    require("cooperativeMatrix", "shaderFloat16", "vulkanMemoryModel")
    info = gpuq.current_device().info
    wanted = ("float16", "float16", "float32", "float32", "subgroup")
    forms = [f for f in info.cooperative_matrices if (f.a, f.b, f.c, f.result, f.scope) == wanted]
    if not forms:
        pytest.skip("the device does not multiply float16 into float32")
    m, n, k = forms[0].m, forms[0].n, forms[0].k
    kernel = shader(
        """layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const uint M = 1;
        layout(constant_id = 2) const uint N = 1;
        layout(constant_id = 3) const uint K = 1;
        layout(binding = 0) buffer A { float16_t a[]; };
        layout(binding = 1) buffer B { float16_t b[]; };
        layout(binding = 2) buffer C { float c[]; };""",
        """coopmat<float16_t, gl_ScopeSubgroup, M, K, gl_MatrixUseA> left;
        coopmat<float16_t, gl_ScopeSubgroup, K, N, gl_MatrixUseB> right;
        coopMatLoad(left, a, 0, K, gl_CooperativeMatrixLayoutRowMajor);
        coopMatLoad(right, b, 0, N, gl_CooperativeMatrixLayoutRowMajor);
        coopMatStore(
            coopMatMulAdd(
                left, right, coopmat<float, gl_ScopeSubgroup, M, N, gl_MatrixUseAccumulator>(0)),
            c, 0, N, gl_CooperativeMatrixLayoutRowMajor);""",
        MATRICES,
        constants={"M": m, "N": n, "K": k},
        local_size=info.subgroups.size,
    )
    assert [binding.access for binding in kernel.bindings] == ["read", "read", "write"]
    assert kernel._signature.matrices == (
        ("a", m, k, "float16"),
        ("accumulator", m, n, "float32"),
        ("b", k, n, "float16"),
    )
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype("f2") for shape in [(m, k), (k, n)])
    c = np.zeros((m, n), "f4")
    run(kernel, a, b, c)
    assert c.tolist() == (a @ b).tolist()
    with pytest.raises(gpuq.UnsupportedError, match=f"3x{k} float16 cooperative matrix"):
        run(kernel.specialize({"M": 3}), a, b, c)


# For each feature, code that needs it.
NEEDS = {
    "shaderFloat64": "x[0] = uint(sqrt(double(x[1])));",
    "shaderFloat16": "x[0] = uint(float16_t(x[1]) * 2.0hf);",
    "shaderInt64": "x[0] = uint(uint64_t(x[1]) * x[2] >> 32);",
    "shaderInt16": "x[0] = uint16_t(x[1]) * uint16_t(x[2]);",
    "shaderInt8": "x[0] = uint8_t(x[1]) * uint8_t(x[2]);",
}


def test_a_missing_feature_is_named():
    def lesser(info):
        features = tuple(name for name in info.features if name not in NEEDS)
        subgroups = dataclasses.replace(info.subgroups, operations=("basic",))
        return dataclasses.replace(info, features=features, subgroups=subgroups)

    needs = NEEDS | {"subgroup_arithmetic": "x[0] = subgroupAdd(x[1]);"}
    with open_scheduler(narrow=lesser):
        for feature, body in needs.items():
            kernel = shader(X, body, "KHR_shader_subgroup_arithmetic")
            with pytest.raises(gpuq.UnsupportedError, match=feature):
                run(kernel, np.zeros(4, "u4"))


def test_shared_memory_up_to_the_limit(gpu):
    words = gpuq.current_device().info.limits.max_shared_bytes // 4
    kernel = shader(
        f"{X}layout(constant_id = 0) const uint N = 1; shared uint tile[N];",
        "tile[N - 1] = x[0]; barrier(); x[1] = tile[x[2]];",
    )
    x = np.array([7, 0, words - 1], "u4")
    run(kernel.specialize({"N": words}), x)
    assert x[1] == 7
    with pytest.raises(gpuq.UnsupportedError, match=f"{4 * words + 4} bytes of shared memory"):
        run(kernel.specialize({"N": words + 1}), x)


def test_other_limits_are_named(gpu):
    limits, x = gpuq.current_device().info.limits, np.zeros(1, "u4")
    count = limits.max_push_bytes // 4 + 1
    pushy = shader(f"{X}layout(push_constant) uniform P {{ uint p[{count}]; }};", "x[0] = p[1];")
    with pytest.raises(gpuq.UnsupportedError, match="max_push_bytes"):
        run(pushy, x, [0] * count)
    kernel = shader(f"{X}layout(local_size_x_id = 0, local_size_y_id = 1) in;", "x[0] = 1;")
    width = limits.max_local_size[0]
    with pytest.raises(gpuq.UnsupportedError, match="max_local_size"):
        run(kernel.specialize(local_size=width + 1), x)
    with pytest.raises(gpuq.UnsupportedError, match="max_local_threads"):
        run(kernel.specialize(local_size=(width, limits.max_local_threads // width + 1)), x)
