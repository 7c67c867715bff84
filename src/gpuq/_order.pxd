from gpuq._context cimport Context
from gpuq._scheduler.job cimport Work

cpdef follow(Work job, after, Context context)
