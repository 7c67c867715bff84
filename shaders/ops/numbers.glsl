// numpy's types as the bits of 32-bit words, so that no device needs a feature to handle them.
// A uvec2 is a 64-bit integer, low word first.

#extension GL_EXT_control_flow_attributes : require

const uint BOOL = 0, UNSIGNED = 1, SIGNED = 2, FLOAT = 3;
const uint TOP = 0x80000000u;

uvec2 add64(uvec2 a, uvec2 b) {
    uint carry;
    uint low = uaddCarry(a.x, b.x, carry);
    return uvec2(low, a.y + b.y + carry);
}

// An element of up to 4 bytes, extended to a word. Any byte but 0 is a true bool.
uint unpack(uint word, uint index, uint kind, uint size) {
    int bits = int(size) * 8, at = int(index) * bits;
    if (kind == SIGNED) return bitfieldExtract(int(word), at, bits);
    uint value = bitfieldExtract(word, at, bits);
    return kind == BOOL ? min(value, 1u) : value;
}

// Vulkan lets the built-in conversions flush subnormals and round either way. These two use only
// float operations whose results are exact.

uint half_to_float(uint bits) {
    uint size = bits & 0x7fffu;
    uint wide = (size << 13) + (size < 0x7c00u ? 112u << 23 : 224u << 23);
    if (size < 0x400u) wide = floatBitsToUint(float(size) * (1.0 / 16777216.0));
    return wide | (bits << 16 & TOP);
}

uint float_to_half(uint bits) {
    uint size = bits & ~TOP;
    uint narrow = min((size - (112u << 23) + 0xfffu + (size >> 13 & 1u)) >> 13, 0x7c00u);
    if (size < 113u << 23) narrow = uint(roundEven(uintBitsToFloat(size) * 16777216.0));
    if (size > 0x7f800000u) narrow = 0x7e00u;
    return narrow | (bits >> 16 & 0x8000u);
}
