#version 450
// Takes as long as it is told to, and has a result that the host can work out in a moment.
// `factor` is no literal, or the compiler would fold several rounds into one.
layout(local_size_x = 256) in;
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint factor; uint rounds; };

void main() {
    uint value = x[gl_GlobalInvocationID.x];
    for (uint r = 0u; r < rounds; r++) value = value * factor + uint(INCREMENT);
    x[gl_GlobalInvocationID.x] = value;
}
