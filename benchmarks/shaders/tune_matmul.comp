#version 450
// Bound by shared memory. A constant sets the workgroup, and a define how many tiles it loads
// between barriers. `side` must be a multiple of TILE * SLABS.
layout(local_size_x_id = 0, local_size_y_id = 0) in;
layout(constant_id = 0) const uint TILE = 2;
layout(binding = 0) buffer A { float a[]; };
layout(binding = 1) buffer B { float b[]; };
layout(binding = 2) buffer C { float c[]; };
layout(push_constant) uniform P { uint side; };

const uint DEPTH = TILE * SLABS;
shared float rows[TILE][DEPTH];
shared float columns[DEPTH][TILE];

void main() {
    uvec2 at = gl_GlobalInvocationID.xy, own = gl_LocalInvocationID.xy;
    float sum = 0;
    for (uint start = 0; start < side; start += DEPTH) {
        for (uint k = 0; k < DEPTH; k += TILE) {
            rows[own.y][k + own.x] = a[at.y * side + start + k + own.x];
            columns[k + own.y][own.x] = b[(start + k + own.y) * side + at.x];
        }
        barrier();
        for (uint k = 0; k < DEPTH; k++) sum += rows[own.y][k] * columns[k][own.x];
        barrier();
    }
    c[at.y * side + at.x] = sum;
}
