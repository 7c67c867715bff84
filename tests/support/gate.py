"""A way to keep a job pending for as long as a test likes."""

import itertools
import threading

import gpuq
from support.common import shader

GATE = """
layout(constant_id = 0) const uint SERIAL = 0;
layout(binding = 0) buffer X { uint x[]; };
void main() { x[0] = SERIAL; }"""

_serials = itertools.count(1)


class Gate:
    """Holds up the creation of one new pipeline, and so its jobs and whatever follows them."""

    def __init__(self):
        self.kernel = shader(GATE, "gate").specialize({"SERIAL": next(_serials)})
        self.reached = threading.Event()
        self.opened = threading.Event()
        self.error = None
        self.thread = None

    def hold(self, *buffers, **keywords):
        """A job that counts as writing `buffers`, and leaves their contents alone."""
        return gpuq.dispatch(self.kernel, gpuq.empty(1, "u4"), groups=1, writes=buffers, **keywords)

    def open(self):
        self.opened.set()

    def fail(self):
        """Fail the jobs that are held, and return their error."""
        self.error = gpuq.ShaderError("the driver refused the gate")
        self.open()
        return self.error
