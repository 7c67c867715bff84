








import asyncio
import numpy as np
import gpuq

scale = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
layout(push_constant) uniform P { float by; uint n; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < n) x[i] *= by; }""")









x = np.ones(100, "float32")
await gpuq.dispatch(scale, x, 2.0, 100, threads=100)
await gpuq.dispatch(scale, x=x, by=3.0, n=100, groups=2)
assert (x == 6).all()


























arrays = [np.ones(10, "float32") for _ in range(8)]
await asyncio.gather(*(gpuq.dispatch(scale, a, 5.0, 10, threads=10) for a in arrays))

gpuq.dispatch(scale, arrays[0], 2.0, 10, threads=10).result()  # in code with no loop
assert arrays[0][0] == 10




















table = await gpuq.upload(np.ones((4, 64), "float32"))
gpuq.fill(table[0], 7)
gpuq.dispatch(scale, table[1:3], 2.0, 128, threads=128)
gpuq.copy(table[0], out=table[3])
assert (await gpuq.download(table))[:, 0].tolist() == [7, 2, 2, 7]
