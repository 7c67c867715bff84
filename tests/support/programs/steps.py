"""What a program is made of, and how a seed gives one."""

import random
from typing import NamedTuple

from support.programs.work import OPS, SHADERS

# In words. An array's path changes at 64, 128 and 256 KiB.
SIZES = (1001, 3072, 20_000, 66_000, 70_001, 75_000, 80_000, 80_000)
# Of images of words. Each fits the buffer of its index times two, and all later ones.
SHAPES = ((25, 40), (125, 160), (256, 257))
# Holds any three buffers, which is the most that one job needs, and not four of the large ones.
TIGHT_LIMIT = 1 << 20

_RECORDABLE = {
    **{name: 2 if shader.kinds else 4 for name, shader in SHADERS.items()},
    **dict.fromkeys(OPS, 1),
    "copy": 7,
    "fill": 4,
}
_NESTABLE = {**_RECORDABLE, "replay": 5, "recorded": 2}
CALLS = {**_NESTABLE, "upload": 5, "download": 7, "renew": 3, "record": 2}
# Each has steps of its own: in a scope, in one that ends by an error, or in a cancelled task.
BLOCKS = {"scope": 1, "fail": 2, "abandon": 2}
_ALL = {**CALLS, **BLOCKS, "wait": 2, "pause": 2}


class Region(NamedTuple):
    """A part of one buffer. Its ends lie on a coarse grid, so that regions often meet."""

    slot: int
    start: int  # in quarters of the buffer
    length: int
    skew: int  # elements past an aligned start

    def bounds(self, per_word):
        size = SIZES[self.slot] * per_word
        lo = size * self.start // 4 // 256 * 256 + self.skew
        return lo, min(size, lo + size * self.length // 4)


class Step(NamedTuple):
    action: str
    regions: tuple[Region, ...]
    device: int | None
    form: str  # of the host arrays that it uses
    arrays: int  # a bit for each kernel argument that is a host array
    value: int
    images: int = 0  # a bit for each end of a transfer that is an image
    mishap: str | None = None  # "cancel" or "interrupt"
    inner: tuple["Step", ...] = ()


class Actor(NamedTuple):
    kind: str
    priority: str
    steps: list[Step]


def program(seed, images):
    rng = random.Random(seed)
    # Spoiled bytes spread, and hide values. So some programs cancel no job.
    mishaps = {None: 20, "interrupt": 4, "cancel": rng.choice([0, 1, 2])}

    def pick(weights):
        return rng.choices(list(weights), weights.values())[0]

    def region():
        start, skew = rng.choice([0, 0, 0, 1, 2, 3]), rng.choice([0, 0, 0, 0, 1, 3])
        return Region(rng.randrange(len(SIZES)), start, rng.choice([4, 4, 2, 1]), skew)

    def steps(actions, least, most):
        return tuple(step(actions) for _ in range(rng.randint(least, most)))

    def step(actions):
        action, regions, inner = pick(actions), (region(), region(), region()), ()
        if action in SHADERS and SHADERS[action].kinds and not images:
            return step(actions)
        if action in BLOCKS:
            # A scope drops only what writes its own buffers, so most start by making one.
            inner = steps(_ALL, 1, 4)
            if rng.random() < 0.7:
                own = [each._replace(regions=regions) for each in steps(_RECORDABLE, 1, 2)]
                inner = (step({"renew": 1})._replace(regions=regions), *inner, *own)
        elif action == "recorded":
            inner = steps(_RECORDABLE, 1, 4)
        elif action in ("record", "replay") and actions is _ALL:
            inner = steps(_NESTABLE, 2, 10)
        recording = actions is _RECORDABLE or actions is _NESTABLE
        return Step(
            action,
            regions,
            rng.choice([None, 0, 1, 2]),
            pick({"plain": 2, "strided": 1, "pinned": 1}),
            0 if recording else rng.choice([0, 0, 0, 0, 0, 1, 2, 4, 7]),
            rng.randrange(1, 2**32),
            pick({0: 12, 1: 2, 2: 2, 3: 1}) if images else 0,
            pick(mishaps),
            inner,
        )

    return [
        Actor(
            pick({"task": 2, "thread": 1}),
            pick({"normal": 2, "low": 1, "high": 1}),
            list(steps(_ALL, 10, 22)),
        )
        for _ in range(rng.randint(1, 4))
    ]
