cpdef native(dtype)
