#version 450
// Tiles of a and b pass through shared memory, and each thread keeps its part of c in registers.
// A thread's rows, and its vectors of columns, are interleaved with those of the others, so that
// neighbours read neighbouring banks.
#include "product.glsl"

const uint ACROSS = COLUMNS / PART_COLUMNS, DOWN = ROWS / PART_ROWS, THREADS = ACROSS * DOWN;
// In vectors. The padding puts consecutive rows of a in different banks.
const uint A_WIDTH = DEPTH / 4, A_PITCH = A_WIDTH + 1, B_WIDTH = COLUMNS / 4;
// A thread loads single vectors. But of a matrix that lies by columns, it loads squares of four, and
// transposes them.
const uint A_EACH = A_ORDER == BY_COLUMNS ? 4 : 1, B_EACH = B_ORDER == BY_COLUMNS ? 4 : 1;
const uint A_ITEMS = ROWS * A_WIDTH / A_EACH, B_ITEMS = DEPTH * B_WIDTH / B_EACH;
const uint A_LOADS = (A_ITEMS + THREADS - 1) / THREADS, B_LOADS = (B_ITEMS + THREADS - 1) / THREADS;
const uint PART_WIDTH = PART_COLUMNS / 4;

shared T4 a_tile[ROWS * A_PITCH];
shared T4 b_tile[DEPTH * B_WIDTH];

T4 a_next[A_LOADS * A_EACH], b_next[B_LOADS * B_EACH];

#define ACROSS_SQUARE(v, at, e) T4(v[at][e], v[at + 1][e], v[at + 2][e], v[at + 3][e])

void fetch(uint depth) {
    uint top = gl_WorkGroupID.y * ROWS, side = gl_WorkGroupID.x * COLUMNS;
    [[unroll]] for (uint l = 0; l < A_LOADS; l++) {
        uint at = (l * THREADS + gl_LocalInvocationID.x) % A_ITEMS;
        if (A_ORDER != BY_COLUMNS) {
            uint i = top + at / A_WIDTH, j = depth + at % A_WIDTH * 4;
            a_next[l] = load_a(a_index(i, j), left_in_a(i, j));
        } else [[unroll]] for (uint e = 0; e < A_EACH; e++) {
            uint i = top + at / A_WIDTH * 4, j = depth + at % A_WIDTH * 4 + e;
            a_next[l * A_EACH + e] = load_a(a_index(i, j), below_in_a(i, j));
        }
    }
    [[unroll]] for (uint l = 0; l < B_LOADS; l++) {
        uint at = (l * THREADS + gl_LocalInvocationID.x) % B_ITEMS;
        if (B_ORDER != BY_COLUMNS) {
            uint i = depth + at / B_WIDTH, j = side + at % B_WIDTH * 4;
            b_next[l] = load_b(b_index(i, j), left_in_b(i, j));
        } else [[unroll]] for (uint e = 0; e < B_EACH; e++) {
            uint i = depth + at % A_WIDTH * 4, j = side + at / A_WIDTH * 4 + e;
            b_next[l * B_EACH + e] = load_b(b_index(i, j), below_in_b(i, j));
        }
    }
}

void share() {
    [[unroll]] for (uint l = 0; l < A_LOADS; l++) {
        uint at = l * THREADS + gl_LocalInvocationID.x;
        if (A_ITEMS % THREADS != 0 && at >= A_ITEMS) continue;
        [[unroll]] for (uint e = 0; e < A_EACH; e++) {
            a_tile[(at / A_WIDTH * A_EACH + e) * A_PITCH + at % A_WIDTH] =
                A_ORDER == BY_COLUMNS ? ACROSS_SQUARE(a_next, l * 4, e) : a_next[l];
        }
    }
    [[unroll]] for (uint l = 0; l < B_LOADS; l++) {
        uint at = l * THREADS + gl_LocalInvocationID.x;
        if (B_ITEMS % THREADS != 0 && at >= B_ITEMS) continue;
        if (B_ORDER != BY_COLUMNS) b_tile[at] = b_next[l];
        else [[unroll]] for (uint e = 0; e < 4; e++) {
            b_tile[(at % A_WIDTH * 4 + e) * B_WIDTH + at / A_WIDTH] = ACROSS_SQUARE(b_next, l * 4, e);
        }
    }
}

void main() {
    find_operands();
    uint x = gl_LocalInvocationID.x % ACROSS, y = gl_LocalInvocationID.x / ACROSS;
    T4 sums[PART_ROWS * PART_WIDTH];
    [[unroll]] for (uint i = 0; i < PART_ROWS * PART_WIDTH; i++) sums[i] = T4(0);

    fetch(0);
    for (uint depth = 0; depth < k; depth += DEPTH) {
        share();
        barrier();
        fetch(depth + DEPTH);  // arrives while this tile is multiplied
        [[unroll]] for (uint d = 0; d < A_WIDTH; d++) {
            T4 lefts[PART_ROWS];
            [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
                lefts[i] = a_tile[(i * DOWN + y) * A_PITCH + d];
            }
            [[unroll]] for (uint e = 0; e < 4; e++) {
                [[unroll]] for (uint j = 0; j < PART_WIDTH; j++) {
                    T4 right = b_tile[(d * 4 + e) * B_WIDTH + j * ACROSS + x];
                    [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
                        sums[i * PART_WIDTH + j] += lefts[i][e] * right;
                    }
                }
            }
        }
        barrier();
    }

    [[unroll]] for (uint i = 0; i < PART_ROWS; i++) {
        [[unroll]] for (uint j = 0; j < PART_WIDTH; j++) {
            store(gl_WorkGroupID.y * ROWS + i * DOWN + y,
                  gl_WorkGroupID.x * COLUMNS + (j * ACROSS + x) * 4, sums[i * PART_WIDTH + j]);
        }
    }
}
