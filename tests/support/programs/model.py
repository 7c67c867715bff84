"""What a program's bytes hold, and which of them are spoiled.

Values are worked out at each call, as if every job ran: bytes hold those or are spoiled. A job can
be dropped long after its call, so spoilage is worked out at the end, from how each job ended.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import gpuq

NEVER = np.iinfo("i2").max


@dataclass(eq=False)
class Scope:
    end: int = NEVER  # the number of calls made before its block was left
    shed: bool = False  # whether an error or a cancellation left it
    raised: bool = False  # whether its exit raised a job's error


class Memory:
    """The model of one buffer or image, made within `scopes`."""

    def __init__(self, words, scopes=()):
        self.words, self.scopes = words, scopes
        # For each byte, the first call that may fail by reading it, and whether any must.
        self.suspect = np.full(words.nbytes, NEVER, "i2")
        self.spoiled = np.zeros(words.nbytes, bool)

    def runs(self):
        """Its bytes, cut where the model's verdict on them changes."""
        verdicts = (self.suspect < NEVER).view("u1") + self.spoiled
        cuts = [0, *(np.flatnonzero(verdicts[1:] != verdicts[:-1]) + 1).tolist(), verdicts.size]
        return list(map(slice, cuts, cuts[1:]))


class Extent(NamedTuple):
    memory: Memory
    bytes: slice

    @property
    def suspect(self):
        return self.memory.suspect[self.bytes]

    @property
    def spoiled(self):
        return self.memory.spoiled[self.bytes]

    def clear(self):
        self.suspect[:], self.spoiled[:] = NEVER, False

    def doubt(self, since):
        np.minimum(self.suspect, since, out=self.suspect)


class Footprint(NamedTuple):
    """A "transfer" makes what it writes good, a "kernel" does not, and an "op" may."""

    kind: str
    reads: list[Extent]
    writes: list[Extent]

    def suspect(self):
        """A kernel's output counts too, since a view may be copied there and back."""
        sources = self.reads if self.kind == "transfer" else self.reads + self.writes
        return min([each.suspect.min() for each in sources], default=NEVER)


@dataclass
class Entry:
    """One call. Some give no job, and an interrupted one may not have happened."""

    step: object
    scopes: tuple[Scope, ...]
    footprints: list[Footprint]
    job: object = None
    array: object = None  # that the job fills, if that is not its result
    expected: object = None
    cancelled: bool = False
    interrupted: bool = False
    may_fail: bool = False  # with a DependencyError

    def writes(self):
        return [extent for each in self.footprints for extent in each.writes]

    def dropped_at(self):
        """The end of the first scope that could drop it. No call before that may suffer."""
        owners = [extent.memory.scopes for extent in self.writes()]
        able = [each for each in self.scopes if each.shed and all(each in o for o in owners)]
        return min([each.end for each in able], default=NEVER)


def judge(position, entry):
    """Check how a call ended, once it and all before it have. Returns a word for that."""
    try:
        result = entry.job and entry.job.result(0)
    except gpuq.JobCancelledError:
        assert entry.cancelled or entry.dropped_at() < NEVER, "it was dropped for no reason"
        _spoil(entry, 0 if entry.cancelled else entry.dropped_at())
        return "cancelled" if entry.cancelled else "dropped"
    except gpuq.DependencyError as error:
        if entry.cancelled or not isinstance(error.__cause__, gpuq.JobCancelledError):
            raise
        _follow_unseen(position, entry, NEVER)
        assert entry.may_fail, "it failed, but read nothing spoiled"
        if [each.kind for each in entry.footprints] in (["kernel"], ["transfer"]):
            _spoil(entry, 0)  # work of several steps may fail in part
        return "spoiled"
    assert not entry.cancelled, "it was cancelled, but has a result"
    if entry.job is None or entry.job.name.endswith("upload"):  # which is done before it runs
        _follow_unseen(position, entry, entry.dropped_at())
        return "unseen"
    _follow(entry)
    if entry.expected is None:
        return "ran"
    actual = result if entry.array is None else entry.array
    if not np.array_equal(actual, entry.expected):
        np.testing.assert_array_equal(actual, entry.expected)
    return "exact"


def _spoil(entry, since):
    for extent in entry.writes():
        extent.doubt(since)
        extent.spoiled[:] = True


def _follow(entry):
    for kind, reads, writes in entry.footprints:
        for extent in reads:
            assert not extent.spoiled.any(), "it read spoiled bytes"
            extent.clear()
        for extent in writes:
            if kind == "transfer":
                extent.clear()
            elif kind == "op":
                extent.spoiled[:] = False


def _follow_unseen(position, entry, dropped_at):
    """Allow for all that may have become of each step."""
    for footprint in entry.footprints:
        kind, reads, writes = footprint
        suspect = footprint.suspect()
        entry.may_fail |= suspect <= position
        certain = kind != "op" and not entry.interrupted
        doomed = certain and any(extent.spoiled.any() for extent in reads)
        for extent in writes:
            if kind == "transfer" and certain:
                extent.clear()
            if kind != "kernel" or doomed:
                extent.spoiled[:] = doomed
            extent.doubt(min(suspect, dropped_at))
