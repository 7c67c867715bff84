"""The photo example, against the same stages in numpy."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import gpuq

SCRIPT = Path(__file__).parents[2] / "examples" / "photos.py"
SIZE, AMOUNT = 100, 0.6


def scene(height, width):
    """A dull, lopsided picture with some grain, as RGBA."""
    y, x = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    planes = np.stack([x, y * y, (x > 0.3) * y], axis=-1) * 130 + 50
    planes += np.random.default_rng(0).normal(0, 4, planes.shape)
    return np.dstack([planes, np.full_like(x, 255)]).astype("u1")


def with_hole(pixels):
    pixels = pixels.copy()
    pixels[10:20, 10:30] = (255, 0, 255, 0)
    pixels[20:30, :, 3] = 128
    return pixels


def weighted(pixels):
    return np.dstack([pixels[..., :3] * pixels[..., 3:], pixels[..., 3]])


def colour(sums):
    return sums[..., :3] / np.maximum(sums[..., 3:], 1e-9)


def coverage(given, size):
    edges, starts = np.arange(size + 1)[:, None] * given / size, np.arange(given)
    lengths = np.minimum(edges[1:], starts + 1) - np.maximum(edges[:-1], starts)
    return lengths.clip(0) * size / given


def model(pixels):
    scale = min(1, SIZE / max(pixels.shape[:2]))
    rows, columns = (coverage(side, max(1, round(side * scale))) for side in pixels.shape[:2])
    sums = np.einsum("ay,bx,yxc->abc", rows, columns, weighted(pixels / 255), optimize=True)
    small = (np.dstack([colour(sums), sums[..., 3]]) * 255).round()

    tones = np.sort(small[small[..., 3] > 0][:, :3] @ [54, 183, 19] // 256)
    black, white = min(tones[tones.size // 200], 63), max(tones[::-1][tones.size // 200], 192)

    padded = np.pad(weighted(small), ((1, 1), (1, 1), (0, 0)), "edge")
    blur = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    blur = blur[:, :-2] + 2 * blur[:, 1:-1] + blur[:, 2:]
    sharp = small[..., :3] + AMOUNT * (small[..., :3] - colour(blur))
    return np.dstack([((sharp - black) / (white - black)).clip(0, 1) * 255, small[..., 3]])


def make_photos(folder):
    """Returns each result's name, with its mode and the upright pixels that it comes from."""
    wide, photos = scene(330, 417), {}

    def add(name, image, mode, pixels=None, result=None, **options):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / name, **options)
        photos[result or name] = (
            mode,
            np.asarray(image.convert("RGBA") if pixels is None else pixels),
        )

    colours = Image.fromarray(wide).convert("RGB")
    grey = colours.convert("L")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    deep = Image.fromarray(np.asarray(grey).astype("u2") * 257)
    add("plain.png", colours, "RGB")
    add("trip/day 1/étang.PNG", Image.fromarray(scene(37, 21)).convert("RGB"), "RGB")
    add("plain.bmp", colours.rotate(180), "RGB", result="plain.bmp.png")
    add("turned.png", colours, "RGB", np.rot90(wide, -1), exif=exif)
    add("grey.png", grey, "L")
    add("deep.png", deep, "L", grey.convert("RGBA"))
    add("alpha.png", Image.fromarray(with_hole(scene(90, 130))), "RGBA")
    add("palette.gif", colours.quantize(64), "RGB", result="palette.gif.png")
    add("dot.png", colours.crop((0, 0, 1, 1)), "RGB")
    add("line.png", colours.crop((0, 0, 417, 1)), "RGB")
    colours.save(folder / "camera.jpg", exif=exif, icc_profile=b"profile")
    (folder / "cut.jpg").write_bytes((folder / "camera.jpg").read_bytes()[:3000])
    (folder / "empty.png").touch()
    (folder / "notes.txt").write_text("not a photo")
    (folder / "._camera.jpg").write_text("a file manager's own")
    return photos


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def album(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("target")
    photos = make_photos(source)
    before = contents(source)
    command = [sys.executable, SCRIPT, source, target, f"--size={SIZE}"]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert ran.returncode == 0, ran.stderr
    assert contents(source) == before
    return photos, target, ran


@pytest.fixture(scope="module")
def example():
    return runpy.run_path(str(SCRIPT))


def test_pixels_match_numpy(album):
    photos, target, _ = album
    for name, (mode, pixels) in photos.items():
        with Image.open(target / name) as image:
            assert image.mode == mode, name
            actual, expected = np.asarray(image.convert("RGBA")), model(pixels)
        assert actual.shape == expected.shape, name
        # The later stages amplify a tie that the first one rounds the other way.
        errors = abs(actual - expected)[expected[..., 3] > 0]
        assert errors.max() < 4 and errors.mean() < 0.5, name


def test_a_jpeg_comes_out_upright_and_keeps_its_profile(album):
    photos, target, _ = album
    with Image.open(target / "camera.jpg") as image:
        assert (image.format, image.info["icc_profile"]) == ("JPEG", b"profile")
        assert ExifTags.Base.Orientation not in image.getexif()
        assert abs(np.asarray(image) - model(photos["turned.png"][1])[..., :3]).mean() < 4


def test_broken_files_are_reported_and_other_files_ignored(album):
    photos, target, ran = album
    assert set(contents(target)) == {*photos, "camera.jpg"}
    assert "Skipped cut.jpg" in ran.stderr and "Skipped empty.png" in ran.stderr
    assert ran.stderr.count("Skipped") == 2 and "Traceback" not in ran.stderr
    assert "13/13" in ran.stderr and "Wrote 11 of 13 photos" in ran.stdout


async def test_the_stages_span_two_devices(example, gpu):
    before = [gpuq.stats(device) for device in (0, 1)]
    await example["enhance"](scene(20, 30), SIZE, AMOUNT)
    first, second = (gpuq.stats(device) for device in (0, 1))
    assert first.jobs > before[0].jobs and second.jobs > before[1].jobs
    assert second.bytes_moved - before[1].bytes_moved == 20 * 30 * 4 + 256 * 4


def test_a_photo_too_large_to_bind_is_first_reduced_on_the_host(example, tmp_path):
    Image.fromarray(scene(101, 200)).save(tmp_path / "large.png")
    assert example["load"](tmp_path / "large.png", SIZE, 20_000)[0].shape == (34, 67, 4)
    assert example["load"](tmp_path / "large.png", 4, 1 << 27)[0].shape == (26, 50, 4)


def test_no_file_is_overwritten(example, gpu, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    for name, height in (("a.png", 8), ("b.png", 8), ("out/a.png", 9)):
        Image.fromarray(scene(height, 8)).save(tmp_path / name)
    before = contents(tmp_path)
    assert example["main"]([str(tmp_path), str(tmp_path / "out")]) == 0
    after = contents(tmp_path)
    assert after.pop("out/b.png") and after == before
    assert "a.png already exists" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([".", "../here"], "another folder"),
        (["absent", "out"], "absent is not a folder"),
        ([".", "out"], "holds no photos"),
        ([".", "out", "--size=0"], "at least 1"),
        ([".", "out", "--sharpen=nan"], "from 0 to 5"),
    ],
)
def test_bad_arguments_are_explained(example, tmp_path, monkeypatch, capsys, arguments, message):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(SystemExit, match="2"):
        example["main"](arguments)
    assert message in capsys.readouterr().err
