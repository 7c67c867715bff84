"""Images, samplers and texel buffers."""

import asyncio

import numpy as np
import pytest
from support import open_scheduler
from support.common import PATIENCE, ramp, read, refused, same, shader
from support.narrowings import unified, with_several_queues, without
from support.samples import BRIGHTEN, COMBINED, LOOK, brighten, image_of

import gpuq
from gpuq.device.formats import FORMATS
from gpuq.device.queue import Queue

pytestmark = pytest.mark.usefixtures("gpu")

SEPARATE = LOOK % (
    "layout(binding = 0) uniform texture2D t; layout(binding = 1) uniform sampler s;",
    "sampler2D(t, s)",
)


def first_texel(image, **keywords):
    y = gpuq.zeros(1, **keywords)
    gpuq.dispatch(shader(COMBINED), image.sampled("nearest"), y, threads=1, **keywords)
    return y


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_every_format_reads_as_its_numbers_and_downloads_tight(format):
    uses = gpuq.current_device()._state.open().logical.images.uses(format)
    if "storage_image" not in uses:
        pytest.skip("the device lacks this format")
    letter = format.sampled_type[0].strip("f")
    mirror = shader(f"""
        layout(binding = 0, {format.name}) uniform {letter}image2D a;
        layout(binding = 1, {format.name}) uniform {letter}image2D b;
        layout(binding = 2) buffer Y {{ float y[]; }};
        void main() {{
            ivec2 at = ivec2(gl_GlobalInvocationID.xy);
            imageStore(b, ivec2(2 - at.x, at.y), imageLoad(a, at));
            y[3 * at.y + at.x] = float(imageLoad(a, at).r);
        }}""")
    array = ramp(15 * format.channels).reshape(5, 3, -1).astype(format.scalar)
    a, y = image_of(array, normalized=format.normalized), np.zeros(15, "f4")
    b = gpuq.Image(array.shape, array.dtype, normalized=format.normalized)
    gpuq.dispatch(mirror, a, b, y, threads=(3, 5)).result()
    assert a.format == format.name
    same(read(b), array[:, ::-1])
    scale = np.iinfo(array.dtype).max if format.normalized else 1
    np.testing.assert_allclose(y * scale, array[..., 0].ravel(), rtol=1e-3)


def test_a_volume_is_stored_and_sampled_by_depth_height_and_width():
    number = shader("""layout(binding = 0, r32ui) uniform uimage3D v;
        void main() {
            uvec3 at = gl_GlobalInvocationID;
            imageStore(v, ivec3(at), uvec4(15 * at.z + 3 * at.y + at.x));
        }""")
    fetch = shader("""layout(binding = 0) uniform usampler3D v;
        layout(binding = 1) buffer Y { uint y; };
        void main() { y = texelFetch(v, ivec3(2, 1, 3), 0).r; }""")
    volume, y = gpuq.Image((4, 5, 3, 1), "u4"), np.zeros(1, "u4")
    gpuq.dispatch(number, volume, threads=(3, 5, 4))
    gpuq.dispatch(fetch, volume, y, groups=1).result()
    same(read(volume), ramp(60).reshape(4, 5, 3, 1))
    assert y[0] == 50
    with refused("r32ui", '"nearest"'):
        gpuq.dispatch(fetch, volume.sampled("linear"), y, groups=1)


@pytest.mark.parametrize("separate", [False, True], ids=["combined", "separate"])
@pytest.mark.parametrize(
    ("filter", "address", "wanted"),
    [
        ("linear", "clamp", [3, 6, 6]),
        ("nearest", "clamp", [2, 6, 6]),
        ("nearest", "repeat", [2, 2, 6]),
        ("nearest", "mirror", [2, 6, 2]),
        ("nearest", "border", [2, 0, 0]),
    ],
)
def test_samplers_filter_and_address(separate, filter, address, wanted):
    image, y = image_of(np.array([[2, 6]], "f2")), np.array([0.375, 1.25, 1.75], "f4")
    sampled = image.sampled(filter, address)
    given = (image, sampled) if separate else (sampled,)
    gpuq.dispatch(shader(SEPARATE if separate else COMBINED), *given, y, threads=3).result()
    np.testing.assert_allclose(y, wanted, atol=0.02)


def test_kernels_see_every_kind_of_write_in_order():
    image, other, seen = gpuq.Image((5, 3)), image_of(np.full((5, 3), 30, "f4"), device=1), []
    for write in (
        lambda: None,
        lambda: brighten(image),
        lambda: gpuq.upload(np.full((5, 3), 10, "f4"), out=image),
        lambda: brighten(image, device=1),
        lambda: gpuq.fill(image, 20),
        lambda: gpuq.copy(other, out=image),
        lambda: gpuq.copy(gpuq.zeros(15), out=image),
        lambda: brighten(image),
    ):
        write()
        seen.append([first_texel(image, device=device) for device in (0, 0, 1)])
    for ys, wanted in zip(seen, [0, 1, 10, 11, 20, 30, 0, 1], strict=True):
        assert [read(y)[0] for y in ys] == [wanted] * 3


async def test_a_reader_never_overtakes_the_one_that_loads():
    image, late, early = gpuq.Image((1, 1)), gpuq.zeros(1), gpuq.zeros(1)

    async def look(y, depth):
        for _ in range(depth):
            gpuq.fill(y, 0)
        await gpuq.dispatch(shader(COMBINED), image, y, threads=1)

    for value in range(20):
        await gpuq.fill(image, value)
        # The first reader is deep in the batch, behind a chain. The second waits for nothing.
        await asyncio.gather(look(late, 3), look(early, 0))
        assert read(late)[0] == read(early)[0] == value


def test_readers_on_two_queues_share_one_load(monkeypatch):
    with_several_queues(monkeypatch)
    with open_scheduler(queues=2):
        image = gpuq.Image((64, 64))
        for value in range(10):
            gpuq.fill(image, value)
            normal = first_texel(image)
            with gpuq.scope(priority="high"):
                urgent = first_texel(image)
            assert read(normal)[0] == read(urgent)[0] == value


@pytest.mark.parametrize("narrow", [None, without("robustBufferAccess2"), unified])
def test_images_spill_and_come_back_within_the_limit(narrow):
    if narrow is unified and gpuq.current_device().kind == "discrete":
        pytest.skip("a discrete GPU keeps no images in the host's memory")
    arrays = [np.full((300, 301), 10 * k, "f4") for k in range(6)]
    with open_scheduler(narrow=narrow, memory_limit=3 << 20):
        images = [image_of(array) for array in arrays]
        for image in images * 2:
            gpuq.dispatch(shader(BRIGHTEN).specialize(local_size=(8, 8)), image, threads=(301, 300))
        for image, array in zip(images, arrays, strict=True):
            same(read(image), array + 2)
        assert gpuq.stats().bytes_moved > 0 and gpuq.stats().memory_reserved <= 3 << 20
        for image in images:
            image.free()
        gpuq.synchronize().result()
        assert gpuq.stats().memory_used == 0
        alive = gpuq.current_device()._state.opened.logical._context.named
        assert not [kind for kind, _ in alive if kind.startswith("Image")]


def test_a_batch_that_fails_leaves_no_texture_half_loaded(monkeypatch):
    image = gpuq.Image((2, 2))
    read(first_texel(image))
    gpuq.fill(image, 5).result()
    y = np.zeros(1, "f4")

    def refuse(*_):
        raise gpuq.OutOfMemoryError("no room for commands")

    with monkeypatch.context() as patch:
        patch.setattr(Queue, "submit", refuse)
        with pytest.raises(gpuq.OutOfMemoryError):
            gpuq.dispatch(shader(COMBINED), image, y, threads=1).result(PATIENCE)
    assert read(first_texel(image))[0] == 5


def test_arrays_none_and_lists_stand_for_images():
    array = np.ones((3, 5), "f4").T
    brighten(array).result()
    assert (array == 2).all()
    listed = shader("""layout(binding = 0) uniform sampler2D t[4];
        layout(binding = 1) buffer Y { float y[]; };
        void main() { for (int k = 0; k < 4; k++) y[k] = texelFetch(t[k], ivec2(0), 0).r; }""")
    image, y = image_of(np.full((1, 1), 255, "u1")), np.full(4, 9, "f4")
    gpuq.dispatch(listed, [image, None, array, image.sampled()], y, groups=1).result()
    assert y.tolist() == [1, 0, 2, 1]
    gpuq.dispatch(shader(SEPARATE), None, None, y, threads=4).result()
    assert not y.any()


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: gpuq.Image((2, 2, 4), "u1"), ["rgba8", "r32f", "1 channel of float32"]),
        (lambda: gpuq.Image((2, 2, 2, 1)), ["3d", "the shader's is 2d"]),
        (lambda: gpuq.zeros((2, 2)), ["Buffer", "an Image"]),
        (lambda: np.zeros((2, 2)), ["float64"]),
    ],
)
def test_an_image_that_does_not_fit_is_refused(make, words):
    given = make()
    with refused("'picture'", *words):
        gpuq.dispatch(shader(BRIGHTEN), given, groups=1)


def test_other_misuse_is_refused():
    image, y = gpuq.Image((2, 2), "u1", normalized=False), np.zeros(1, "f4")
    for call, words in [
        (lambda: gpuq.Image((4,)), ["(4,)", "(h, w)"]),
        (lambda: gpuq.Image((4, 0)), ["(4, 0)"]),
        (lambda: gpuq.Image((4, 4, 3), "u1"), ["not 3", "RGBA"]),
        (lambda: image.sampled("cubic"), ["cubic", "nearest"]),
        (lambda: gpuq.upload(np.zeros((2, 2), "f4"), out=image), ["float32", "uint8"]),
        (lambda: gpuq.dispatch(shader(COMBINED), image, y, groups=1), ["uint", "normalized"]),
        (lambda: gpuq.dispatch(shader(COMBINED), None, image, groups=1), ["Image", "a Buffer"]),
        (lambda: gpuq.dispatch(shader(SEPARATE), None, y, y, groups=1), ["a sampler"]),
    ]:
        with refused(*words):
            call()
    with refused("max_image_2d", error=gpuq.UnsupportedError):
        gpuq.Image((1, 1 << 20))
    image.free()
    with refused("free", error=gpuq.ClosedError):
        gpuq.download(image)


TEXELS = """layout(binding = 0) uniform samplerBuffer a;
layout(binding = 1, rg32f) uniform imageBuffer b;
void main() { int i = int(gl_GlobalInvocationID.x); imageStore(b, i, texelFetch(a, i).wxxx); }"""


@pytest.mark.parametrize("skip", [0, 1], ids=["aligned", "unaligned"])
@pytest.mark.parametrize("make", [np.array, gpuq.asarray])
def test_texel_buffers_convert_their_formats(make, skip):
    a, b = ramp(24).astype("u1").reshape(6, 4), make(np.zeros((6, 2), "f4"))
    gpuq.dispatch(shader(TEXELS), make(a)[skip:], b[skip:], threads=6 - skip).result()
    b = b if make is np.array else read(b)
    np.testing.assert_allclose(255 * b[skip:], a[skip:, [3, 0]], rtol=1e-4)
    assert not b[:skip].any()


def test_a_texel_buffer_that_does_not_fit_is_refused():
    gpuq.dispatch(shader(TEXELS), None, None, groups=1).result()
    for b, words in [(ramp(4), ["rg32ui", "rg32f"]), (np.zeros(3, "f4"), ["2 channels"])]:
        with refused("'b'", *words):
            gpuq.dispatch(shader(TEXELS), None, b, groups=1)


def test_a_transfer_that_would_scramble_an_image_is_refused():
    array = ramp(24).astype("f4").reshape(2, 3, 4)
    image = gpuq.Image((2, 3, 4))
    for shape in [(3, 2, 4), (4, 2, 3)]:
        with refused(str(shape), "(2, 3, 4)", "height"):
            gpuq.upload(array.reshape(shape), out=image)
        with refused(str(shape), "height"):
            gpuq.download(image, out=np.empty(shape, "f4"))
        with refused(str(shape), "height"):
            gpuq.copy(image, out=gpuq.empty(shape))
    for extra, shape in enumerate([(24,), (6, 4), (2, 12), (1, 2, 3, 4)]):
        gpuq.upload(array.reshape(shape) + extra, out=image)
        same(read(image), array + extra)


def test_an_image_that_can_never_fit_is_refused_at_the_call():
    with open_scheduler(memory_limit=1 << 20):
        with refused("(400, 400)", "twice", error=gpuq.OutOfMemoryError):
            gpuq.Image((400, 400))
        with refused("'picture'", "twice", error=gpuq.OutOfMemoryError):
            brighten(np.zeros((400, 400), "f4"))


def test_a_shadow_sampler_is_refused():
    compare = shader("""layout(binding = 0) uniform sampler2DShadow t;
        layout(binding = 1) buffer Y { float y; };
        void main() { y = textureLod(t, vec3(0.5), 0); }""")
    with refused("'t'", "shadow", error=gpuq.UnsupportedError):
        gpuq.dispatch(compare, np.zeros((2, 2), "f4"), None, threads=1)


def test_a_separate_linear_sampler_needs_a_texture_that_can_be_filtered():
    declared = "layout(binding = 0) uniform utexture2D t; layout(binding = 1) uniform sampler s;"
    look = shader(LOOK % (declared, "usampler2D(t, s)"))
    labels, photo, y = image_of(np.full((2, 2), 7, "u4")), gpuq.Image((2, 2), "u1"), gpuq.zeros(1)
    with refused("'s'", "linear", "r32ui"):
        gpuq.dispatch(look, labels, photo.sampled("linear"), y, threads=1)
    gpuq.dispatch(look, labels, photo.sampled("nearest"), y, threads=1)
    assert read(y)[0] == 7
