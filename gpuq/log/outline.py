"""Which of a replay's steps a hazard is really with.

The scheduler orders a stage as one job, by the bytes that any of its steps use. So where a replay
is on either side of a hazard, the record only notes the bytes. From those, and from the graph's
outline, the writer's thread works out the `after` that the plain calls would have had.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict

from gpuq.log.record import Hazard, Record

# A resource's serial, a range of its bytes, and whether the step writes them.
Use = tuple[int, int, int, bool]


class StepInfo:
    """What is the same of a step in every replay. `number` counts a graph's calls from 1."""

    def __init__(self, number: int, device: int, label: str, kind: str, nbytes: int) -> None:
        self.number = number
        self.device = device
        self.label = label
        self.kind = kind
        self.nbytes = nbytes
        self.earlier: list[int] = []  # the numbers of the steps that it follows
        self.named: list[int] = []  # the ids of the jobs outside that it was told to follow
        self.uses: list[Use] = []
        self.exposed: list[Use] = []  # the parts of those that no earlier step has written


class History:
    """The last step to write each range of a resource, or 0, and those that have read it since.

    Range i is from `edges[i]` to `edges[i + 1]`.
    """

    def __init__(self) -> None:
        self.edges = [0, 1 << 62]
        self.writers = [0]
        self.readers: list[list[int]] = [[]]

    def add(self, number: int, lo: int, hi: int, writes: bool) -> list[tuple[int, int]]:
        """Returns the parts of [lo, hi) that no step had written."""
        first, last = self._split(lo), self._split(hi)
        unwritten = []
        for at in range(first, last):
            if not self.writers[at]:
                unwritten.append((self.edges[at], self.edges[at + 1]))
            self.readers[at].append(number)
        if writes:
            self.writers[first:last], self.readers[first:last] = [number], [[]]
            del self.edges[first + 1 : last]
        return unwritten

    def users(self, lo: int, hi: int, wrote: bool) -> list[int]:
        first, last = max(bisect_right(self.edges, lo) - 1, 0), bisect_left(self.edges, hi)
        if wrote:
            return [number for number in self.writers[first:last] if number]
        return [number for readers in self.readers[first:last] for number in readers]

    def _split(self, edge: int) -> int:
        at = bisect_left(self.edges, edge)
        if self.edges[at] != edge:
            self.edges.insert(at, edge)
            self.writers.insert(at, self.writers[at - 1])
            self.readers.insert(at, self.readers[at - 1].copy())
        return at


class Outline:
    """A graph's steps, in the order of their calls. It keeps nothing of the graph alive."""

    def __init__(self, steps: list[StepInfo]) -> None:
        self.steps = steps
        self.named = {job for step in steps for job in step.named}
        self._histories: dict[int, History] | None = None

    def histories(self) -> dict[int, History]:
        """By serial, as they are after the last step. The first call fills in each `exposed`."""
        if self._histories is None:
            self._histories = defaultdict(History)
            for step in self.steps:
                for serial, lo, hi, writes in step.uses:
                    for start, stop in self._histories[serial].add(step.number, lo, hi, writes):
                        step.exposed.append((serial, start, stop, writes))
        return self._histories


class Replay:
    """One replay of `outline`, whose id is `job`. Its steps' ids count on from that.

    For each resource that stands in for another, `places` has that one's serial and an offset.
    """

    def __init__(self, job: int, outline: Outline, places: dict[int, tuple[int, int]]) -> None:
        self.job = job
        self.outline = outline
        self.places = places
        self._stand_ins: dict[int, list[tuple[int, int]]] | None = None

    def after(self, step: StepInfo, stage: Record) -> list[int]:
        """The steps and the other calls that `step` follows. `stage` ran it."""
        after = [self.job + number for number in step.earlier] + step.named
        if stage.hazards is None:
            return after
        self.outline.histories()
        for own, start, stop, writes in step.exposed:
            serial, offset = self.places.get(own) or (own, 0)
            for hazard in stage.hazards.get(serial, ()):
                lo, hi = max(start + offset, hazard.lo), min(stop + offset, hazard.hi)
                if lo < hi and (writes or hazard.wrote):
                    after += _producers(hazard, serial, lo, hi)
        return after

    def shared(self, stage: Record) -> list[int]:
        """The jobs that `stage` followed as a whole, such as its moves and its pipelines."""
        last, named = self.job + len(self.outline.steps), self.outline.named
        return [job for job in _others(stage) if job not in named and not self.job <= job <= last]

    def users(self, serial: int, lo: int, hi: int, wrote: bool) -> list[int]:
        """The ids of the steps that were the last to write those bytes, or that read them since."""
        if self._stand_ins is None:
            self._stand_ins = {}
            for own, (target, offset) in self.places.items():
                self._stand_ins.setdefault(target, []).append((own, offset))
        histories, numbers = self.outline.histories(), []
        for own, offset in [(serial, 0), *self._stand_ins.get(serial, ())]:
            if own in histories:
                numbers += histories[own].users(lo - offset, hi - offset, wrote)
        return [self.job + number for number in numbers]


def after_of(record: Record) -> list[int]:
    """For a job that has a record of its own, which may be a step all the same."""
    replay = record.replay
    if replay is not None:
        step = replay.outline.steps[record.job - replay.job - 1]
        return replay.after(step, record) + replay.shared(record)  # type: ignore[no-any-return]
    if record.hazards is None:
        return record.after
    after = _others(record) + (record.named or [])
    for serial, hazards in record.hazards.items():
        for hazard in hazards:
            after += _producers(hazard, serial, hazard.lo, hazard.hi)
    return after


def _others(record: Record) -> list[int]:
    """Those that it followed, for all that its `hazards` say, for some other reason."""
    noted = {hazard.job for hazards in (record.hazards or {}).values() for hazard in hazards}
    return [job for job in record.after if job not in noted]


def _producers(hazard: Hazard, serial: int, lo: int, hi: int) -> list[int]:
    replay: Replay | None = hazard.replay
    if replay is None:
        return [hazard.job]
    steps = replay.users(serial, lo, hi, hazard.wrote)
    if hazard.wrote and not steps:  # a read of many ranges is ordered as a write
        return replay.users(serial, lo, hi, False)
    return steps
