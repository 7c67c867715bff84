"""`gpuq.cluster`, on Dask distributed.

Each item is one Dask task, so Dask places it, and runs it again if its worker dies. A call's `fn`
is scattered to each worker apart from the items. As their dependency it would be simpler, but Dask
gives tasks only to the workers that hold their inputs, which starves one that joins late.

Dask may be missing, so `terms`, `processes` and `local` import none of it.
"""
