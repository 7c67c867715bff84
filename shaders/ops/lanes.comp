#version 450
// Moves between rows[g * LANES + lane][column] and groups[g][column][lane].
// Each word of the target is gathered by one thread, so small elements need no atomics.
#include "numbers.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const bool INTERLEAVE = true;
layout(constant_id = 2) const uint LANES = 4;
layout(constant_id = 3) const uint SIZE = 4;   // of an element: 1, 2 or a multiple of 4
layout(constant_id = 4) const uint STEPS = 4;  // words for each thread

layout(binding = 0) readonly buffer Source { uint source[]; };
layout(binding = 1) writeonly buffer Target { uint target[]; };
layout(push_constant) uniform Push { uint rows; uint columns; uint words; };

const uint PER_WORD = SIZE < 4 ? 4 / SIZE : 1;
const uint PART = 4 / PER_WORD;  // the bytes that move as one

uint gather(uint word) {
    uint bits = 0;
    [[unroll]] for (uint i = 0; i < PER_WORD; i++) {
        uint byte = word * 4 + i * PART, element = byte / SIZE, row, origin;
        if (INTERLEAVE) {
            row = element / LANES / columns * LANES + element % LANES;
            origin = row * columns + element / LANES % columns;
        } else {
            row = element / columns;
            origin = (row / LANES * columns + element % columns) * LANES + row % LANES;
        }
        byte = origin * SIZE + byte % SIZE;
        if (row < rows) {
            bits |= unpack(source[byte / 4], byte % 4 / PART, UNSIGNED, PART) << (i * PART * 8);
        }
    }
    return bits;
}

void main() {
    uint first = gl_WorkGroupID.x * STEPS * gl_WorkGroupSize.x + gl_LocalInvocationID.x;
    uint gathered[STEPS];
    [[unroll]] for (uint i = 0; i < STEPS; i++) {
        gathered[i] = gather(first + i * gl_WorkGroupSize.x);
    }
    [[unroll]] for (uint i = 0; i < STEPS; i++) {
        uint word = first + i * gl_WorkGroupSize.x;
        if (word < words) target[word] = gathered[i];
    }
}
