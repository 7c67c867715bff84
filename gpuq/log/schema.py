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
# Only some events have these. They have a prefix, since applications may have bound the plain word.
WORKER = "gpuq_worker"
TENANT = "gpuq_tenant"
STEPS = "gpuq_steps"
PARTS = "gpuq_parts"
SAMPLE = "gpuq_sample"
RESERVED = KEYS | {WORKER, TENANT, STEPS, PARTS, SAMPLE}
