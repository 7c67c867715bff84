"""The records of a replay's steps, which are worked out from those of its segments.

A replay runs each segment as one job, and only notes a timestamp for each step. The rest of a
step's event is either the same in every replay, or follows from those times. So it is left to the
writer's thread, and what the replay hands over does not grow with anything but the timestamps.
"""

from __future__ import annotations

from gpuq.device.timestamps import Readings
from gpuq.log.outline import Replay, StepInfo
from gpuq.log.record import Fault, Record


class Run:
    """One run of a segment: the steps from `start` up to `stop`, of those that were sent."""

    def __init__(self, record: Record, start: int, stop: int) -> None:
        self.record = record
        self.start = start
        self.stop = stop
        self.stamps: Readings | None = None  # one at the end of each step


class Steps:
    """One replay of a stage, whose record is `stage`.

    `outline` has them all, each after those that it follows.
    """

    def __init__(self, stage: Record, outline: list[StepInfo], prefix: str) -> None:
        self.stage = stage
        self.outline = outline
        self.replay: Replay = stage.replay
        self.prefix = prefix
        self.sent = outline  # unless some were skipped
        self.runs: list[Run] = []
        self.faults: dict[int, Fault] = {}  # by number
        self.fault: Fault | None = None  # of all the others

    def records(self) -> list[Record]:
        """Call once the stage's own is closed."""
        stage, made = self.stage, {}
        for info in self.outline:
            record = made[info.number] = Record(info.kind, info.nbytes, stage.queued_at)
            record.job, record.name = self.replay.job + info.number, self.prefix + info.label
            record.device, record.done_at = info.device, stage.done_at
            record.fault = self.faults.get(info.number, self.fault)
        for run in self.runs:
            if run.record.started_at:
                _share_out(run, [made[info.number] for info in self.sent[run.start : run.stop]])
        shared = self.replay.shared(stage)
        for info in self.outline:
            record = made[info.number]
            producers = [made[number] for number in info.earlier if number in made]
            self._charge(record, producers)
            record.after = self.replay.after(info, stage)
            if not producers:
                record.after += shared
        return list(made.values())

    def _charge(self, record: Record, producers: list[Record]) -> None:
        """A step waits for those that it follows in its stage, or if none, as the stage does."""
        stage, until = self.stage, record.started_at or record.done_at
        if producers:
            ready_at = stage.queued_at
            for producer in producers:
                ready_at = max(ready_at, producer.ended_at)
            record.dependency = record.lapse(min(ready_at, until))
        else:
            ready_at = stage.started_at or stage.ended_at
            record.waited_like(stage)
        record.turn += record.lapse(until)
        record.ended_at = record.ended_at or ready_at


def _share_out(run: Run, records: list[Record]) -> None:
    """Each step runs from the end of the one before it. With no stamps, each gets the whole."""
    segment = run.record
    for record in records:
        record.ran_like(segment)
        record.done_at = segment.done_at or record.done_at
    if len(records) == 1:
        return
    if run.stamps is None:
        for record in records:
            record.gpu = -1.0
        return
    # The last stamp lies right before the timestamp that ends the segment.
    leads = run.stamps.clock.before_last(run.stamps.counts)
    start = 0.0
    for position in range(len(records)):
        record, lead = records[position], leads[position]
        end = min(max(start, segment.gpu - lead), segment.gpu)
        record.started_at, record.ended_at = segment.started_at + start, segment.started_at + end
        record.gpu, start = end - start, end
