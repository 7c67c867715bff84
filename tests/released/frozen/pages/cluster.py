






import numpy as np
import gpuq

scale = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer W { float w[]; };
layout(binding = 1) buffer X { float x[]; };
void main() { x[gl_GlobalInvocationID.x] *= w[gl_GlobalInvocationID.x]; }""")
weights = await gpuq.upload(np.arange(64, dtype="f4"))  # reaches each worker once


async def score(item):
    x = np.full(64, item, "f4")
    await gpuq.dispatch(scale, weights, x, threads=64)
    return float(x.sum())


async with gpuq.cluster.local(2) as address:  # two workers on this machine
    assert await gpuq.cluster.map(address, score, range(3)) == [0, 2016, 4032]

    async with gpuq.cluster.imap(address, score, range(10**12)) as results:
        async for result in results:
            if result > 10_000:
                break  # cancels the rest
