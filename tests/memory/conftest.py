import threading

import pytest

import gpuq


class Driver:
    """Watches the memory that one device gets from its driver, and refuses any past `capacity`."""

    def __init__(self, logical, monkeypatch):
        self.logical = logical
        self.capacity = float("inf")
        self.held = self.peak = self.refusals = 0  # device memory
        self.mapped = 0  # all the host memory that it ever allocated
        self.imports = []  # (address, nbytes, an event that is set once it is freed)
        self._lock = threading.Lock()
        self._allocate, self._import_host = logical.allocate, logical.import_host
        monkeypatch.setattr(logical, "allocate", self.allocate)
        monkeypatch.setattr(logical, "import_host", self.import_host)

    def allocate(self, nbytes, *, host):
        if host:
            with self._lock:
                self.mapped += nbytes
            return self._allocate(nbytes, host=True)
        if self.held + nbytes > self.capacity:
            self.refusals += 1
            raise gpuq.OutOfMemoryError("vkAllocateMemory failed: VK_ERROR_OUT_OF_DEVICE_MEMORY")
        self._count(nbytes)
        return _on_free(self._allocate(nbytes, host=False), lambda: self._count(-nbytes))

    def import_host(self, address, nbytes):
        memory, freed = self._import_host(address, nbytes), threading.Event()
        if memory is not None:
            self.imports.append((address, nbytes, freed))
            _on_free(memory, freed.set)
        return memory

    def _count(self, nbytes):
        with self._lock:
            self.held += nbytes
            self.peak = max(self.peak, self.held)


def _on_free(memory, note):
    free = memory.free
    memory.free = lambda: (free(), note())
    return memory


@pytest.fixture
def watch(monkeypatch):
    return lambda device=0: Driver(gpuq.devices()[device]._state.open().logical, monkeypatch)
