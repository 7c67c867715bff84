"""The process behind `gpuq.cluster.local`: a scheduler and its workers, all on loopback.

It takes its settings as JSON in its one argument, answers with a line of JSON, and ends when its
input closes, which happens even if its parent is killed.
"""

from __future__ import annotations

import asyncio
import json
import logging
import os
import sys
from typing import TextIO

import dask
from distributed import Scheduler

from gpuq._cluster.service import LOOPBACK, workers
from gpuq._errors import GpuqError
from gpuq._map import ITEMS_PER_DEVICE


async def _serve(answer: TextIO, devices: list[int], log: str | None) -> None:
    scheduler = Scheduler(
        host=LOOPBACK, port=0, protocol="tcp://", dashboard=False, dashboard_address=f"{LOOPBACK}:0"
    )
    async with scheduler:
        try:
            async with workers(
                scheduler.address,
                devices,
                concurrency=ITEMS_PER_DEVICE,
                host=LOOPBACK,
                name="local",
                log=log,
            ):
                answer.write(json.dumps({"address": scheduler.address}) + "\n")
                answer.flush()
                await asyncio.to_thread(sys.stdin.buffer.read)
        except GpuqError as error:
            answer.write(json.dumps({"error": str(error)}) + "\n")


def main() -> None:
    settings = json.loads(sys.argv[1])
    logging.getLogger("distributed").setLevel(logging.WARNING)
    dask.config.set({"distributed.admin.low-level-log-length": 0})  # or it keeps old items
    with os.fdopen(settings.pop("answer"), "w") as answer:
        os.set_inheritable(answer.fileno(), False)
        asyncio.run(_serve(answer, **settings))
