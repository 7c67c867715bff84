#version 450
// 512 steps of straight code keep the driver's compiler busy; a new SALT defeats its cache.
layout(local_size_x = 256) in;
layout(binding = 0) buffer X { uint x[]; };

#define STEP value = (value ^ (value >> 7)) * uint(SALT) + 1u;
#define TIMES8(code) code code code code code code code code

void main() {
    uint value = x[gl_GlobalInvocationID.x];
    TIMES8(TIMES8(TIMES8(STEP)))
    x[gl_GlobalInvocationID.x] = value;
}
