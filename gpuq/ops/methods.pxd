cimport cython
from gpuq.data.buffer cimport Buffer, is_same
from gpuq.ops.call cimport OpCall

cdef dict _OPS
cdef tuple _NAMES
cdef object _write

@cython.locals(outs=tuple, position=Py_ssize_t, buffer=Buffer, call=OpCall)
cpdef operate(symbol, tuple operands, out)
