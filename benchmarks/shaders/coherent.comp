#version 450
// Its writes need only an execution barrier, since it makes them available and visible itself.
layout(local_size_x = 256) in;
layout(binding = 0) coherent buffer X { uint x[]; };
layout(push_constant) uniform P { uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) x[i] += 1u;
}
