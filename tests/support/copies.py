"""Control over the host's queue of copies: what it was sent, and when that is seen to end."""

import threading

from gpuq.memory import bounce


class Copies:
    """Stands between a scheduler and its copier. The copies really run."""

    def __init__(self, batcher):
        self._batcher, self._copier = batcher, batcher.queue
        self.batches = []  # each a list of (target, source, nbytes), with no array kept alive
        self._visible = None
        self._opened = threading.Event()
        batcher.queue = self

    def __getattr__(self, name):
        return getattr(self._copier, name)

    @property
    def sizes(self):
        return [nbytes for batch in self.batches for _, _, nbytes in batch]

    def hold(self):
        """From now on, nothing that is sent is seen to end."""
        self._opened.clear()
        self._visible = self._copier.completed()

    def open(self):
        self._visible = None
        self._opened.set()

    def remove(self):
        self.open()
        self._batcher.queue = self._copier

    def submit(self, copies):
        self.batches.append([copy[:3] for copy in copies])
        return self._copier.submit(copies)

    def completed(self):
        visible = self._visible
        return self._copier.completed() if visible is None else visible

    def wait(self, tick, seconds):
        if self._visible is not None and not self._opened.wait(seconds):
            return False
        return self._copier.wait(tick, seconds)


def watch_copies(scheduler):
    return Copies(scheduler._engine.manager.host_batcher)


def with_short_chunks(monkeypatch, chunk_bytes=32 << 10):
    """For schedulers opened from now on, modest arrays take many chunks and wait for room."""
    monkeypatch.setattr(bounce, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(bounce, "DIRECT_BYTES", 3 * chunk_bytes)
    monkeypatch.setattr(bounce, "SLAB_BYTES", 2 * chunk_bytes)
    monkeypatch.setattr(bounce, "LIMIT_BYTES", 4 * chunk_bytes)
