cimport cython
from gpuq.scheduler.core.policy cimport Policy

cdef frozenset _NO_LOTS

@cython.final
cdef class ScopeState:
    cdef object __weakref__
    cdef readonly object name, prefix
    cdef readonly int priority
    cdef public bint ended, finished
    cdef readonly tuple outer
    cdef readonly dict monitors
    cdef public Py_ssize_t shields
    cdef public object raised
    cdef public Policy policy
    cdef public list serves
    cdef readonly frozenset lots
    cdef double drawn

    @cython.locals(each=ScopeState)
    cpdef ScopeState active(self)
    @cython.locals(source=ScopeState, least=double)
    cpdef double lot(self) except -1

cpdef tenant_of(ScopeState scope)

@cython.final
cdef class Deadlines:
    cdef public Py_ssize_t scopes
    cdef public object current_scope

    @cython.locals(scope=ScopeState)
    cpdef Policy current(self)
