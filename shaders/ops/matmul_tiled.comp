#version 450
// Tiles of a and b pass through shared memory, and each thread keeps its part of c in registers.
// A thread's rows, and its vectors of columns, are interleaved with those of the others, so that
// neighbours read neighbouring banks.
#include "product.glsl"

const uint ACROSS = COLUMNS / PART_COLUMNS, DOWN = ROWS / PART_ROWS, THREADS = ACROSS * DOWN;
// In vectors. The padding puts consecutive rows of a in different banks.
const uint A_WIDTH = DEPTH / 4, A_PITCH = A_WIDTH + 1, B_WIDTH = COLUMNS / 4;
const uint A_LOADS = (ROWS * A_WIDTH + THREADS - 1) / THREADS;
const uint B_LOADS = (DEPTH * B_WIDTH + THREADS - 1) / THREADS;
const uint PART_WIDTH = PART_COLUMNS / 4;

shared T4 a_tile[ROWS * A_PITCH];
shared T4 b_tile[DEPTH * B_WIDTH];

T4 a_next[A_LOADS], b_next[B_LOADS];

void fetch(uint depth) {
    [[unroll]] for (uint l = 0; l < A_LOADS; l++) {
        uint at = (l * THREADS + gl_LocalInvocationID.x) % (ROWS * A_WIDTH);
        uint i = gl_WorkGroupID.y * ROWS + at / A_WIDTH, j = depth + at % A_WIDTH * 4;
        a_next[l] = load_a(a_index(i, j), left_in_a(i, j));
    }
    [[unroll]] for (uint l = 0; l < B_LOADS; l++) {
        uint at = (l * THREADS + gl_LocalInvocationID.x) % (DEPTH * B_WIDTH);
        uint i = depth + at / B_WIDTH, j = gl_WorkGroupID.x * COLUMNS + at % B_WIDTH * 4;
        b_next[l] = load_b(b_index(i, j), left_in_b(i, j));
    }
}

void share() {
    [[unroll]] for (uint l = 0; l < A_LOADS; l++) {
        uint at = l * THREADS + gl_LocalInvocationID.x;
        if (ROWS * A_WIDTH % THREADS == 0 || at < ROWS * A_WIDTH) {
            a_tile[at / A_WIDTH * A_PITCH + at % A_WIDTH] = a_next[l];
        }
    }
    [[unroll]] for (uint l = 0; l < B_LOADS; l++) {
        uint at = l * THREADS + gl_LocalInvocationID.x;
        if (DEPTH * B_WIDTH % THREADS == 0 || at < DEPTH * B_WIDTH) b_tile[at] = b_next[l];
    }
}

void main() {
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
