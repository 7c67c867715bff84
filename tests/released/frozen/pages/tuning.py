






import numpy as np, gpuq

powers = gpuq.Kernel("""#version 450
layout(local_size_x = 1) in;
layout(constant_id = 0) const bool BY_SQUARING = false;
layout(binding = 0) buffer X { float x[]; };
layout(push_constant) uniform P { uint n; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    float v = x[i], square = v * v;
    x[i] = BY_SQUARING ? square * square : square * v * v;
}""")

data = np.random.default_rng(0).random(20_000, "float32")
x = gpuq.asarray(data)
fast = await gpuq.tune(
    powers, [x, x.size], threads=x.size, constants={"BY_SQUARING": [False, True]}
)

gpuq.dispatch(fast, x, x.size, threads=x.size)  # tune left x as it was
assert np.allclose(await gpuq.download(x), data**4)
