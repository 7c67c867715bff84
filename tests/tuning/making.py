import numpy as np

import gpuq

X = "layout(binding = 0) buffer X { float x[]; };\n"
XY = X + "layout(binding = 1) buffer Y { float y[]; };\n"
FIXED = "layout(local_size_x = 64) in;\n"
FREE = "layout(local_size_x = 64, local_size_x_id = 0) in;\n"
POINTER = """#extension GL_EXT_buffer_reference : require
layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float at[]; };
layout(push_constant) uniform P { Floats p; };
"""


def shader(declarations, body, **keywords):
    """`body` has the thread's index as `i`, and that within its workgroup as `l`."""
    local = "uint l = gl_LocalInvocationID.x;" if "[l" in body else ""
    main = f"void main() {{ uint i = gl_GlobalInvocationID.x; {local} {body} }}"
    return gpuq.Kernel(f"#version 450\n{declarations}\n{main}", name="k", **keywords)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape, "f4")


def sized(*widths):
    return sorted(f"local_size={width}x1x1" for width in widths)
