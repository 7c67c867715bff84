



















import numpy as np
import gpuq

blend = gpuq.Kernel("""#version 450
layout(set = 0, binding = 0) buffer Layer { float x[]; } layers[2];
layout(set = 0, binding = 4) uniform Mix { vec2 weights; float bias; } mixing;
layout(set = 2, binding = 0) buffer Y { float y[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    y[i] = dot(mixing.weights, vec2(layers[0].x[i], layers[1].x[i])) + mixing.bias;
}""")

a, b, y = np.ones(4, "float32"), gpuq.asarray([1, 2, 3, 4], "float32"), gpuq.empty(4)
gpuq.dispatch(blend, [a, b], {"weights": (10, 1), "bias": 100}, y, threads=4)
assert (await gpuq.download(y)).tolist() == [111, 112, 113, 114]

























halve = gpuq.Kernel("""#version 450
layout(binding = 0) uniform sampler2D source;
layout(binding = 1, rgba8) uniform writeonly image2D target;
void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    imageStore(target, at, textureLod(source, (at + 0.5) / imageSize(target), 0));
}""")

photo = np.zeros((4, 6, 4), "uint8")
photo[:, ::2] = 200
large, small = gpuq.Image(photo.shape, "uint8"), gpuq.Image((2, 3, 4), "uint8")
gpuq.upload(photo, out=large)
gpuq.dispatch(halve, large.sampled("linear"), small, threads=(3, 2))  # x is the width
assert np.allclose(await gpuq.download(small), 100, atol=1)















count = gpuq.Kernel("""#version 450
layout(binding = 0) buffer N { uint n; };
void main() { atomicAdd(n, 1); }""")

n = gpuq.zeros(1, "uint32")
gpuq.dispatch(count, n, groups=gpuq.asarray([2, 3, 4], "uint32"))
assert (await gpuq.download(n))[0] == 24














gather = gpuq.Kernel("""#version 450
#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(binding = 0) buffer Table { Floats rows[]; };
layout(push_constant) uniform P { Floats firsts; };
void main() { firsts.at[gl_GlobalInvocationID.x] = rows[gl_GlobalInvocationID.x].at[0]; }""")

table, firsts = np.array([y.address, b[2:].address], "uint64"), gpuq.empty(2)
gpuq.dispatch(gather, table, firsts, threads=2, reads=[y, b])
assert (await gpuq.download(firsts)).tolist() == [111, 3]
