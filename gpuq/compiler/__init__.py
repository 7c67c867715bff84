"""From a Python function to SPIR-V. It makes no Vulkan call. Importing this loads none of it.

`translate` walks the function's syntax tree for one set of argument types. What is known by then
is computed on the spot, and all else becomes a `Value` with instructions behind it. Helpers are
inlined, so constants, arrays and the bounds of integers pass through them.
"""
