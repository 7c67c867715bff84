// Multiplies in place, and clips at 1.
#version 450
layout(local_size_x = 128) in;
layout(binding = 0) buffer Samples { float samples[]; };
layout(push_constant) uniform Parameters { float gain; uint n; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) samples[i] = min(gain * samples[i], 1.0);
}
