





import numpy as np
import gpuq

smooth = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Old { float old[]; };
layout(binding = 1) buffer New { float new[]; };
layout(push_constant) uniform P { float rate; uint n; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) new[i] = mix(old[i], (old[(i + n - 1) % n] + old[(i + 1) % n]) / 2, rate);
}""")

heat = gpuq.asarray(np.arange(16, dtype="float32"))
with gpuq.record() as graph:
    spare = gpuq.empty_like(heat)
    for _ in range(25):
        gpuq.dispatch(smooth, heat, spare, 0.5, 16, threads=16)
        gpuq.dispatch(smooth, spare, heat, 0.5, 16, threads=16)

for _ in range(10):
    graph.replay()  # ordered like any job, so it needs no await
assert np.allclose(await gpuq.download(heat), 7.5, atol=1e-3)




























frames = iter(np.eye(16, dtype="float32"))
with gpuq.record(before=lambda: gpuq.upload(next(frames), out=heat)) as graph:
    gpuq.dispatch(smooth, heat, spare, 1.0, 16, threads=16)

graph.replay()
assert (await gpuq.download(spare))[[1, -1]].tolist() == [0.5, 0.5]






















@gpuq.recorded
def relax(field, rate, steps):
    spare = gpuq.empty_like(field)
    for _ in range(steps):
        gpuq.dispatch(smooth, field, spare, rate, field.size, threads=field.size)
        gpuq.copy(spare, out=field)


for _ in range(10):
    job = relax(heat, 0.5, steps=50)  # the body runs only the first time
await job
assert np.allclose(await gpuq.download(heat), 1 / 16, atol=1e-3)
