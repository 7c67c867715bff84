"""Runs a small neural network as one recorded job, and checks it against numpy.

    python examples/network.py [--layers 12] [--width 256] [--batch 32] [--batches 200]

Each layer is a built-in matmul and a kernel of our own, which is tuned for this device first.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable

import numpy as np
from numpy.typing import NDArray

import gpuq

Array = NDArray[np.float32]

# The workgroup size is a poor one, for `tune` to improve on.
ACTIVATE = gpuq.Kernel(
    """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Sums { float sums[]; };
layout(binding = 1) buffer Bias { float bias[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < sums.length()) sums[i] = max(sums[i] + bias[i % bias.length()], 0.0);
}""",
    name="activate",
)


def reference(layers: list[tuple[Array, Array]], x: Array) -> Array:
    for weights, bias in layers:
        x = np.maximum(x @ weights + bias, 0)
    return x


def forward(
    activate: gpuq.Kernel, layers: list[tuple[gpuq.Buffer, gpuq.Buffer]], x: gpuq.Buffer
) -> gpuq.Buffer:
    for weights, bias in layers:
        x = gpuq.ops.matmul(x, weights)
        gpuq.dispatch(activate, x, bias, threads=x.size)
    return x


async def measure(
    label: str, infer: Callable[[Array], Awaitable[Array]], batches: Array, wanted: list[Array]
) -> None:
    await infer(batches[0])  # builds the pipelines
    began = time.perf_counter()
    results = [await infer(batch) for batch in batches]
    seconds = time.perf_counter() - began
    np.testing.assert_allclose(results, wanted, rtol=1e-3, atol=1e-3)
    print(f"{label}: {seconds / len(batches) * 1e6:,.0f} µs a batch, and equal to numpy's")


async def main(depth: int, width: int, batch: int, count: int) -> None:
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    model = [(normal(width, width) * (2 / width) ** 0.5, normal(width) / 10) for _ in range(depth)]
    batches = normal(count, batch, width)
    wanted = [reference(model, each) for each in batches]

    layers = [(await gpuq.upload(weights), await gpuq.upload(bias)) for weights, bias in model]
    x = await gpuq.upload(batches[0])
    activate = await gpuq.tune(ACTIVATE, [x, layers[0][1]], threads=x.size)
    print(f"{gpuq.current_device().name}: workgroups of {activate.local_size[0]} are fastest")

    async def call_by_call(inputs: Array) -> Array:
        gpuq.upload(inputs, out=x)
        return await gpuq.download(forward(activate, layers, x))

    with gpuq.record() as graph:
        y = forward(activate, layers, x)

    async def replayed(inputs: Array) -> Array:
        gpuq.upload(inputs, out=x)
        graph.replay()
        return await gpuq.download(y)

    await measure("Call by call", call_by_call, batches, wanted)
    await measure("Replayed", replayed, batches, wanted)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for option, default in {"layers": 12, "width": 256, "batch": 32, "batches": 200}.items():
        parser.add_argument(f"--{option}", type=positive, default=default)
    options = parser.parse_args()
    asyncio.run(main(options.layers, options.width, options.batch, options.batches))
