"""Shrink, level and sharpen a folder of photos, on two devices.

    python examples/photos.py ~/Pictures/trip ~/Pictures/trip-small --size 1600

The first device shrinks each photo and counts its tones. The second stretches its contrast and
sharpens it. Nothing below moves data between the two or orders the stages: the scheduler does both,
and overlaps one photo's stages with another's. With one GPU, they are two logical devices on it.

Subfolders are mirrored. A JPEG stays a JPEG, and any other format becomes a PNG. No file is ever
overwritten, and one that cannot be read is reported and skipped. Needs Pillow.
"""

import argparse
import asyncio
import io
import math
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

import gpuq

JPEG = {".jpg", ".jpeg"}
PHOTOS = JPEG | {".avif", ".bmp", ".gif", ".heic", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# One thread averages at most this many pixels each way, which keeps every dispatch short.
MOST_SHRINK = 16

# A pixel is one uint, with a byte each of red, green, blue and alpha.
PER_PIXEL = """#version 450
layout(local_size_x = 16, local_size_y = 16) in;
#define AT ivec2(gl_GlobalInvocationID.xy)
#define INDEX(at, size) ((at).y * (size).x + (at).x)
bool outside(ivec2 size) { return any(greaterThanEqual(AT, size)); }
// Weighted by alpha, so that the colour of what is transparent never shows.
vec4 weighted(uint pixel) { vec4 p = unpackUnorm4x8(pixel); return vec4(p.rgb * p.a, p.a); }
vec3 colour(vec4 sum) { return sum.a > 0.0 ? sum.rgb / sum.a : vec3(0); }
"""

SHRINK = """
layout(binding = 0) buffer Source { uint source[]; };
layout(binding = 1) buffer Target { uint target[]; };
layout(push_constant) uniform P { ivec2 from; ivec2 size; };
void main() {
    if (outside(size)) return;
    vec2 scale = vec2(from) / vec2(size), lo = vec2(AT) * scale, hi = lo + scale;
    ivec2 end = min(ivec2(ceil(hi)), from);
    vec4 sum = vec4(0);
    float area = 0.0;
    for (int y = int(lo.y); y < end.y; y++) {
        for (int x = int(lo.x); x < end.x; x++) {
            vec2 covered = min(hi, vec2(x + 1, y + 1)) - max(lo, vec2(x, y));
            sum += covered.x * covered.y * weighted(source[INDEX(ivec2(x, y), from)]);
            area += covered.x * covered.y;
        }
    }
    target[INDEX(AT, size)] = packUnorm4x8(vec4(colour(sum), sum.a / area));
}"""

COUNT = """
layout(binding = 0) buffer Source { uint source[]; };
layout(binding = 1) buffer Counts { uint counts[]; };
layout(push_constant) uniform P { ivec2 size; };
void main() {
    if (outside(size)) return;
    uvec4 p = uvec4(source[INDEX(AT, size)]) >> uvec4(0, 8, 16, 24) & 255u;
    if (p.a > 0u) atomicAdd(counts[(54u * p.r + 183u * p.g + 19u * p.b) >> 8], 1u);
}"""

# Black and white each take 0.5% of the pixels, unless that would more than double the contrast.
LEVEL = """#version 450
layout(local_size_x = 1) in;
layout(binding = 0) buffer Counts { uint counts[]; };
layout(binding = 1) buffer Levels { float levels[]; };
void main() {
    uint total = 0u, black = 0u, white = 255u;
    for (int i = 0; i < 256; i++) total += counts[i];
    for (uint n = counts[0]; n <= total / 200u && black < 63u;) n += counts[++black];
    for (uint n = counts[255]; n <= total / 200u && white > 192u;) n += counts[--white];
    levels[0] = float(black) / 255.0;
    levels[1] = float(white) / 255.0;
}"""

FINISH = """
layout(binding = 0) buffer Source { uint source[]; };
layout(binding = 1) buffer Levels { float levels[]; };
layout(binding = 2) buffer Target { uint target[]; };
layout(push_constant) uniform P { ivec2 size; float amount; };
void main() {
    if (outside(size)) return;
    vec4 blur = vec4(0), own = unpackUnorm4x8(source[INDEX(AT, size)]);
    for (int y = -1; y <= 1; y++) {
        for (int x = -1; x <= 1; x++) {
            ivec2 near = clamp(AT + ivec2(x, y), ivec2(0), size - 1);
            blur += float((2 - abs(x)) * (2 - abs(y))) * weighted(source[INDEX(near, size)]);
        }
    }
    vec3 sharp = own.rgb + amount * (own.rgb - colour(blur));
    vec3 stretched = (sharp - levels[0]) / (levels[1] - levels[0]);
    target[INDEX(AT, size)] = packUnorm4x8(vec4(stretched, own.a));
}"""

shrink = gpuq.Kernel(PER_PIXEL + SHRINK, name="shrink")
count = gpuq.Kernel(PER_PIXEL + COUNT, name="count")
level = gpuq.Kernel(LEVEL, name="level")
finish = gpuq.Kernel(PER_PIXEL + FINISH, name="finish")


async def enhance(pixels, longest, amount):
    """Takes and gives RGBA bytes of shape (height, width, 4)."""
    given = pixels.shape[1], pixels.shape[0]
    size = tuple(max(1, round(side * min(1, longest / max(given)))) for side in given)
    shape = (size[1], size[0], 4)
    with gpuq.use(0):
        small, counts = gpuq.empty(shape, "uint8"), gpuq.zeros(256, "uint32")
        gpuq.dispatch(shrink, await gpuq.upload(pixels), small, given, size, threads=size)
        gpuq.dispatch(count, small, counts, size, threads=size)
    with gpuq.use(1):
        levels, result = gpuq.empty(2, "float32"), gpuq.empty(shape, "uint8")
        gpuq.dispatch(level, counts, levels, threads=1)
        gpuq.dispatch(finish, small, levels, result, size, amount, threads=size)
        return await gpuq.download(result)


def load(path, longest, most_bytes):
    """The photo upright as RGBA bytes, with the mode and colour profile to save it in."""
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
    profile = None if image.mode in ("CMYK", "LAB") else image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 8 bits, not scale them
        values = np.nan_to_num(np.asarray(image, "float32")).clip(0)
        white = max(values.max(), 1 if image.mode == "F" else 65535)
        image = Image.fromarray((values / white * 255).round().astype("uint8"))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode += "A" * image.has_transparency_data
    image = image.convert("RGBA")
    factor = math.ceil(max(image.size) / longest / MOST_SHRINK)
    while 4 * math.ceil(image.width / factor) * math.ceil(image.height / factor) > most_bytes:
        factor += 1
    return np.asarray(image.reduce(factor)), mode, profile


def save(pixels, mode, profile, path):
    encoded, image = io.BytesIO(), Image.fromarray(pixels)
    if path.suffix.lower() in JPEG:
        image.convert(mode.removesuffix("A")).save(encoded, "JPEG", quality=92, icc_profile=profile)
    else:
        image.convert(mode).save(encoded, "PNG", icc_profile=profile)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("xb") as file:
        file.write(encoded.getbuffer())


def find_photos(source, target):
    """Paths relative to `source`, leaving out hidden files and whatever is under `target`."""
    for folder, folders, names in os.walk(source, onerror=lambda e: report(e.filename, e.strerror)):
        folders[:] = sorted(f for f in folders if f[0] != "." and Path(folder, f) != target)
        for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            if path.suffix.lower() in PHOTOS and path.is_file():
                yield path.relative_to(source)


def report(name, why):
    tqdm.write(f"Skipped {name}: {why}", file=sys.stderr)


async def process(names, source, target, longest, amount):
    """Returns how many photos were written."""
    infos = [device.info for device in gpuq.devices() * 2][:2]
    most_bytes = min(info.limits.max_storage_range for info in infos)

    async def one(name):
        keeps_format = name.suffix.lower() in {*JPEG, ".png"}
        path = target / (name if keeps_format else f"{name}.png")
        try:
            if await asyncio.to_thread(path.exists):
                raise FileExistsError(f"{path} already exists")
            pixels, *style = await asyncio.to_thread(load, source / name, longest, most_bytes)
        except Exception as error:  # decoders raise nearly anything for a broken file
            report(name, error)
            return False
        await asyncio.to_thread(save, await enhance(pixels, longest, amount), *style, path)
        return True

    async with gpuq.Scheduler(infos):
        return sum(await gpuq.map(one, names, progress=True))


def main(argv=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("source", type=Path, help="the folder of photos")
    parser.add_argument("target", type=Path, help="the folder for the results")
    parser.add_argument("--size", type=int, default=2048, help="longest side (default 2048 pixels)")
    parser.add_argument("--sharpen", type=float, default=0.6, help="from 0 to 5 (default 0.6)")
    options = parser.parse_args(argv)
    source, target = options.source.resolve(), options.target.resolve()
    if options.size < 1:
        parser.error(f"--size must be at least 1, not {options.size}")
    if not 0 <= options.sharpen <= 5:
        parser.error(f"--sharpen must be from 0 to 5, not {options.sharpen}")
    if not source.is_dir():
        parser.error(f"{options.source} is not a folder")
    if source == target:
        parser.error("the target must be another folder than the source")
    names = list(find_photos(source, target))
    if not names:
        parser.error(f"{options.source} holds no photos ({', '.join(sorted(PHOTOS))})")
    try:
        written = asyncio.run(process(names, source, target, options.size, options.sharpen))
    except (gpuq.GpuqError, OSError) as error:
        print(f"error: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        return 1
    print(f"Wrote {written} of {len(names)} photos to {options.target}.")
    return 0 if written else 1


if __name__ == "__main__":
    sys.exit(main())
