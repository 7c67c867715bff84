cimport cython
from gpuq.memory.raw cimport native

cdef Py_ssize_t _MOST_DIMENSIONS
cdef object _LONGEST, _ndarray
cdef dict _NUMBERS

cpdef check_array(label, array)
cpdef check_dtype(label, dtype)
cpdef to_array(label, value, dtype=*)
cpdef to_dtype(dtype)
@cython.locals(lengths=tuple)
cpdef tuple to_layout(shape, dtype)
cdef bint _is_shape(tuple lengths) except -1
