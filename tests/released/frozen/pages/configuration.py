











import gpuq

gpuq.configure(memory_limit=1 << 30)

async with gpuq.Scheduler([0, 0], migrate=False):
    assert len(gpuq.devices()) == 2
