#version 450
// Takes as long as it is told to, like spin.comp, but gives only its first 64 threads' results.
layout(local_size_x = 256) in;
layout(binding = 0) writeonly buffer X { uint x[]; };
layout(push_constant) uniform P { uint factor; uint rounds; };

void main() {
    uint i = gl_GlobalInvocationID.x, value = i;
    for (uint r = 0u; r < rounds; r++) value = value * factor + uint(INCREMENT);
    if (i < 64u) x[i] = value;
    else if (value == factor) x[64] = value;  // so that no thread's work can be left out
}
