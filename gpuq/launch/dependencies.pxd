from gpuq.runtime.context cimport Context
from gpuq.scheduler.core.job cimport BaseJob

cpdef follow(BaseJob job, after, Context context)
