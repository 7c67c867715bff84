"""Variants that could fault the device, or get it reset, never run."""

import pytest
from tuning.making import FIXED, FREE, POINTER, X, floats, shader, sized

import gpuq
from gpuq.tuning import search

SWAP = "s[l] = x[i]; barrier(); x[i] = -s[l];"


def widths(trials):
    return {kernel.local_size[0] for kernel, _ in trials}


@pytest.mark.parametrize("spirv", [False, True])
@pytest.mark.parametrize("sizes", [None, [32, 128]])
@pytest.mark.parametrize(
    ("declarations", "body", "reason"),
    [
        ("shared float s[gl_WorkGroupSize.x];", SWAP, "shared memory"),
        ("shared uint s;", "atomicOr(s, 1); x[i] = 1;", "shared memory"),
        ("", "barrier(); x[i] = 1;", "barriers"),
        ("", "x[i] = x[l];", "its index within the workgroup"),
        (
            "#extension GL_KHR_shader_subgroup_vote : require",
            "x[i] = float(subgroupAny(true));",
            "subgroups",
        ),
    ],
)
async def test_a_fixed_size_stays_where_threads_work_together(
    judge, trials, caplog, declarations, body, reason, sizes, spirv
):
    kernel = shader(FIXED + X + declarations, body)
    kernel = gpuq.Kernel(kernel.spirv) if spirv else kernel
    assert await gpuq.tune(kernel, [floats(256)], threads=256, local_sizes=sizes) is kernel
    assert widths(trials) == {64} and f"uses {reason}" in caplog.text


@pytest.mark.parametrize(
    ("length", "sizes", "tried"),
    [
        ("gl_WorkGroupSize.x", [32, 128], {32, 64, 128}),
        ("64", [32, 128], {32, 64}),
        ("128", [128, 256], {64, 128}),
    ],
)
async def test_a_free_size_stays_within_the_shared_arrays(judge, trials, length, sizes, tried):
    kernel = shader(FREE + X + f"shared float s[{length}];", SWAP)
    await gpuq.tune(kernel, [floats(256)], threads=256, local_sizes=sizes)
    assert widths(trials) == tried and judge.qualified == sized(*tried - {64})


async def test_no_larger_size_is_guessed_for_an_array_that_does_not_follow(judge, trials, caplog):
    kernel = shader(FREE + X + "shared float s[128];", SWAP.replace("[l]", "[l * 2]"))
    await gpuq.tune(kernel, [floats(128)], threads=128)
    assert max(widths(trials)) == 64 and "'s' does not grow" in caplog.text


async def test_an_axis_stays_within_a_tile(judge, trials):
    kernel = shader(
        "layout(local_size_x_id = 0, local_size_y_id = 1) in; shared float s[8][8];" + X,
        "s[gl_LocalInvocationID.y][l] = 1; barrier(); x[i] = s[0][0];",
        local_size=(8, 8),
    )
    await gpuq.tune(kernel, [floats(16)], threads=(16, 16), local_sizes=[(4, 16), (4, 8)])
    assert {kernel.local_size for kernel, _ in trials} == {(8, 8, 1), (4, 8, 1)}


async def test_sizes_and_array_lengths_that_are_listed_apart(judge, trials):
    kernel = shader(FREE + X + "shared float s[ROOM];", SWAP, defines={"ROOM": 64})
    lists = {"local_sizes": [32, 128], "defines": {"ROOM": [32, 128]}}
    await gpuq.tune(kernel, [floats(256)], threads=256, **lists)
    ran = {(each.local_size[0], each._signature.shared_bytes // 4) for each, _ in trials}
    assert ran == {(64, 64), (32, 32), (32, 128), (128, 128)}


async def test_a_define_may_set_the_size_with_the_array(judge):
    declarations = "layout(local_size_x = W) in; shared float s[W];" + X
    kernel = shader(declarations, SWAP, defines={"W": 8})
    fast = await gpuq.tune(kernel, [floats(256)], threads=256, defines={"W": [8, 128]})
    assert fast.local_size == (128, 1, 1) and judge.qualified == ["-DW=128"]


@pytest.mark.parametrize(
    ("body", "tried"), [("p.at[i] = 1;", {32, 64}), ("p.at[gl_WorkGroupID.x] = 1;", {64})]
)
async def test_pointers_get_no_index_that_they_were_not_given(judge, trials, body, tried):
    kernel = shader(POINTER + FREE, body)
    await gpuq.tune(kernel, [gpuq.zeros(192)], threads=192, local_sizes=[32, 128])
    assert widths(trials) == tried


async def test_nor_does_an_array_of_descriptors(judge, trials):
    rows = "layout(binding = 0) buffer Rows { float at[]; } rows[2];"
    kernel = shader(FREE + rows, "rows[1].at[i] = 1;")
    await gpuq.tune(kernel, [[None, floats(192)]], threads=192, local_sizes=[32, 128])
    assert widths(trials) == {32, 64}


TABLE = "float t[192];"
SUM = "for (int j = 0; j < 4; j++)"


@pytest.mark.parametrize(
    ("declarations", "body", "tried"),
    [
        ("", TABLE + "t[i] = 1; x[i] = t[i];", {32, 64}),
        (TABLE, "uint at[2]; at[1] = min(i, 999); t[at[1]] = 1; x[i] = t[at[1]];", {32, 64}),
        (TABLE + "void put(uint at) { t[at] = 1; }", "put(i); x[i] = t[0] * 0 + 1;", {32, 64}),
        (TABLE + "uint me() { return gl_GlobalInvocationID.x; }", "x[i] = t[me()] = 1;", {32, 64}),
        (
            TABLE + "void me(out uint at) { at = gl_GlobalInvocationID.x; }",
            "uint at; me(at); x[i] = t[at] = 1;",
            {32, 64},
        ),
        ("", "float t[64]; x[i] = t[l] = 1;", {64}),
        ("", f"float t[4]; {SUM} t[j] = x[i] + j; {SUM} x[i] += t[j];", {32, 64, 128}),
    ],
)
async def test_nor_does_an_array_of_the_kernels_own(judge, trials, declarations, body, tried):
    kernel = shader(FREE + X + declarations, body)
    await gpuq.tune(kernel, [floats(192)], threads=192, local_sizes=[32, 128])
    assert widths(trials) == tried


async def test_a_size_that_leaves_an_array_empty(judge, trials, caplog):
    kernel = shader(FREE + X, "float t[gl_WorkGroupSize.x / 32]; x[i] = t[0] = 1;")
    await gpuq.tune(kernel, [floats(128)], threads=128, local_sizes=[16, 32])
    assert widths(trials) == {32, 64} and "would have no elements" in caplog.text


async def test_a_slow_variant_runs_only_a_part_of_its_grid(judge, trials, monkeypatch, caplog):
    async def seconds(trial):
        await trial.job
        kernel, threads = trials[-1]
        return threads[0] / 65536 * {32: 5, 64: 0.1, 128: 0.5}[kernel.local_size[0]]

    monkeypatch.setattr(search.Trial, "seconds", seconds)
    kernel = shader(FREE + X, "x[i] = 1;")
    await gpuq.tune(kernel, [floats(65536)], threads=65536, local_sizes=[32, 128])
    assert {threads[0] for each, threads in trials if each.local_size[0] == 32} == {256}
    assert judge.qualified == sized(128) and "about 5.0 s" in caplog.text


async def test_a_kernel_that_strides_over_its_data_keeps_its_whole_grid(judge, trials):
    stride = "gl_NumWorkGroups.x * gl_WorkGroupSize.x"
    kernel = shader(FREE + X, f"for (; i < x.length(); i += {stride}) x[i] += 1;")
    await gpuq.tune(kernel, [floats(4096)], threads=1024, local_sizes=[32])
    assert {threads for _, threads in trials} == {(1024, 1, 1)} and judge.qualified == sized(32)
