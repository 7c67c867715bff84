"""The job log's format, which docs/logging.md describes.

Adding a key or a kind keeps the version. Changing what one means raises it.
"""

SCHEMA = 1

DONE, FAILED, CANCELLED = EVENTS = ("job.done", "job.failed", "job.cancelled")
WAITS = ("dependency", "turn", "pipeline", "memory")

KEYS = frozenset(
    {
        *("event", "schema", "run", "job", "name", "kind", "device", "stream", "priority"),
        *("queue", "batch", "after", "queued_at", "submitted_at", "started_at", "done_at"),
        *("gpu_us", "bytes", "wait_us", "error", "cause"),
    }
)
# Only in the events of a cluster's workers. Not plain "worker", which applications may have bound.
WORKER = "gpuq_worker"
RESERVED = KEYS | {WORKER}
