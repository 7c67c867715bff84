"""The jobs of a replay."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gpuq._errors import GpuqError
from gpuq.graph.segments import Encoding, Reel, Segment
from gpuq.graph.stages import Stage
from gpuq.graph.twins import twin
from gpuq.memory.storage import Place
from gpuq.scheduler.core.device import DeviceState
from gpuq.scheduler.core.job import Work
from gpuq.scheduler.jobs.buffer_job import DataJob
from gpuq.scheduler.jobs.commands import Command
from gpuq.scheduler.jobs.sync import Bundle

if TYPE_CHECKING:
    from gpuq.log.record import Record


def new_replay(home: DeviceState, label: str, stages: list[Stage]) -> Work:
    """The job that runs `stages` once."""
    jobs: list[Work] = []
    for stage in stages:
        job: DataJob
        if stage.loose:
            job = twin(stage.steps[0].job)
            job.spans, job.accesses = stage.spans, stage.accesses
        else:
            job = Replay(label, stage)
        if stage.outside or stage.named:
            job.after = stage.outside + [jobs[position] for position in stage.named]
        jobs.append(job)
    return jobs[0] if len(stages) == 1 and not stages[0].loose else Tour(home, label, jobs)


class Lap(Command):
    """Runs one segment. The replay that sends it ahead holds the buffers."""

    def load(self, reel: Reel, segment: Segment) -> None:
        assert self.port is not None
        assert self.lane is not None
        if segment.encoding is None:
            segment.encoding = Encoding(self.port, reel.steps[segment.start : segment.stop])
        queue = self.port.logical.compute[self.port.rotas.index(self.lane.rota)]
        self.segment: Segment | None = segment
        self.encoding: Encoding | None = segment.encoding
        self.packed = segment.encoding.packed(queue)
        self.estimate, self.transfers = segment.estimate, segment.encoding.transfers

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def pack(self, place: Place, parts: list[bytes]) -> None:
        assert self.encoding is not None
        parts.append(self.packed)
        self.state.barriers += self.encoding.barriers

    def leave(self) -> None:
        if self.error is None and self.segment is not None and self.segment.guesses is not None:
            self.segment.teach(-self.id)  # apart from the numbers of batches
        DataJob.leave(self)
        self.segment = self.encoding = None
        self.packed = b""


class Replay(Lap):
    """One stage, ordered and placed as one job.

    At each of its turns it sends a segment ahead as a lap, and follows that. So other streams get
    their turns in between. It runs the last segment itself, and only then frees its followers.
    """

    def __init__(self, label: str, stage: Stage) -> None:
        Command.__init__(self, stage.port, label, stage.spans, stage.accesses, None)
        self.reel = stage.reel
        self.position = 0  # of the first step that is yet to be sent
        self.segment = self.encoding = None
        self.lap: Lap | None = None  # the latest
        self.records: list[Record] | None = None  # its laps', with timing on

    def enter(self) -> None:
        reel = self.reel
        assert reel is not None
        DataJob.enter(self)
        self.estimate = reel.expected(0)
        if reel.unbuilt:
            reel.unbuilt = [program for program in reel.unbuilt if program.header is None]
            for program in reel.unbuilt:
                self.depend(self.engine.chores.build(program, self))

    def admit(self) -> bool:
        reel = self.reel
        assert reel is not None
        assert self.port is not None
        if not self.admitted:
            if not DataJob.admit(self):
                return False
            if self.error is None:
                reel.locate()
        elif self.port.halt is not None:
            self.fail(self.port.halt)
        elif self.lap is not None and self.lap.error is not None:
            self.fail(self.lap.error)
        if self.error is not None:
            return True
        try:
            segment = reel.segment(self.position)
            if segment.stop == len(reel.steps):
                self.load(reel, segment)
                return True
            self._send_ahead(reel, segment)
        except GpuqError as error:
            self.fail(error.with_traceback(None))
            return True
        return False

    def begun(self) -> bool:
        return self.admitted

    def leave(self) -> None:
        Lap.leave(self)
        self.reel = self.lap = None

    @property
    def gpu_time(self) -> float | None:
        if self.record is None or self.record.gpu < 0:
            return None
        return self.record.gpu + sum([record.gpu for record in self.records or ()])

    def _send_ahead(self, reel: Reel, segment: Segment) -> None:
        assert self.port is not None
        assert self.lane is not None
        lap = Lap(self.port, self.name, [], (), None)
        lap.internal, lap.counted = True, False
        lap.stream, lap.lane, lap.level = self.stream, self.lane, self.level
        lap.load(reel, segment)
        lap.after = None if self.lap is None else [self.lap]
        self.engine.register(lap)
        if self.engine.tracer is not None:
            self.engine.tracer.begin(lap, self)
            assert lap.record is not None
            self.records = self.records or []
            self.records.append(lap.record)
        self.lap, self.position = lap, segment.stop
        self.estimate = reel.expected(segment.stop)
        self.follow(lap)
        self.lane.push(lap)


class Tour(Bundle):
    """A replay that takes several jobs, or none."""

    def __init__(self, home: DeviceState, label: str, jobs: list[Work]) -> None:
        Bundle.__init__(self, home, label, jobs)
        self.spent: float | None = None

    def describe(self) -> tuple[str, int]:
        return "replay", 0

    def begun(self) -> bool:
        return self.sent or any(step.begun() for step in self.steps)

    def leave(self) -> None:
        if self.record is not None and self.error is None:
            self.spent = sum([step.gpu_time or 0.0 for step in self.steps])
        Bundle.leave(self)

    @property
    def gpu_time(self) -> float | None:
        return self.spent
