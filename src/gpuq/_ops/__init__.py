"""What lies behind `gpuq.ops`. The kernels' GLSL is in shaders/ops/.

An op writes a **script** for the shapes and types that it is given, and `call` queues the script's
dispatches, copies and fills. Nothing waits or takes data from the host, so ops can be recorded.
"""
