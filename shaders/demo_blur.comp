// A three-tap blur that repeats the samples at both ends.
#version 450
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Source { float source[]; };
layout(binding = 1) writeonly buffer Blurred { float blurred[]; };
layout(push_constant) uniform Parameters { uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    blurred[i] = 0.25 * source[max(i, 1) - 1] + 0.5 * source[i] + 0.25 * source[min(i + 1, n - 1)];
}
