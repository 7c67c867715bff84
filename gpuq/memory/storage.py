"""Which memory holds which bytes of a buffer."""

from __future__ import annotations

from weakref import ref

from gpuq.device.device import LogicalDevice
from gpuq.device.images import ImageForm
from gpuq.memory.pages import Defer, Imports, host_array
from gpuq.memory.pool import Block, Pool
from gpuq.memory.ranges import Ranges
from gpuq.memory.raw import Array
from gpuq.memory.spoilage import Spoilage
from gpuq.memory.staging import Staging


class DeviceMemory:
    """The memory of one open device. Where one is None, the host is meant."""

    def __init__(self, device: LogicalDevice, limit: int, defer: Defer) -> None:
        self.device = device
        limit = min(limit, 8 * device.info.limits.max_allocation)
        self.pool = Pool(device.alignment, limit, device.needs_windows)
        self.staging = Staging(device)
        self.imports = Imports(device, defer)
        self.defer = defer
        self.lost: BaseException | None = None
        self.replicas: set[Replica] = set()
        # Those that may be spares: their storage has another replica too, and eviction has not
        # ruled them out since its last `review`.
        self.shared: set[Replica] = set()


class Replica:
    """Room for a whole buffer in one memory, of which the `valid` ranges are up to date."""

    def __init__(self, storage: Storage, memory: DeviceMemory | None, block: Block | None) -> None:
        # Weak, or its device would keep alive the errors on a storage, their tracebacks, and
        # through those the very buffer whose end should release it.
        self.storage = ref(storage)
        self.memory = memory
        self.block = block
        self.array: Array | None = host_array(storage.nbytes) if memory is None else None
        # The first has never been written, so any bytes will do.
        self.valid = Ranges(0, 0 if storage.replicas else storage.nbytes)
        self.pins = 0  # jobs that count on it staying where it is
        self.fixed = False  # its address is out, so it stays until its storage is freed
        self.used = 0  # the id of the last such job


class Storage:
    """The bytes of a buffer and its views.

    This state changes as jobs are sent, not as they are called, so it describes the data as it
    will be once everything sent has run.
    """

    def __init__(self, nbytes: int) -> None:
        self.init_storage(nbytes)

    def init_storage(self, nbytes: int) -> None:
        self.nbytes = nbytes
        self.replicas: dict[DeviceMemory | None, Replica] = {}
        self.sole: Replica | None = None  # set while one whole replica is all there is to know
        self.spoiled: Spoilage | None = None  # None while every byte is sound
        self.form: ImageForm | None = None  # set if the bytes are an image's texels

    def room(self, memory: DeviceMemory) -> int:
        """The size of its block there. An image keeps its texture behind its texels."""
        if self.form is None:
            return self.nbytes
        return self.nbytes + memory.device.images.room(self.form)

    def add(self, memory: DeviceMemory | None, block: Block | None) -> Replica:
        replica = Replica(self, memory, block)
        self.replicas[memory] = replica
        if memory is not None:
            memory.replicas.add(replica)
        if len(self.replicas) == 1:
            self.sole = replica
        else:
            self.review()
        return replica

    def drop(self, replica: Replica) -> None:
        memory = replica.memory
        del self.replicas[memory]
        if memory is not None and replica.block is not None:
            memory.replicas.discard(replica)
            memory.shared.discard(replica)
            memory.pool.give(replica.block)
        self.review()

    def clear(self) -> None:
        while self.replicas:
            self.drop(next(iter(self.replicas.values())))
        self.spoiled = None

    def review(self) -> None:
        """Bring `sole` and each device's `shared` up to date, after any change to the replicas."""
        alone = len(self.replicas) == 1
        self.sole = None
        for memory, replica in self.replicas.items():
            if alone and not replica.valid.gaps(0, self.nbytes):
                self.sole = replica
            if memory is not None and alone:
                memory.shared.discard(replica)
            elif memory is not None:
                memory.shared.add(replica)

    def written(self, memory: DeviceMemory, lo: int, hi: int) -> None:
        """Record that `memory` alone holds the latest [lo, hi)."""
        for replica in list(self.replicas.values()):
            if replica.memory is memory:
                replica.valid.add(lo, hi)
            else:
                replica.valid.remove(lo, hi)
                if not replica.valid and not replica.pins and not replica.fixed:
                    self.drop(replica)
        self.review()

    def sources(
        self, lo: int, hi: int, near: DeviceMemory | None
    ) -> list[tuple[Replica, int, int]]:
        """Where to read [lo, hi): from `near` if it can be, else the host, else other devices.

        Bytes that nobody holds are left out.
        """
        if self.sole is not None and lo < hi:
            return [(self.sole, lo, hi)]
        wanted, found = Ranges(lo, hi), []
        for memory in dict.fromkeys([near, None, *self.replicas]):
            replica = self.replicas.get(memory)
            if replica is not None:
                for gap in wanted.all():
                    for start, end in replica.valid.within(*gap):
                        found.append((replica, start, end))
                        wanted.remove(start, end)
        return found

    def only_in(self, replica: Replica) -> list[tuple[int, int]]:
        """The ranges that would be lost with `replica`."""
        unique = replica.valid.copy()
        for other in self.replicas.values():
            if other is not replica:
                for lo, hi in other.valid.all():
                    unique.remove(lo, hi)
        return unique.all()

    def spoil(self, lo: int, hi: int, error: BaseException) -> None:
        """Record that [lo, hi) lacks what should have been written, because of `error`."""
        if lo < hi:
            if self.spoiled is None:
                self.spoiled = Spoilage()
            self.spoiled.add(lo, hi, error)

    def unspoil(self, lo: int, hi: int) -> None:
        if self.spoiled is not None and lo < hi:
            self.spoiled.remove(lo, hi)
            if not self.spoiled:
                self.spoiled = None

    def spoiler(self, lo: int, hi: int) -> BaseException | None:
        """The earliest error that spoiled any of [lo, hi)."""
        return self.spoiled.earliest(lo, hi) if self.spoiled is not None and lo < hi else None
