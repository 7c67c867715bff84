#version 450
// Its dispatches give the same result in any order, so they need no barrier at all.
layout(local_size_x = 256) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) atomicAdd(x[i], 1u);
}
