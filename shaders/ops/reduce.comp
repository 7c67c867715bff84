#version 450
// Each workgroup reduces LOADS 16-byte vectors a thread to one partial result, in a fixed order.
// A partial is of the source's kind: 8 bytes for a sum of integers, and else at least 4.
// Sums of float64 need DOUBLE to be defined.
#include "numbers.glsl"

const uint SUM = 0, MIN = 1, MAX = 2;

layout(local_size_x_id = 0) in;  // a power of two
layout(constant_id = 1) const uint OPERATION = SUM;
layout(constant_id = 2) const uint KIND = FLOAT;
layout(constant_id = 3) const uint SIZE = 4;
layout(constant_id = 4) const uint LOADS = 16;

layout(binding = 0) readonly buffer Source { uint source[]; };
layout(binding = 0) readonly buffer Source4 { uvec4 source4[]; };
layout(binding = 1) writeonly buffer Partials { uint partials[]; };
layout(push_constant) uniform Push { uint count; };

const uint PER_VECTOR = 16 / SIZE;
const uint FLIP = OPERATION == MIN ? ~0u : 0u;

shared uvec2 totals[gl_WorkGroupSize.x];

// Minimum and maximum both look for the largest unsigned key, and NaN has the largest of all.
// So all three operations start from 0. A key of 4 bytes is in the high word.
uvec2 to_key(uvec2 v) {
    uint infinity = SIZE == 8 ? 0x7ff00000u : 0x7f800000u;
    if (KIND == FLOAT && ((v.y & ~TOP) | min(v.x, 1u)) > infinity) return uvec2(~0u);
    if (KIND == FLOAT && v.y >= TOP) v = ~v;
    else if (KIND >= SIGNED) v.y ^= TOP;
    return v ^ FLIP;
}

uvec2 from_key(uvec2 v) {
    v ^= FLIP;
    if (KIND == FLOAT && v.y < TOP) v = ~v;
    else if (KIND >= SIGNED) v.y ^= TOP;
    return SIZE == 8 ? v : uvec2(v.y, 0);
}

// Element `i` of a vector, in the form that `combine` takes.
uvec2 term(uvec4 words, uint i) {
    uvec2 v = i == 0 ? words.xy : words.zw;
    if (SIZE < 8) {
        v.x = unpack(words[i * SIZE / 4], i * SIZE % 4 / SIZE, KIND, SIZE);
        if (KIND == FLOAT && SIZE == 2) v.x = half_to_float(v.x);
        v.y = KIND == SIGNED ? int(v.x) >> 31 : 0;
    }
    return OPERATION == SUM ? v : to_key(SIZE == 8 ? v : uvec2(0, v.x));
}

uvec2 combine(uvec2 a, uvec2 b) {
    if (OPERATION != SUM) {
        if (SIZE < 8) return uvec2(0, max(a.y, b.y));
        return a.y > b.y || (a.y == b.y && a.x > b.x) ? a : b;
    }
    // A workgroup takes at most 64 KiB, and so few small integers cannot overflow a word.
    if (KIND != FLOAT) return SIZE < 4 ? uvec2(a.x + b.x, 0) : add64(a, b);
#ifdef DOUBLE
    precise double sum = packDouble2x32(a) + packDouble2x32(b);
    return unpackDouble2x32(sum);
#else
    precise float sum = uintBitsToFloat(a.x) + uintBitsToFloat(b.x);
    return uvec2(floatBitsToUint(sum), 0);
#endif
}

// Of a vector's first `used` elements.
uvec2 reduce(uvec4 words, uint used) {
    uvec2 total = term(words, 0);
    [[unroll]] for (uint i = 1; i < PER_VECTOR; i++) {
        if (i < used) total = combine(total, term(words, i));
    }
    return total;
}

void main() {
    uint thread = gl_LocalInvocationID.x, threads = gl_WorkGroupSize.x;
    uint first = gl_WorkGroupID.x * LOADS * threads, whole = count / PER_VECTOR;
    uint end = min(first + LOADS * threads, whole);
    uvec2 total = uvec2(0);
    for (uint at = first + thread; at < end; at += threads) {
        total = combine(total, reduce(source4[at], PER_VECTOR));
    }
    uint rest = count % PER_VECTOR;
    if (rest != 0 && thread == 0 && gl_WorkGroupID.x == whole / (LOADS * threads)) {
        uvec4 words = uvec4(0);
        [[unroll]] for (uint i = 0; i < 4; i++) {
            if (i * 4 < rest * SIZE) words[i] = source[whole * 4 + i];
        }
        total = combine(total, reduce(words, rest));
    }

    totals[thread] = total;
    [[dont_unroll]] for (uint span = threads / 2; span > 0; span /= 2) {
        barrier();
        if (thread < span) totals[thread] = total = combine(total, totals[thread + span]);
    }
    if (thread != 0) return;

    if (OPERATION != SUM) total = from_key(total);
    else if (KIND == SIGNED && SIZE < 4) total.y = int(total.x) >> 31;
    uint words = max(SIZE / 4, 1);
    if (OPERATION == SUM && KIND != FLOAT) words = 2;
    partials[gl_WorkGroupID.x * words] = total.x;
    if (words == 2) partials[gl_WorkGroupID.x * 2 + 1] = total.y;
}
