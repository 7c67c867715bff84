"""Device memory, carved out of a few large allocations.

The pool only keeps the books: its owner allocates chunks, off the loop, and frees them.
"""

from __future__ import annotations

from bisect import bisect_left, insort

from gpuq.device.images import Texture
from gpuq.device.memory import Allocation

# With blocks over half of this on their own, 4,096 allocations reach 128 GiB.
CHUNK_BYTES = 64 << 20


class Block:
    """A run of bytes in a chunk. While taken, commands reach it at (`buffer`, `offset`)."""

    def __init__(self, allocation: Allocation, start: int, size: int) -> None:
        self.allocation = allocation
        self.start = start
        self.size = size
        self.before: Block | None = None
        self.after: Block | None = None
        self.key: tuple[int, int, Block] | None = None  # its entry in the free list, if free
        self.buffer = 0
        self.offset = 0
        self.texture: Texture | None = None  # an image that lies in it, and ends with it


class Pool:
    """Best fit, with free neighbours merged.

    A large block has a chunk to itself, which is never split: one small buffer would otherwise
    keep gigabytes from going back to the driver.
    """

    def __init__(self, alignment: int, limit: int) -> None:
        self.alignment = alignment
        self.chunk_bytes = self.round(min(CHUNK_BYTES, limit // 8))
        self.used = 0
        self.reserved = 0
        self._idle = 0
        self.free: list[tuple[int, int, Block]] = []
        self.serial = 0

    def round(self, nbytes: int) -> int:
        return max(1, (nbytes + self.alignment - 1) // self.alignment) * self.alignment

    def take(self, nbytes: int) -> Block | None:
        size = self.round(nbytes)
        position = bisect_left(self.free, (size,))
        if position == len(self.free):
            return None
        block = self.free[position][2]
        alone = block.allocation.nbytes > self.chunk_bytes
        if alone and (block.size > size + size // 4 or not block.allocation.suits(size)):
            return None
        block.buffer, block.offset = block.allocation.window(block.start, size)
        self._delete(position)
        if not alone and block.size > size:
            rest = Block(block.allocation, block.start + size, block.size - size)
            rest.before, rest.after = block, block.after
            if block.after is not None:
                block.after.before = rest
            block.after, block.size = rest, size
            self._list(rest)
        self.used += block.size
        return block

    def give(self, block: Block) -> None:
        """Take back a block that no submitted command uses any more."""
        block.allocation.close_window(block.buffer)
        if block.texture is not None:
            block.texture.destroy()
            block.texture = None
        self.used -= block.size
        before, after = block.before, block.after
        if after is not None and after.key is not None:
            self._unlist(after)
            self._merge(block, after)
        if before is not None and before.key is not None:
            self._unlist(before)
            self._merge(before, block)
            block = before
        self._list(block)

    def chunks_for(self, sizes: list[int], room: int) -> list[int]:
        """The sizes of new chunks for blocks of `sizes`, whose sum is at most `room`."""
        small = [size for size in sizes if size <= self.chunk_bytes // 2]
        large = [size for size in sizes if size > self.chunk_bytes // 2]
        room = (room - sum(large)) // self.alignment * self.alignment
        count, left = 0, 0
        for size in small:
            if size > left:
                count, left = count + 1, self.chunk_bytes
            left -= size
        if count == 1:
            return [*large, min(self.chunk_bytes, room)]
        # With no room to spare, only a chunk for each block is sure to fit.
        return large + [self.chunk_bytes] * count if count * self.chunk_bytes <= room else sizes

    def add(self, allocation: Allocation) -> None:
        self.reserved += allocation.nbytes
        self._list(Block(allocation, 0, allocation.nbytes))

    def idle(self) -> int:
        """The bytes in chunks that hold nothing."""
        return self._idle

    def trim(self, keep: int) -> list[Allocation]:
        """Forget empty chunks, largest first, down to `keep` bytes of them. Returns them."""
        chunks = []
        for position in range(len(self.free) - 1, -1, -1):
            if self._idle <= keep:
                break
            block = self.free[position][2]
            if block.size == block.allocation.nbytes:
                self._delete(position)
                self.reserved -= block.size
                chunks.append(block.allocation)
        return chunks

    def _list(self, block: Block) -> None:
        self.serial += 1
        block.key = (block.size, self.serial, block)
        insort(self.free, block.key)
        if block.before is None and block.after is None:
            self._idle += block.size

    def _unlist(self, block: Block) -> None:
        assert block.key is not None
        self._delete(bisect_left(self.free, block.key))

    def _delete(self, position: int) -> None:
        block = self.free.pop(position)[2]
        block.key = None
        if block.before is None and block.after is None:
            self._idle -= block.size

    def _merge(self, block: Block, after: Block) -> None:
        block.size += after.size
        block.after = after.after
        if after.after is not None:
            after.after.before = block
        after.before = after.after = None
