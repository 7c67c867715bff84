















import asyncio
import numpy as np
import gpuq

axpy = gpuq.Kernel("""#version 450
layout(local_size_x = 256) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
layout(push_constant) uniform P { float a; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < y.length()) y[i] += a * x[i];
}""")


async def main():
    x, y = np.full(4096, 3, "float32"), np.ones(4096, "float32")
    await gpuq.dispatch(axpy, x, y, a=2.0, threads=y.size)  # on numpy arrays, in place
    assert (y == 7).all()

    step, total = await gpuq.upload(x), gpuq.zeros(4096)  # on buffers, which stay on the GPU
    for _ in range(50):
        gpuq.dispatch(axpy, step, total, a=1.0, threads=total.size)  # ordered with no await
    print(await gpuq.download(total))  # [150. 150. 150. ...]


asyncio.run(main())
