#version 450
// Converts between any two types, in integer arithmetic: every device gives the same bits.
#include "numbers.glsl"

layout(local_size_x_id = 0) in;
layout(constant_id = 1) const uint FROM_KIND = FLOAT;
layout(constant_id = 2) const uint FROM_SIZE = 4;
layout(constant_id = 3) const uint TO_KIND = FLOAT;
layout(constant_id = 4) const uint TO_SIZE = 2;
layout(constant_id = 5) const uint RUN = 4;  // a thread's elements: 1, 2, 4 or 8 words of each type
layout(constant_id = 6) const bool FROM_BRAIN = false;  // a float of 2 bytes is bfloat16
layout(constant_id = 7) const bool TO_BRAIN = false;

layout(binding = 0) readonly buffer Source { uint source[]; };
layout(binding = 0) readonly buffer Source2 { uvec2 source2[]; };
layout(binding = 0) readonly buffer Source4 { uvec4 source4[]; };
layout(binding = 1) writeonly buffer Target { uint target[]; };
layout(binding = 1) writeonly buffer Target2 { uvec2 target2[]; };
layout(binding = 1) writeonly buffer Target4 { uvec4 target4[]; };
layout(push_constant) uniform Push { uint count; };

const uint FROM_WORDS = RUN * FROM_SIZE / 4, TO_WORDS = RUN * TO_SIZE / 4;
const int ENDLESS = 1 << 12;  // the exponent of infinity and NaN

// digits * 2 ** (exponent - 63). The top bit of digits is set, unless the number is zero.
struct Number {
    bool negative;
    bool nan;
    int exponent;
    uvec2 digits;
};

uvec2 negate(uvec2 v) { return add64(~v, uvec2(1, 0)); }

// A shift by 32 is undefined, so the bits that cross between words move in two steps.
uvec2 left(uvec2 v, int by) { return uvec2(v.x << by, v.y << by | v.x >> 1 >> (31 - by)); }

uvec2 right(uvec2 v, int by) {
    if (by >= 32) return uvec2(v.y >> (by - 32), 0);
    return uvec2(v.x >> by | v.y << 1 << (31 - by), v.y >> by);
}

void normalize_digits(inout Number n) {
    if (FROM_SIZE == 8 && n.digits.y == 0) {
        n.digits = n.digits.yx;
        n.exponent -= 32;
    }
    int zeros = 31 - findMSB(n.digits.y | 1u);
    n.digits = left(n.digits, zeros);
    n.exponent -= zeros;
}

Number from_integer(uvec2 v) {
    bool negative = FROM_KIND == SIGNED && v.y >= TOP;
    if (negative) v = negate(v);
    if (FROM_SIZE < 8) v = uvec2(0, v.x);
    Number n = Number(negative, false, FROM_SIZE == 8 ? 63 : 31, v);
    normalize_digits(n);
    return n;
}

// `v` has the float's bits at its top.
Number from_float(uvec2 v, int exponent_bits) {
    int most = (1 << exponent_bits) - 1;
    int field = int(bitfieldExtract(v.y, 31 - exponent_bits, exponent_bits));
    Number n = Number(v.y >= TOP, false, max(field, 1) - most / 2, left(v, exponent_bits));
    n.digits.y &= ~TOP;
    if (field == most) {
        n.nan = n.digits != uvec2(0);
        n.exponent = ENDLESS;
    }
    if (field == 0) normalize_digits(n);
    else n.digits.y |= TOP;
    return n;
}

// Towards zero, and saturating. NaN gives 0.
uvec2 to_integer(Number n) {
    int bits = int(TO_SIZE) * 8 - int(TO_KIND == SIGNED);
    if (n.nan || n.exponent < 0 || (n.negative && TO_KIND == UNSIGNED)) return uvec2(0);
    if (n.exponent >= bits) {
        uvec2 most = right(uvec2(~0u), 64 - bits);
        return n.negative ? ~most : most;
    }
    uvec2 v = TO_SIZE == 8 ? right(n.digits, 63 - n.exponent)
                           : uvec2(n.digits.y >> (31 - n.exponent), 0);
    return n.negative ? negate(v) : v;
}

// Whether to round up, to nearest even. `dropped` has the bits below `kept` at its top.
uint rounding(uint kept, uint dropped) { return uint((dropped | (kept & 1u)) > TOP); }

uint to_narrow_float(Number n) {
    int exponent_bits = TO_SIZE == 2 && !TO_BRAIN ? 5 : 8;
    int fraction_bits = int(TO_SIZE) * 8 - 1 - exponent_bits, most = (1 << exponent_bits) - 1;
    uint infinity = most << fraction_bits;
    int field = min(n.exponent + most / 2, most);
    int by = 31 - fraction_bits + max(1 - field, 0);
    uint digits = n.digits.y | min(n.digits.x, 1u), bits = 0;
    if (digits != 0 && by <= 32) {
        uint kept = digits >> 1 >> (by - 1);
        // The leading digit adds 1 to the field, and so does a carry out of the rounding.
        bits = (max(field - 1, 0) << fraction_bits) + kept + rounding(kept, digits << (32 - by));
    }
    bits = n.nan ? infinity | 1u << (fraction_bits - 1) : min(bits, infinity);
    return bits | uint(n.negative) << (TO_SIZE * 8 - 1);
}

// No other type has a number that is subnormal or too large for it.
uvec2 to_double(Number n) {
    uvec2 bits = right(n.digits, 11);
    bits = add64(bits, uvec2(rounding(bits.x, n.digits.x << 21), (n.exponent + 1022) << 20));
    if (n.digits.y == 0) bits = uvec2(0);
    if (n.exponent == ENDLESS) bits = uvec2(0, n.nan ? 0x7ff80000u : 0x7ff00000u);
    return uvec2(bits.x, bits.y | uint(n.negative) << 31);
}

// `v` is extended to 64 bits. Bits of the result past TO_SIZE are arbitrary.
uvec2 convert(uvec2 v) {
    if (FROM_KIND == FLOAT && FROM_SIZE == 2) v.x = FROM_BRAIN ? v.x << 16 : half_to_float(v.x);
    if (TO_KIND == BOOL) {
        if (FROM_KIND == FLOAT) v[FROM_SIZE / 8] &= ~TOP;
        return uvec2(v != uvec2(0), 0);
    }
    if (FROM_KIND != FLOAT && TO_KIND != FLOAT) return v;
    if (TO_KIND == FLOAT && TO_SIZE <= 4 && !TO_BRAIN && FROM_SIZE <= (FROM_KIND == FLOAT ? 4 : 2)) {
        uint exact = FROM_KIND == FLOAT ? v.x : floatBitsToUint(float(int(v.x)));
        return uvec2(TO_SIZE == 2 ? float_to_half(exact) : exact, 0);
    }
    Number n;
    if (FROM_KIND != FLOAT) n = from_integer(v);
    else n = from_float(FROM_SIZE == 8 ? v : uvec2(0, v.x), FROM_SIZE == 8 ? 11 : 8);
    if (TO_KIND != FLOAT) return to_integer(n);
    return TO_SIZE == 8 ? to_double(n) : uvec2(to_narrow_float(n), 0);
}

uvec4 given[2], made[2];

void convert_run() {
    made[0] = made[1] = uvec4(0);
    [[unroll]] for (uint i = 0; i < RUN; i++) {
        uint word = i * FROM_SIZE / 4;
        uvec2 v = uvec2(given[word / 4][word % 4], given[word / 4][word % 4 | 1]);
        if (FROM_SIZE < 8) {
            v.x = unpack(v.x, i * FROM_SIZE % 4 / FROM_SIZE, FROM_KIND, FROM_SIZE);
            v.y = FROM_KIND == SIGNED ? int(v.x) >> 31 : 0;
        }
        v = convert(v);
        word = i * TO_SIZE / 4;
        if (TO_SIZE < 4) v.x = bitfieldInsert(0u, v.x, int(i * TO_SIZE % 4 * 8), int(TO_SIZE * 8));
        made[word / 4][word % 4] |= v.x;
        if (TO_SIZE == 8) made[word / 4][word % 4 | 1] = v.y;
    }
}

void load(uint run) {
    given[0] = given[1] = uvec4(0);
    if ((run + 1) * RUN > count) {
        [[unroll]] for (uint i = 0; i < FROM_WORDS; i++) {
            uint word = run * FROM_WORDS + i;
            if (word * 4 < count * FROM_SIZE) given[i / 4][i % 4] = source[word];
        }
    } else if (FROM_WORDS == 1) given[0].x = source[run];
    else if (FROM_WORDS == 2) given[0].xy = source2[run];
    else [[unroll]] for (uint i = 0; i < FROM_WORDS / 4; i++) {
        given[i] = source4[run * (FROM_WORDS / 4) + i];
    }
}

void store(uint run) {
    if ((run + 1) * RUN > count) {
        [[unroll]] for (uint i = 0; i < TO_WORDS; i++) {
            uint word = run * TO_WORDS + i;
            if (word * 4 < count * TO_SIZE) target[word] = made[i / 4][i % 4];
        }
    } else if (TO_WORDS == 1) target[run] = made[0].x;
    else if (TO_WORDS == 2) target2[run] = made[0].xy;
    else [[unroll]] for (uint i = 0; i < TO_WORDS / 4; i++) {
        target4[run * (TO_WORDS / 4) + i] = made[i];
    }
}

void main() {
    load(gl_GlobalInvocationID.x);
    convert_run();
    store(gl_GlobalInvocationID.x);
}
