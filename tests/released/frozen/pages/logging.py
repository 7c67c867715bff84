






import json, pathlib
import gpuq
from structlog.contextvars import bound_contextvars

async with gpuq.Scheduler(log="jobs.jsonl"):
    with bound_contextvars(request_id="a41f"):
        job = gpuq.fill(gpuq.empty(1024), 1.0)
    await job

events = map(json.loads, pathlib.Path("jobs.jsonl").read_text().splitlines())
(event,) = (event for event in events if event["job"] == job.id)
assert (event["event"], event["request_id"]) == ("job.done", "a41f")
assert job.gpu_time >= 0  # seconds
