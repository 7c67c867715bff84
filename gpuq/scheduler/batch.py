"""A batch: the jobs of one submission."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from gpuq.log.record import Record
from gpuq.scheduler.jobs.commands import Command

_MOST_NAMES = 8
_by_level = attrgetter("level")


class Batch:
    """Its failed jobs do nothing, but keep their place."""

    def __init__(self, id: int) -> None:
        self.id = id
        self.jobs: list[Command] = []
        self.budget = 0.0  # seconds
        self.charged = 0.0
        self.transfers = False  # whether its barriers must cover the transfer stage
        self.mapped = False  # whether the host will read what it writes
        self.reports = False  # whether any of its jobs does
        self.records: list[Record] | None = None  # if any job has one: those that have been packed
        self.handed_on = False  # whether a job on another device waits for it
        self.marks = 0
        self.submission: Any = None  # what its queue holds of it, unless there was nothing to run
        self.tick = 0
        self.sent_at = 0.0
        self.reported = False  # as suspiciously slow

    def add(self, job: Command) -> None:
        self.jobs.append(job)
        if job.error is None:
            job.charged = job.estimate.seconds
            job.spent += job.charged
            self.budget += job.estimate.budget
            self.charged += job.charged
            self.transfers = self.transfers or job.transfers
            self.mapped = self.mapped or job.mapped
            self.reports = self.reports or job.reports
            if job.record is not None and self.records is None:
                self.records = []

    def sort(self) -> None:
        """By level. A chain, or the work of independent tasks, comes sorted already."""
        level = 0
        for job in self.jobs:
            if job.level < level:
                self.jobs.sort(key=_by_level)
                return
            level = job.level

    def running(self) -> list[Command]:
        return [job for job in self.jobs if job.error is None]


def names(batches: list[Batch]) -> str:
    """What a message calls the jobs of `batches`."""
    jobs = [job for batch in batches for job in batch.running()]
    first: dict[str, int] = {}
    for job in jobs:
        first.setdefault(job.name, job.id)
    shown = [f"{name!r} (job {id})" for name, id in first.items()][:_MOST_NAMES]
    others = len({job.id for job in jobs}) - len(shown)  # slices and chunks have their job's
    more = f" and {others} more" if others else ""
    return ", ".join(shown) + more or "a cancelled job"
