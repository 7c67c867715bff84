"""Python kernels beside the same in GLSL, and beside CuPy and Triton."""
