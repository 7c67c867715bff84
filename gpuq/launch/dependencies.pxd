from gpuq.runtime.context cimport Context
from gpuq.scheduler.core.job cimport Work

cpdef follow(Work job, after, Context context)
