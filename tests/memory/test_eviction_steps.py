"""How much eviction looks at, as buffers grow in number."""

import random
from types import SimpleNamespace

from support import open_scheduler

import gpuq
from gpuq.memory.eviction import Eviction
from gpuq.memory.pool import Pool


def test_buffers_that_are_partly_written_are_not_examined_at_every_spill(monkeypatch):
    examined, drop_spare = [], Eviction.drop_spare

    def counting(eviction, keep):
        examined.append(len(eviction._memory.shared))  # the most that this call can look at
        return drop_spare(eviction, keep)

    monkeypatch.setattr(Eviction, "drop_spare", counting)
    count = 200
    with open_scheduler(memory_limit=count * 2048):  # half of them fit
        buffers = [gpuq.zeros(1024) for _ in range(count)]
        gpuq.synchronize().result(60)
        for number, buffer in enumerate(buffers):
            gpuq.fill(buffer[:64], number)
        gpuq.synchronize().result(60)
        assert 0 < sum(examined) < 40 * count
        for number, buffer in enumerate(buffers):
            assert gpuq.download(buffer).result(60).tolist() == [number] * 64 + [0] * 960


def test_the_pool_knows_its_idle_bytes():
    rng, pool, taken, chunks = random.Random(0), Pool(256, 8 * 4096), [], []
    for _ in range(500):
        action, size = rng.choice("++--t"), rng.choice([100, 1000, 2000, 4096, 9000])
        if action == "+":
            while (block := pool.take(size)) is None:
                (nbytes,) = pool.chunks_for([pool.round(size)], 1 << 20)
                chunks.append(SimpleNamespace(nbytes=nbytes, suits=lambda _: True))
                chunks[-1].window, chunks[-1].close_window = lambda *_: (0, 0), lambda _: None
                pool.add(chunks[-1])
            taken.append(block)
        elif action == "-" and taken:
            pool.give(taken.pop(rng.randrange(len(taken))))
        elif action == "t":
            gone = set(map(id, pool.trim(size)))
            chunks = [each for each in chunks if id(each) not in gone]
        used = {id(block.allocation) for block in taken}
        assert pool.idle() == sum(each.nbytes for each in chunks if id(each) not in used)
