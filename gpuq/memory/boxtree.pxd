cimport cython

@cython.final
cdef class Node:
    cdef readonly object key, bit, value
    cdef readonly tuple box
    cdef readonly list children

@cython.final
cdef class BoxTree:
    cdef readonly tuple periods
    cdef readonly Node root

    cdef bint _meets(self, Node node, tuple box) except -1
    @cython.locals(node=Node)
    cdef list _path(self, key)
    @cython.locals(branch=Node)
    cdef _graft(self, list path, key, Node node)

cdef tuple _union(tuple first, tuple second)
