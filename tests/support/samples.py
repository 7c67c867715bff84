"""Kernels that take images, indirect counts and addresses."""

import gpuq
from support.common import shader

BRIGHTEN = """layout(binding = 0, r32f) uniform image2D picture;
void main() {
    ivec2 at = ivec2(gl_GlobalInvocationID.xy);
    imageStore(picture, at, imageLoad(picture, at) + 1);
}"""
LOOK = """%s
layout(binding = 2) buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; y[i] = textureLod(%s, vec2(y[i], 0.5), 0).r; }"""
COMBINED = LOOK % ("layout(binding = 0) uniform sampler2D t;", "t")
COUNT = "layout(binding = 0) buffer X { uint x; }; void main() { atomicAdd(x, 1u); }"
REFERENCE = """#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
"""
POINTERS = f"""{REFERENCE}
layout(push_constant) uniform P {{ uint add; Words source; Words target; }};
void main() {{ uint i = gl_GlobalInvocationID.x; target.at[i] = source.at[i] + add; }}"""


def image_of(array, **options):
    image = gpuq.Image(array.shape, array.dtype, **options)
    assert gpuq.upload(array, out=image).result() is image
    return image


def brighten(image, **keywords):
    return gpuq.dispatch(shader(BRIGHTEN), image, threads=image.shape[1::-1], **keywords)
