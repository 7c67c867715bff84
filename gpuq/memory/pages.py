"""Host pages that devices can import, and so reach by DMA."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial

import numpy as np

from gpuq._errors import OutOfMemoryError
from gpuq._signals import indivisible
from gpuq._warn import size_text
from gpuq.device.device import LogicalDevice
from gpuq.device.memory import Allocation
from gpuq.memory.raw import Array, locate

# The largest minImportedHostPointerAlignment that the specification allows.
_ALIGNMENT = 64 << 10

# Has a function run later, on some thread. Safe to call from a finalizer.
Defer = Callable[[Callable[[], None]], None]


def host_bytes() -> int:
    """The machine's memory, or 0 on Windows, where a GPU's driver reports most of it as a heap."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if os.name == "posix" else 0


def host_array(nbytes: int) -> Array:
    try:
        return np.empty(nbytes, np.uint8)
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"The host has no room for {size_text(nbytes)}. Free some arrays or buffers."
        ) from None


class Pages:
    """Aligned host memory. It belongs to no device, and `np.asarray` of it keeps it alive."""

    def __init__(self, nbytes: int) -> None:
        self.nbytes = -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT
        self.backing = host_array(self.nbytes + _ALIGNMENT)
        self.address = -(-locate(self.backing)[0] // _ALIGNMENT) * _ALIGNMENT
        self.__array_interface__ = {
            "version": 3,
            "data": (self.address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }

    @staticmethod
    def under(array: Array) -> Pages | None:
        """The pages that `array` is a view of, if any."""
        base: object = array
        while isinstance(base, np.ndarray):
            base = base.base
        return base if isinstance(base, Pages) else None


class Imports:
    """One device's imports of pages, each made on first use. Any thread may call `reach`.

    The bytes must outlive their import, so a record holds them until `defer` has run its release.
    """

    def __init__(self, device: LogicalDevice, defer: Defer) -> None:
        self._device = device
        self._defer = defer
        self._lock = threading.Lock()
        self._records: dict[int, tuple[Allocation | None, Array, weakref.ref[Pages]]] = {}

    def reach(self, pages: Pages) -> Allocation | None:
        """The device's view of `pages`, or None if it cannot import them."""
        if pages.address not in self._records:
            with self._lock:
                if pages.address not in self._records:
                    allocation = self._device.import_host(pages.address, pages.nbytes)
                    watch = weakref.ref(pages, partial(self._dropped, pages.address))
                    self._records[pages.address] = (allocation, pages.backing, watch)
        return self._records[pages.address][0]

    def reached(self, pages: Pages) -> bool:
        """Whether `reach` has its answer ready."""
        return pages.address in self._records

    def clear(self) -> None:
        """Let go of every page, once the device is closed."""
        self._records.clear()

    @indivisible
    def _dropped(self, address: int, _: object) -> None:
        self._defer(partial(self._release, address))

    def _release(self, address: int) -> None:
        record = self._records.pop(address, None)
        if record is not None and record[0] is not None:
            record[0].free()
