#version 450
layout(local_size_x = 256) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) x[i] += 1u;
}
