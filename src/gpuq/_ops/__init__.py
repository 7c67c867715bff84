"""What lies behind `gpuq.ops`. The kernels' GLSL is in shaders/ops/.

An op only makes buffers, and queues dispatches, copies and fills. It never waits, and takes nothing
from the host but push constants, so it can be recorded.
"""
