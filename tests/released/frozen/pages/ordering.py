

























import numpy as np
import gpuq

increment = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[gl_GlobalInvocationID.x] += 1u; }""")

x = gpuq.zeros(128, "uint32")
gpuq.dispatch(increment, x[:64], threads=64)
gpuq.dispatch(increment, x[64:], threads=64)  # may overlap with the line above
before = gpuq.download(x)  # follows both
gpuq.dispatch(increment, x, threads=128)  # follows the download
assert (await gpuq.download(x) == 2).all()
assert (await before == 1).all()








































job = gpuq.dispatch(increment, x, threads=128)
if job.cancel():
    try:
        await gpuq.download(x)
    except gpuq.DependencyError as error:
        assert isinstance(error.__cause__, gpuq.JobCancelledError)

gpuq.fill(x, 9)
assert np.all(await gpuq.download(x) == 9)
