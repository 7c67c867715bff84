#version 450
// For few rows or few columns, where each element is used too seldom for tiles to pay. Threads read
// straight from memory and share out the inner axis, then add their sums up in a tree.
#include "product.glsl"

layout(constant_id = 12) const bool COLUMN = false;  // b is one contiguous column, read as a row

const uint ACROSS = COLUMNS / 4, ALONG = DEPTH / 4;  // threads. ALONG is a power of two

shared T4 totals[gl_WorkGroupSize.x];

void main() {
    find_operands();
    uint thread = gl_LocalInvocationID.x, along = thread / ACROSS % ALONG;
    uint row = gl_WorkGroupID.y * ROWS + thread / (ACROSS * ALONG) * PART_ROWS;
    uint column = gl_WorkGroupID.x * COLUMNS + thread % ACROSS * 4;
    T4 sums[PART_ROWS];
    [[unroll]] for (uint i = 0; i < PART_ROWS; i++) sums[i] = T4(0);

    for (uint depth = along * 4; depth < k; depth += DEPTH) {
        T4 rights[4];
        if (COLUMN) rights[0] = load_b(b_index(0, depth), int(k - depth));
        else [[unroll]] for (uint e = 0; e < 4; e++) {
            rights[e] = load_b(b_index(depth + e, column), left_in_b(depth + e, column));
        }
        [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
            T4 left = load_a(a_index(row + i, depth), left_in_a(row + i, depth));
            if (COLUMN) sums[i] += left * rights[0];
            else [[unroll]] for (uint e = 0; e < 4; e++) sums[i] += left[e] * rights[e];
        }
    }

    [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
        T4 sum = sums[i];
        if (COLUMN) sum.x = (sum.x + sum.y) + (sum.z + sum.w);
        [[unroll]] for (uint span = ALONG / 2; span > 0; span /= 2) {
            if (along >= span && along < 2 * span) totals[thread] = sum;
            barrier();
            if (along < span) sum += totals[thread + span * ACROSS];
        }
        if (along == 0) store(row + i, column, sum);
        if (i + 1 < PART_ROWS) barrier();
    }
}
