










import asyncio
import numpy as np
import gpuq

double = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < x.length()) x[i] *= 2.0; }""")

scheduler = gpuq.configure()
for device in gpuq.devices():
    await double.prepare(device)
























async def handle(values):
    async with gpuq.scope("request", priority="high"):
        x = await gpuq.upload(values)
        job = gpuq.dispatch(double, x, threads=x.size, name="double")
        assert job.name == "request/double"
        return await gpuq.download(x)


assert (await handle(np.ones(8, "float32")) == 2).all()




























async with asyncio.timeout(30):
    await handle(np.ones(8, "float32"))














x, stream = gpuq.zeros(64), gpuq.current_stream()
for _ in range(200):
    await stream.ready()
    gpuq.dispatch(double, x, threads=64)
await stream.synchronize()











@gpuq.batched(max_size=32)
async def twice(numbers):
    x = np.array(numbers, "float32")
    await gpuq.dispatch(double, x, threads=x.size)
    return x.tolist()


assert await asyncio.gather(twice(1), twice(2), twice(3)) == [2, 4, 6]
