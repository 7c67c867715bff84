"""A scheduler's settings."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuq.device import Selection
    from gpuq.device.adoption import Adoption


@dataclass(frozen=True)
class Options:
    """Checked, with the environment's defaults applied. `Scheduler` says what each means."""

    devices: Selection
    validation: bool
    cache_dir: Path
    loader: str | None
    driver: str | None
    memory_limit: int | None
    migrate: bool
    log: object  # a path, a logger, True or None
    timing: bool
    queues: int
    max_batch_jobs: int
    max_pending_jobs: int
    max_staged_bytes: int
    slow_job_seconds: float
    adoption: Adoption | None = None
