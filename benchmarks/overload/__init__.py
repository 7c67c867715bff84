"""How many requests are answered in time when more arrive than the GPU can do, beside CuPy."""
