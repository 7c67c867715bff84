#version 450
layout(local_size_x = 256) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) readonly buffer Y { uint y[]; };
layout(binding = 2) buffer Z { uint z[]; };
layout(push_constant) uniform P { uint a; uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) z[i] += a * x[i] + y[i];
}
