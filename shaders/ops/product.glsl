// What the matmul kernels share: c = a @ b, for matrices with any strides, and one product for
// each z.
// T is the type that they compute in, and T4 its vector. The default is float.
#ifdef INT64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#include "numbers.glsl"

#ifndef T
#define T float
#define T4 vec4
#define WITH_HALVES
#endif

layout(local_size_x_id = 0) in;
// A workgroup makes ROWS by COLUMNS of c, and takes DEPTH of the inner axis at a time. Each of its
// threads, or subgroups, makes a part of that.
layout(constant_id = 1) const uint ROWS = 16;
layout(constant_id = 2) const uint COLUMNS = 16;
layout(constant_id = 3) const uint DEPTH = 16;
layout(constant_id = 4) const uint PART_ROWS = 16;
layout(constant_id = 5) const uint PART_COLUMNS = 16;
// Whether a matrix's rows (or if BY_COLUMNS, its columns) are whole, aligned vectors.
layout(constant_id = 6) const bool A_VECTORS = false;
layout(constant_id = 7) const bool B_VECTORS = false;
layout(constant_id = 8) const bool C_VECTORS = false;
layout(constant_id = 9) const bool HALVES = false;     // a and b hold 16-bit floats
layout(constant_id = 10) const bool C_HALVES = false;  // c holds float16. Needs C_VECTORS, and not ADDS
layout(constant_id = 11) const bool ADDS = false;      // c += a @ b
layout(constant_id = 15) const bool BRAIN = false;     // those HALVES are bfloat16
// Which elements of a matrix are adjacent: those of a row, those of a column, or neither.
const uint BY_ROWS = 0, BY_COLUMNS = 1, SCATTERED = 2;
layout(constant_id = 16) const uint A_ORDER = BY_ROWS;
layout(constant_id = 17) const uint B_ORDER = BY_ROWS;

layout(binding = 0) readonly buffer A { T items[]; } a;
layout(binding = 0) readonly buffer A4 { T4 items[]; } a_vectors;
layout(binding = 1) readonly buffer B { T items[]; } b;
layout(binding = 1) readonly buffer B4 { T4 items[]; } b_vectors;
layout(binding = 2) buffer C { T items[]; } c;
layout(binding = 2) buffer C4 { T4 items[]; } c_vectors;

// In elements. A stack has two axes, the second of which is `layers` long. Negative strides wrap.
layout(push_constant) uniform Push {
    uint layers, m, n, k;
    uint a_start, a_outer, a_layer, a_row, a_column;
    uint b_start, b_outer, b_layer, b_row, b_column;
    uint c_start, c_outer, c_layer, c_row, c_column;
};

#define ORIGIN(x) \
    (x##_start + gl_WorkGroupID.z / layers * x##_outer + gl_WorkGroupID.z % layers * x##_layer)

uint a_origin, b_origin;

void find_operands() {
    a_origin = ORIGIN(a);
    b_origin = ORIGIN(b);
}

uint a_index(uint i, uint j) { return a_origin + i * a_row + (A_ORDER == BY_ROWS ? j : j * a_column); }
uint b_index(uint i, uint j) { return b_origin + i * b_row + (B_ORDER == BY_ROWS ? j : j * b_column); }

#ifdef WITH_HALVES
layout(binding = 0) readonly buffer AHalves { uint items[]; } a_halves;
layout(binding = 0) readonly buffer AHalves4 { uvec2 items[]; } a_halves4;
layout(binding = 1) readonly buffer BHalves { uint items[]; } b_halves;
layout(binding = 1) readonly buffer BHalves4 { uvec2 items[]; } b_halves4;
layout(binding = 2) buffer CHalves4 { uvec2 items[]; } c_halves4;

#define HALF(x, at) (x##_halves.items[(at) / 2] >> ((at) % 2 * 16) & 0xffffu)

float widen(uint bits) { return uintBitsToFloat(BRAIN ? bits << 16 : half_to_float(bits)); }
vec4 widen(uvec2 v) { return vec4(widen(v.x), widen(v.x >> 16), widen(v.y), widen(v.y >> 16)); }

uint narrow(vec2 v) {
    return float_to_half(floatBitsToUint(v.x)) | float_to_half(floatBitsToUint(v.y)) << 16;
}

#define ONE(x, at) (HALVES ? widen(HALF(x, at)) : x.items[at])
// Widened outside the branch, or each load would have to arrive before the next began.
#define FOUR_HALVES(x) if (HALVES) return widen(left > 0 ? x##_halves4.items[at / 4] : uvec2(0))
#else
#define ONE(x, at) x.items[at]
#define FOUR_HALVES(x)
#endif

// Four elements from index `at`, of which only the first `left` exist. The rest are 0. They run down
// a column if the matrix lies BY_COLUMNS, and else along a row.
#define LOAD(x, VECTORS, ORDER)                                                         \
    T4 load_##x(uint at, int left) {                                                    \
        if (VECTORS) {                                                                  \
            FOUR_HALVES(x);                                                             \
            return left > 0 ? x##_vectors.items[at / 4] : T4(0);                        \
        }                                                                               \
        T4 v = T4(0);                                                                   \
        uint gap = ORDER == SCATTERED ? x##_column : 1;                                 \
        [[unroll]] for (int i = 0; i < 4; i++) {                                        \
            if (i < left) v[i] = ONE(x, at + i * gap);                                  \
        }                                                                               \
        return v;                                                                       \
    }
LOAD(a, A_VECTORS, A_ORDER)
LOAD(b, B_VECTORS, B_ORDER)

// How many elements lie at and after (i, j) in its row.
int left_in_a(uint i, uint j) { return i < m ? int(k - j) : 0; }
int left_in_b(uint i, uint j) { return i < k ? int(n - j) : 0; }
// And in its column.
int below_in_a(uint i, uint j) { return j < k ? int(m - i) : 0; }
int below_in_b(uint i, uint j) { return j < n ? int(k - i) : 0; }

// Writes those of four adjacent elements that lie in c.
void store(uint i, uint j, T4 v) {
    if (i >= m || j >= n) return;
    uint at = ORIGIN(c) + i * c_row + (C_VECTORS ? j : j * c_column);
#ifdef WITH_HALVES
    if (C_HALVES) {
        c_halves4.items[at / 4] = uvec2(narrow(v.xy), narrow(v.zw));
        return;
    }
#endif
    if (C_VECTORS) c_vectors.items[at / 4] = ADDS ? c_vectors.items[at / 4] + v : v;
    else [[unroll]] for (uint e = 0; e < 4; e++) {
        uint place = at + e * c_column;
        if (j + e < n) c.items[place] = ADDS ? c.items[place] + v[e] : v[e];
    }
}
