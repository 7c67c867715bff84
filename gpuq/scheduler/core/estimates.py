"""How long a kind of job takes on the GPU, learnt from the batches that it ran in."""

from __future__ import annotations

# The GPU time that a batch aims at. A job that arrives later waits for about two of these.
BATCH_SECONDS = 0.001
# How fast trust grows: an unknown kernel goes alone, then about 4, then 32, then a full batch.
RAMP = _RAMP = 8.0
_UNKNOWN_SECONDS = 2 * BATCH_SECONDS
# No job costs less than this, whatever the clock says: it is the driver's time to record one.
_LEAST_SECONDS = 1e-6
_MOST_KINDS = 256


class Estimate:
    """`seconds` is the best guess. `budget` is what batching reckons with, and is never less.

    A budget rises at once and falls by steps, since too low a one can get the GPU reset.
    """

    def __init__(self, seconds: float, budget: float) -> None:
        self.seconds = seconds
        self.budget = budget
        self.batch = 0  # the last that it learnt from

    def is_unknown(self) -> bool:
        return not self.batch and self.budget >= _UNKNOWN_SECONDS

    def learn(self, seconds: float, batch: int) -> None:
        if batch != self.batch:
            self.batch = batch
            self.seconds = max(seconds, _LEAST_SECONDS)
            self.budget = max(self.seconds, self.budget / _RAMP)


def unknown() -> Estimate:
    return Estimate(1e-5, _UNKNOWN_SECONDS)


class Estimates:
    """The estimates for one kernel on one device, by size class. Needs no lock."""

    def __init__(self) -> None:
        self.known: dict[int, Estimate] = {}

    def of(self, size_class: int) -> Estimate:
        estimate = self.known.get(size_class)
        if estimate is None:
            if len(self.known) >= _MOST_KINDS:
                self.known.clear()
            estimate = self.known[size_class] = unknown()
        return estimate

    def of_copy(self, nbytes: int) -> Estimate:
        """For a copy or fill, whose time can be guessed: no device is much under 5 GB/s."""
        size_class = magnitude(nbytes)
        if size_class not in self.known:
            guess = 2e-6 + nbytes / 5e9
            self.known[size_class] = Estimate(guess, guess)
        return self.known[size_class]


def magnitude(count: int) -> int:
    """The number of bits in `count`, which is not negative."""
    bits = 0
    while count >> 4:
        count >>= 4
        bits += 4
    while count:
        count >>= 1
        bits += 1
    return bits
