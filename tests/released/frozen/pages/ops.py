














import numpy as np
import gpuq
from gpuq import ops

x = np.arange(12, dtype="float32").reshape(3, 4)
a, b = gpuq.asarray(x), gpuq.asarray(x.T)

total = ops.sum(ops.matmul(ops.astype(a, "float16"), ops.astype(b, "float16")))
assert await gpuq.download(total) == (x @ x.T).sum()

peaks = gpuq.empty(3)
for row in range(3):
    ops.max(a[row], out=peaks[row])
assert (await gpuq.download(peaks)).tolist() == [3, 7, 11]






























































print(await ops.tune_matmul(a, b))  # such as "skinny 16x4x32 1x4"
assert (await gpuq.download(ops.matmul(a, b)) == x @ x.T).all()











packed = ops.interleave(a, 4)
assert packed.shape == (1, 4, 4)
assert (await gpuq.download(packed))[0, 1].tolist() == [1, 5, 9, 0]  # column 1 of each row
assert (await gpuq.download(ops.deinterleave(packed, 3)) == x).all()
