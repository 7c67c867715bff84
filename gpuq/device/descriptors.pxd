cimport cython

@cython.final
cdef class DescriptorSets:
    cdef readonly bytes packed, content
    cdef readonly Py_ssize_t users
    cdef list sets, objects

    cpdef give_back(self)
    cdef bint intact(self) except -1

@cython.final
cdef class SetPool:
    cdef readonly list ring
    cdef object context, unpack
    cdef list owned, slots, layouts, templates, mortal
    cdef dict known
    cdef Py_ssize_t hand, kept

    @cython.locals(entry=DescriptorSets)
    cpdef DescriptorSets take(self, bytes content)
    @cython.locals(size=Py_ssize_t, entry=DescriptorSets)
    cdef DescriptorSets _idle(self)
    @cython.locals(i=Py_ssize_t)
    cdef _write(self, DescriptorSets entry, bytes content)
