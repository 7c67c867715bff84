





import numpy as np
import gpuq

gpuq.configure([0, 0])

add = gpuq.Kernel("""#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer X { float x[]; };
layout(binding = 1) buffer Y { float y[]; };
void main() { uint i = gl_GlobalInvocationID.x; if (i < y.length()) y[i] += x[i]; }""")
















x = gpuq.asarray(np.ones(256, "float32"), device=0)
with gpuq.use(1):
    y = gpuq.zeros(256)
    for _ in range(3):
        gpuq.dispatch(add, x, y, threads=256)
assert (await gpuq.download(y) == 3).all()
assert gpuq.stats().bytes_moved == x.nbytes  # once, for all three

























frame = gpuq.pinned((1024, 1024))
frame[:] = 0.5
image = await gpuq.upload(frame)
gpuq.dispatch(add, image, image, threads=image.size)
await gpuq.download(image, out=frame)
assert (frame == 1).all()









async def plus_one(value):
    y = await gpuq.upload(np.full(256, value, "float32"))
    gpuq.dispatch(add, x, y, threads=256)
    return float((await gpuq.download(y))[0])


assert await gpuq.map(plus_one, range(4)) == [1, 2, 3, 4]

async with gpuq.imap(plus_one, range(10**12)) as results:
    async for result in results:
        if result == 10:
            break  # leaving the block cancels the rest





























with gpuq.Scheduler([0], memory_limit=4 << 20):
    parts = [gpuq.asarray(np.full(1 << 18, i, "float32")) for i in range(8)]  # 8 MiB
    assert [(await gpuq.download(part))[0] for part in parts] == list(range(8))
    assert gpuq.stats().memory_reserved <= 4 << 20
