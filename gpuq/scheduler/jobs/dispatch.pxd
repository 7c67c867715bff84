cimport cython
from gpuq.device.descriptors cimport SetPool, DescriptorSets
from gpuq.memory.staging cimport Slot
from gpuq.memory.storage cimport DeviceMemory
from gpuq.scheduler.jobs.buffer_job cimport BufferJob
from gpuq.scheduler.jobs.commands cimport Command
from gpuq.scheduler.core.device cimport Program
from gpuq.scheduler.core.estimates cimport Estimate
from gpuq.scheduler.core.job cimport BaseJob
from gpuq.scheduler.jobs.operands cimport Operand, Span

@cython.final
cdef class Extras:
    cdef public Span grid
    cdef public list pointers, image_uses, views

@cython.final
cdef class Launch:
    cdef readonly Program program
    cdef readonly Estimate estimate
    cdef readonly bytes groups, push
    cdef readonly long long wave
    cdef readonly object reporter
    cdef Py_ssize_t report_bytes

cdef class DispatchJob(Command):
    cdef readonly Launch launch
    cdef readonly list bound
    cdef readonly Extras extras
    cdef DescriptorSets descriptor_sets
    cdef bytes push
    cdef Slot report
    cdef public object subject

    cpdef open_report(self)
    @cython.locals(report=Slot)
    cpdef read_report(self)
    @cython.locals(launch=Launch)
    cpdef pack(self, DeviceMemory memory, list parts)
    @cython.locals(operand=Operand)
    cdef set_apart(self, list parts)
    cdef pack_descriptors(self, DeviceMemory memory, list parts)

cdef class GeneralDispatchJob(DispatchJob):
    @cython.locals(memory=DeviceMemory)
    cpdef bint admit(self) except -1
    cpdef pack(self, DeviceMemory memory, list parts)
    cdef pack_loads(self, DeviceMemory memory, list parts)
    cdef pack_dispatch(self, DeviceMemory memory, list parts, bytes grid)
    cdef pack_stores(self, DeviceMemory memory, list parts)
    @cython.locals(loader=BaseJob)
    cdef bint _follow_loaders(self, Extras extras, DeviceMemory memory) except -1
    @cython.locals(sets=SetPool, descriptors=list)
    cpdef resolve(self, DeviceMemory memory)
    cpdef dissolve(self, DeviceMemory memory)

cdef class PinAddress(BufferJob):
    cpdef dict needs(self)
