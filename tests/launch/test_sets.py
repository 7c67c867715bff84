"""Several sets, descriptor arrays, dicts, dummies, and the pool of descriptor sets."""

import numpy as np
import pytest
from support import increment, open_scheduler
from support.common import ramp, read, refused, same, shader
from support.narrowings import without

import gpuq
from gpuq.device import descriptors
from gpuq.device.api import Api

pytestmark = pytest.mark.usefixtures("gpu")

SPREAD = """
layout(set = 0, binding = 5) buffer A { uint a[]; };
layout(set = 2, binding = 0) buffer Idle { uint idle[]; };
layout(set = 3, binding = 1) uniform U { uint add; vec3 v; mat2 m; } u;
layout(set = 3, binding = 7) buffer B { uint b[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    b[i] = a[i] + u.add + uint(u.v.z + (u.m * vec2(0, 1)).x);
}"""
UNIFORM = {"add": 1, "v": (0, 0, 20), "m": [[0, 300], [0, 0]]}
LISTED = """#extension GL_EXT_nonuniform_qualifier : require
layout(binding = 0) buffer P { uint x[]; } parts[%s];
layout(binding = 1) buffer T { uint total[]; };
layout(push_constant) uniform N { uint n; };
void main() { for (uint k = 0; k < n; k++) total[0] += (k + 1) * parts[k].x[0]++; }"""


def need_long_lists():
    info = gpuq.current_device().info
    if "runtimeDescriptorArray" not in info.features or info.limits.max_storage_buffers < 512:
        pytest.skip("the device takes no long or unsized arrays of descriptors")


@pytest.mark.parametrize("make", [np.array, gpuq.asarray])
def test_sets_with_gaps_and_a_dict(make):
    b = make(np.zeros(8, "u4"))
    gpuq.dispatch(shader(SPREAD), make(ramp(8)), None, UNIFORM, b, threads=8).result()
    same(b, ramp(8) + 321)


def test_a_dict_is_read_during_the_call_and_an_unused_binding_may_be_left_out():
    values, outputs = dict(UNIFORM), [gpuq.zeros(8, "u4") for _ in range(5)]
    for values["add"], b in enumerate(outputs):
        gpuq.dispatch(shader(SPREAD), a=ramp(8), u=values, b=b, threads=8)
    for add, b in enumerate(outputs):
        same(b, ramp(8) + 320 + add)


def test_none_reads_as_zeros_and_takes_writes():
    b = np.ones(4, "u4")
    gpuq.dispatch(shader(SPREAD), ramp(4), None, UNIFORM, None, threads=4)
    gpuq.dispatch(shader(SPREAD), None, None, None, b, threads=4).result()
    assert not b.any()


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"u": {"add": 1}}, ["'u'", "keys"]),
        ({"u": [1]}, ["'u'", "a dict"]),
        ({"a": UNIFORM}, ["'a'", "dict"]),
        ({"idle": 3}, ["'idle'", "int"]),
    ],
)
def test_the_wrong_kind_of_argument_is_refused(changes, words):
    given = {"a": ramp(4), "u": UNIFORM, "b": ramp(4)} | changes
    with refused(*words):
        gpuq.dispatch(shader(SPREAD), **given, threads=4)


@pytest.mark.parametrize("length", ["4", ""], ids=["sized", "unsized"])
def test_a_list_binds_each_item_and_tracks_it(length):
    if not length:
        need_long_lists()
    whole, array, total = gpuq.asarray(ramp(8)), np.full(1, 100, "u4"), gpuq.zeros(1, "u4")
    other = gpuq.zeros(1, "u4", device=1)
    increment(other)
    parts = [whole[3:4], array, None, other]
    gpuq.dispatch(shader(LISTED % length), parts, total, 4, groups=1).result()
    assert (read(total)[0], read(whole)[3], array[0], read(other)[0]) == (3 + 200 + 4, 4, 101, 2)


def test_an_unsized_array_takes_any_length():
    need_long_lists()
    for n in (1, 3, 300, 3):
        rows, total = np.ones((n, 1), "u4"), np.zeros(1, "u4")
        gpuq.dispatch(shader(LISTED % ""), list(rows), total, n, groups=1).result()
        assert total[0] == n * (n + 1) // 2 and (rows == 2).all()


def test_a_long_list_still_finds_its_twins_and_overlaps():
    need_long_lists()
    rows, total = np.zeros((40, 2), "u4"), np.zeros(1, "u4")
    gpuq.dispatch(shader(LISTED % ""), [*rows, rows[7]], total, 40, groups=1).result()
    assert (rows[:, 0] == 1).all()
    with refused("[7]'", "[40]'", "overlap"):
        gpuq.dispatch(shader(LISTED % ""), [*rows, rows[7, 1:]], total, 40, groups=1)


def test_a_wrong_list_is_refused():
    x = gpuq.zeros(1, "u4")
    for parts, words in [
        ([x] * 3, ["has 3 items", "takes 4"]),
        (x, ["a list"]),
        ([x, x, np.zeros(1, "f4"), x], ["[2]'", "float32"]),
    ]:
        with refused(*words):
            gpuq.dispatch(shader(LISTED % 4), parts, x, 1, groups=1)
    with refused("at least 1"):
        gpuq.dispatch(shader(LISTED % ""), [], x, 1, groups=1)
    with refused("4096", error=gpuq.UnsupportedError):
        gpuq.dispatch(shader(LISTED % 100_000), None, x, 1, groups=1)


@pytest.fixture
def calls(monkeypatch):
    names, invoke = [], Api.invoke

    def watch(api, name, *args):
        names.append(name)
        return invoke(api, name, *args)

    monkeypatch.setattr(Api, "invoke", watch)
    return names


def pooled(info):
    return without("robustBufferAccess2")(without("VK_KHR_push_descriptor")(info))


def test_the_pool_reuses_a_set_until_one_of_its_buffers_ends(calls):
    with open_scheduler(narrow=pooled):
        x = gpuq.zeros(64, "u4")
        for _ in range(20):
            increment(x).result()
            read(gpuq.zeros(64, "u4"))  # buffers come and go meanwhile
        assert calls.count("vkUpdateDescriptorSetWithTemplate") == 1
        # Each has a VkBuffer of its own, and the driver may hand out the same handle again.
        for turn in range(20):
            y = gpuq.zeros(64, "u4")
            increment(y)
            same(y, np.ones(64, "u4"))
            y.free()
            assert calls.count("vkUpdateDescriptorSetWithTemplate") == 2 + turn
        same(x, np.full(64, 20, "u4"))


def test_the_pool_never_rewrites_a_set_in_use_and_stays_small(shared_pool):
    pool, contents = shared_pool
    held = [pool.take(content) for content in contents[:3]]
    for content in contents[3:]:
        pool.take(content).give_back()
    assert [sheet.content for sheet in held] == contents[:3]
    assert len(pool.ring) <= 2 * descriptors._KEPT_DESCRIPTORS // 512 < len(contents)
    every = [pool.take(content) for content in contents]
    assert [sheet.content for sheet in every] == contents
    assert len({sheet.packed for sheet in every}) == len(contents)


@pytest.fixture
def shared_pool():
    """A pool whose sets are large, so that it keeps few, and 40 different contents for them."""
    need_long_lists()
    device = gpuq.current_device()._state.open().logical
    pipeline = device.create_pipeline(shader(LISTED % 511)._signature)
    memory = device.allocate(4096, host=False)
    ranges = [gpuq.device.commands.descriptor(memory.buffer, 0, 4 * n) for n in range(1, 41)]
    yield pipeline.sets, [each * 512 for each in ranges]
    pipeline.destroy()
    memory.free()


def test_a_copied_view_is_checked_against_every_other_item():
    whole, total = gpuq.zeros(1024, "u1"), gpuq.zeros(1, "u4")
    with refused("'parts[3]' and 'parts[1]' overlap", "at byte 601"):
        parts = [whole[256:260], whole[:768], whole[769:773], whole[601:605]]
        gpuq.dispatch(shader(LISTED % "4"), parts, total, 4, groups=1)


def test_an_array_of_one_descriptor_takes_a_list_like_any_other():
    x, total = gpuq.asarray([5], "u4"), gpuq.zeros(1, "u4")
    gpuq.dispatch(shader(LISTED % "1"), [x], total, 1, groups=1)
    assert (read(total)[0], read(x)[0]) == (5, 6)
    with refused("has 2 items", "takes 1"):
        gpuq.dispatch(shader(LISTED % "1"), [x, x], total, 1, groups=1)


def test_an_array_of_arrays_of_descriptors_never_reaches_the_driver():
    with refused("'grid'", "one dimension", error=gpuq.ShaderError):
        shader(
            "layout(binding = 0) buffer B { uint x; } grid[2][3]; void main() { grid[1][2].x++; }"
        )
