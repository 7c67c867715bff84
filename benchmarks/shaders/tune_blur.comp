#version 450
// Bound by the caches, so the workgroup's shape matters as much as its size.
layout(local_size_x_id = 0, local_size_y_id = 1) in;
layout(binding = 0) buffer Source { float source[]; };
layout(binding = 1) buffer Target { float target[]; };
layout(push_constant) uniform P { int side; };

void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    if (at.x >= side || at.y >= side) return;
    float sum = 0;
    for (int dy = -2; dy <= 2; dy++) {
        for (int dx = -2; dx <= 2; dx++) {
            ivec2 near = clamp(at + ivec2(dx, dy), 0, side - 1);
            sum += source[near.y * side + near.x];
        }
    }
    target[at.y * side + at.x] = sum / 25;
}
