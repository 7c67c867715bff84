cimport cython

cdef Py_ssize_t _MOST_OF_A_VIEW

@cython.locals(strides=list)
cpdef tuple row_major(tuple shape, itemsize)
@cython.locals(axis=Py_ssize_t)
cpdef bint is_row_major(tuple shape, tuple strides, itemsize) except -1
@cython.locals(axis=Py_ssize_t)
cpdef tuple reach(tuple shape, tuple strides)
@cython.locals(keys=tuple, taken=Py_ssize_t, ellipses=Py_ssize_t, axis=Py_ssize_t, lengths=list, steps=list)
cpdef tuple indexed(tuple shape, tuple strides, key)
cdef tuple _pick(index, length, Py_ssize_t axis)
