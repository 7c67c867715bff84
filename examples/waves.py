"""Ripples on a pond, simulated across all the devices, and saved as a picture.

    python examples/waves.py waves.png
    GPUQ_DEVICES=0,0 python examples/waves.py waves.png   # one GPU as two

The pond is one buffer, and each device is given a band of its rows. gpuq keeps only that band
there, and moves the rows at its borders at every step.
"""

import argparse
import sys
from itertools import pairwise
from time import perf_counter

import numpy as np
from PIL import Image

import gpuq

SPEED = 0.4  # squared, in cells for each step. The scheme is stable up to 0.5
STEPS_IN_A_GRAPH = 50
DROPS = [(0.3, 0.35), (0.62, 0.7), (0.75, 0.22)]

# `now` has a row more at each end than `then`, which holds the last step and gets the next.
advance = gpuq.Kernel(
    """#version 450
    layout(local_size_x = 64, local_size_y = 4) in;
    layout(binding = 0) readonly buffer Now { float now[]; };
    layout(binding = 1) buffer Then { float then[]; };
    layout(push_constant) uniform P { uint width; uint rows; float speed; };
    void main() {
        uint x = gl_GlobalInvocationID.x, y = gl_GlobalInvocationID.y;
        if (x == 0u || x >= width - 1u || y >= rows) return;
        uint i = y * width + x, c = i + width;
        float around = now[c - width] + now[c + width] + now[c - 1u] + now[c + 1u];
        then[i] = 2.0 * now[c] - then[i] + speed * (around - 4.0 * now[c]);
    }""",
    name="advance",
)


def bands(size: int) -> list[tuple[gpuq.Device, int, int]]:
    """Each device's rows. The first and the last row are the shore, which stays still."""
    devices = gpuq.devices()
    cuts = [1 + (size - 2) * n // len(devices) for n in range(len(devices) + 1)]
    return [(device, lo, hi) for device, (lo, hi) in zip(devices, pairwise(cuts), strict=True)]


@gpuq.recorded
def simulate(now: gpuq.Buffer, then: gpuq.Buffer, steps: int) -> None:
    size = now.shape[0]
    for _ in range(steps):
        for device, lo, hi in bands(size):
            views, rows = (now[lo - 1 : hi + 1], then[lo:hi]), hi - lo
            gpuq.dispatch(advance, *views, size, rows, SPEED, threads=(size, rows), device=device)
        now, then = then, now


def simulate_by_numpy(start: np.ndarray, steps: int) -> np.ndarray:
    now, then = start.copy(), start.copy()
    for _ in range(steps):
        centre = now[1:-1, 1:-1]
        around = now[:-2, 1:-1] + now[2:, 1:-1] + now[1:-1, :-2] + now[1:-1, 2:]
        then[1:-1, 1:-1] = 2 * centre - then[1:-1, 1:-1] + SPEED * (around - 4 * centre)
        now, then = then, now
    return now


def drops(size: int) -> np.ndarray:
    y, x = np.ogrid[:size, :size]
    distances = [np.hypot(y / size - row, x / size - column) for row, column in DROPS]
    heights = sum(np.cos(250 * each) * np.exp(-((25 * each) ** 2)) for each in distances)
    return np.pad(np.asarray(heights, "float32")[1:-1, 1:-1], 1)


def spread_out(array: np.ndarray) -> gpuq.Buffer:
    """A buffer that no device has ever held whole."""
    buffer = gpuq.empty_like(array)
    for device, lo, hi in bands(len(array)):
        gpuq.upload(array[lo - 1 : hi + 1], out=buffer[lo - 1 : hi + 1], device=device)
    return buffer


def picture(heights: np.ndarray) -> Image.Image:
    light = np.tanh(heights / (3 * heights.std()))[..., None]
    water, sky = np.array([18, 74, 128]), np.array([190, 170, 125])
    return Image.fromarray((water + light * np.where(light > 0, sky, water)).astype("uint8"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("picture", help="the file to write, such as waves.png")
    parser.add_argument("--size", type=int, default=1024, help="cells each way, a multiple of 64")
    parser.add_argument("--steps", type=int, default=500, help="a multiple of 2")
    options = parser.parse_args()
    size, steps = options.size, options.steps
    # Rows that are aligned can be bound as they are, and an even number of steps ends in `now`.
    if size < 64 or size % 64 or steps < 2 or steps % 2:
        parser.error("--size must be a positive multiple of 64, and --steps one of 2")

    start = drops(size)
    now, then = spread_out(start), spread_out(start)
    began = perf_counter()
    for done in range(0, steps, STEPS_IN_A_GRAPH):
        simulate(now, then, min(STEPS_IN_A_GRAPH, steps - done))
    heights = gpuq.download(now).result()
    print(f"{steps} steps of {size} x {size} cells in {perf_counter() - began:.2f} s")
    for device in gpuq.devices():
        stats = gpuq.stats(device)
        held, moved = stats.memory_used / (2 * now.nbytes), stats.bytes_moved / steps
        print(f"{device}: holds {held:.0%} of the data, and takes in {moved:.0f} bytes a step")

    error = float(abs(heights - simulate_by_numpy(start, steps)).max())
    print(f"The largest difference from numpy is {error:.1e}.")
    if not error < 1e-3:
        return 1
    try:
        picture(heights).save(options.picture)
    except (OSError, ValueError) as failure:
        parser.error(f"cannot save {options.picture}: {failure}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
