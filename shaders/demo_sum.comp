// Each workgroup sums its own block of samples, by halves in shared memory.
#version 450
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer Samples { float samples[]; };
layout(binding = 1) writeonly buffer Sums { float sums[]; };

shared float totals[gl_WorkGroupSize.x];

void main() {
    uint lane = gl_LocalInvocationID.x;
    totals[lane] = samples[gl_GlobalInvocationID.x];
    for (uint width = gl_WorkGroupSize.x / 2; width > 0; width /= 2) {
        barrier();
        if (lane < width) totals[lane] += totals[lane + width];
    }
    if (lane == 0) sums[gl_WorkGroupID.x] = totals[0];
}
