"""From a Python function to SPIR-V. It knows nothing of Vulkan, and importing this loads none of it.

`translate` runs the function's syntax tree once for one set of argument types. What is known by then
is computed on the spot, and all else becomes a `Value` with instructions behind it. Helpers are
inlined, so constants, arrays and the bounds of integers pass through them.
"""
