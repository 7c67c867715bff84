"""The packed batch: commands as byte strings, joined with no padding, in native byte order.

    dispatch   pipeline.header + grid + bindings + push bytes
                 grid      groups(x, y, z), or indirect(buffer, offset)
                 bindings  a descriptor(...) per used binding; if pipeline.sets, what that gives
    base       base(x, y, z), the first workgroup of the dispatch that comes next
    image      load_image(image, buffer, offset, x, y, z) from tight texels, or store_image(...)
    copy       copy(src, src_offset, dst, dst_offset, nbytes)
    fill       fill(buffer, offset, nbytes, word), with offset and nbytes multiples of 4
    barrier    BARRIER_COMPUTE, BARRIER_ALL or BARRIER_END
    kept       execute(handle), which runs commands that `Queue.keep` has recorded
    timestamp  MARK, in the batch's own pool, or stamp(pool, number, stage), which can be kept
    label      label(text), which names the commands up to the next label, for debuggers

Each starts with a 32-bit opcode. _record.h reads the same layouts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from struct import Struct
from typing import NamedTuple

# The room that the encoder has for one dispatch. Devices commonly allow 32 and 256.
MAX_DESCRIPTORS = 64
MAX_PUSH_BYTES = 4096

_OP_DISPATCH, _OP_COPY, _OP_FILL, _OP_BARRIER, _OP_MARK, _OP_LABEL, _OP_EXECUTE = range(1, 8)
_OP_LOAD_IMAGE, _OP_STORE_IMAGE, _OP_BASE, _OP_STAMP = range(16, 20)

_OPCODE = Struct("=I")
# pipeline, layout, the set to push, its descriptors, sets to bind, push size; then the slots
_HEADER = Struct("=I2Q4I")
_SLOT = Struct("=2I")  # binding, VkDescriptorType
_GRID = Struct("=3I2Q")  # counts, or else the buffer and offset that hold them
_COUNTS = Struct("=3I16x")
_BASE = Struct("=4I")
_SET = Struct("=Q")
_TEXELS = Struct("=I3Q3I")
_DESCRIPTOR = Struct("=3Q")  # as VkDescriptorBufferInfo
_COPY = Struct("=I5Q")
_FILL = Struct("=I3QI")
_EXECUTE = Struct("=IQ")
_STAMP = Struct("=IQ2I")
_BARRIER = Struct("=5I")
_LABEL = Struct("=2I")  # the size of the text that follows, with its closing NUL
_LABEL_BYTES = 255

# VkPipelineStageFlagBits, and the VkAccessFlagBits of each stage.
STAGE_INDIRECT, STAGE_COMPUTE, STAGE_TRANSFER, STAGE_HOST = 0x2, 0x800, 0x1000, 0x4000
STAGE_TOP, STAGE_BOTTOM = 0x1, 0x2000
_INDIRECT_READ, _UNIFORM_READ, _SHADER_READ, _SHADER_WRITE = 0x1, 0x8, 0x20, 0x40
_TRANSFER_READ, _TRANSFER_WRITE, _HOST_READ, _HOST_WRITE = 0x800, 0x1000, 0x2000, 0x4000
ACCESS_COMPUTE = _UNIFORM_READ | _SHADER_READ | _SHADER_WRITE
_ACCESS_DEVICE = ACCESS_COMPUTE | _TRANSFER_READ | _TRANSFER_WRITE
_STAGES_DEVICE = STAGE_COMPUTE | STAGE_TRANSFER
_WRITES_DEVICE = _SHADER_WRITE | _TRANSFER_WRITE
# The stages and accesses that a queue lacks if it only transfers.
OF_KERNELS = STAGE_INDIRECT | STAGE_COMPUTE, _INDIRECT_READ | ACCESS_COMPUTE

groups: Callable[[int, int, int], bytes] = _COUNTS.pack
counts: Callable[[bytes], tuple[int, int, int]] = _COUNTS.unpack
base: Callable[[int, int, int], bytes] = functools.partial(_BASE.pack, _OP_BASE)
indirect: Callable[[int, int], bytes] = Struct("=12x2Q").pack
# An image is in the general layout from its first load on. Loading discards what it held.
load_image: Callable[..., bytes] = functools.partial(_TEXELS.pack, _OP_LOAD_IMAGE)
store_image: Callable[..., bytes] = functools.partial(_TEXELS.pack, _OP_STORE_IMAGE)
descriptor: Callable[[int, int, int], bytes] = _DESCRIPTOR.pack
copy: Callable[[int, int, int, int, int], bytes] = functools.partial(_COPY.pack, _OP_COPY)
fill: Callable[[int, int, int, int], bytes] = functools.partial(_FILL.pack, _OP_FILL)
execute: Callable[[int], bytes] = functools.partial(_EXECUTE.pack, _OP_EXECUTE)
stamp: Callable[[int, int, int], bytes] = functools.partial(_STAMP.pack, _OP_STAMP)

# A barrier orders all that came before it on the queue, in earlier batches too.
BARRIER_COMPUTE = _BARRIER.pack(
    _OP_BARRIER, STAGE_COMPUTE, STAGE_COMPUTE, _SHADER_WRITE, ACCESS_COMPUTE
)
BARRIER_ALL = _BARRIER.pack(
    _OP_BARRIER,
    _STAGES_DEVICE | STAGE_INDIRECT,
    _STAGES_DEVICE | STAGE_INDIRECT,
    _WRITES_DEVICE,
    _ACCESS_DEVICE | _INDIRECT_READ,
)
# Waiting for a batch does not make its writes visible to the host. Ending it with this does.
BARRIER_END = _BARRIER.pack(
    _OP_BARRIER,
    _STAGES_DEVICE,
    _STAGES_DEVICE | STAGE_HOST,
    _WRITES_DEVICE,
    _ACCESS_DEVICE | _HOST_READ | _HOST_WRITE,
)
# The time at which all earlier commands had finished.
MARK = _OPCODE.pack(_OP_MARK)


def header(
    pipeline: int,
    layout: int,
    set_number: int,
    slots: Sequence[tuple[int, int]],
    sets: int,
    push_size: int,
) -> bytes:
    """The part that all dispatches of a pipeline share.

    They either push `slots`, each (binding, VkDescriptorType), or bind `sets` descriptor sets.
    """
    fixed = _HEADER.pack(_OP_DISPATCH, pipeline, layout, set_number, len(slots), sets, push_size)
    return fixed + b"".join(_SLOT.pack(*slot) for slot in slots)


def label(text: str) -> bytes:
    cut = text.replace("\0", " ").encode(errors="replace")[:_LABEL_BYTES]
    whole = cut.decode(errors="ignore").encode() + b"\0"  # never half a character
    return _LABEL.pack(_OP_LABEL, len(whole)) + whole


class Descriptor(NamedTuple):
    binding: int
    type: int
    buffer: int
    offset: int
    nbytes: int


class Dispatch(NamedTuple):
    pipeline: int
    layout: int
    set: int
    groups: tuple[int, ...]
    descriptors: tuple[Descriptor, ...]
    push: bytes
    sets: tuple[int, ...]  # by number, with 0 in the gaps
    indirect: tuple[int, int] | None
    base: tuple[int, ...] = (0, 0, 0)


class Texels(NamedTuple):
    loads: bool
    image: int
    buffer: int
    offset: int
    extent: tuple[int, ...]


class Copy(NamedTuple):
    src: int
    src_offset: int
    dst: int
    dst_offset: int
    nbytes: int


class Fill(NamedTuple):
    buffer: int
    offset: int
    nbytes: int
    word: int


class Execute(NamedTuple):
    commands: int


class Barrier(NamedTuple):
    src_stages: int
    dst_stages: int
    src_access: int
    dst_access: int


class Mark(NamedTuple):
    number: int  # counted from 0 in each batch


class Stamp(NamedTuple):
    pool: int
    number: int
    stage: int


class Label(NamedTuple):
    text: bytes


Command = Dispatch | Texels | Copy | Fill | Execute | Barrier | Mark | Stamp | Label


def decode(batch: bytes) -> Iterator[Command]:
    """The commands of `batch`. Raises ValueError at the first that is unknown or cut short."""
    start = at = marks = 0
    first = [0, 0, 0]

    def malformed() -> ValueError:
        return ValueError(f"The batch is malformed at byte {start}.")

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        if at > len(batch):
            raise malformed()
        return batch[at - size : at]

    def read(layout: Struct) -> tuple[int, ...]:
        return layout.unpack(take(layout.size))

    while at < len(batch):
        start = at
        (opcode,) = read(_OPCODE)
        at = start
        if opcode == _OP_DISPATCH:
            _, pipeline, layout, set_number, count, set_count, push_size = read(_HEADER)
            if count > MAX_DESCRIPTORS or push_size > MAX_PUSH_BYTES or (count and set_count):
                raise malformed()
            slots = [read(_SLOT) for _ in range(count)]
            x, y, z, buffer, offset = read(_GRID)
            descriptors = tuple(Descriptor(*slot, *read(_DESCRIPTOR)) for slot in slots)
            sets = tuple(read(_SET)[0] for _ in range(set_count))
            push, source = take(push_size), (buffer, offset) if buffer else None
            bindings = descriptors, push, sets
            yield Dispatch(pipeline, layout, set_number, (x, y, z), *bindings, source, (*first,))
            first = [0, 0, 0]
        elif opcode == _OP_BASE:
            _, *first = read(_BASE)
        elif opcode in (_OP_LOAD_IMAGE, _OP_STORE_IMAGE):
            _, image, buffer, offset, *extent = read(_TEXELS)
            yield Texels(opcode == _OP_LOAD_IMAGE, image, buffer, offset, tuple(extent))
        elif opcode == _OP_COPY:
            yield Copy(*read(_COPY)[1:])
        elif opcode == _OP_FILL:
            yield Fill(*read(_FILL)[1:])
        elif opcode == _OP_EXECUTE:
            yield Execute(*read(_EXECUTE)[1:])
        elif opcode == _OP_BARRIER:
            yield Barrier(*read(_BARRIER)[1:])
        elif opcode == _OP_MARK:
            read(_OPCODE)
            yield Mark(marks)
            marks += 1
        elif opcode == _OP_STAMP:
            yield Stamp(*read(_STAMP)[1:])
        elif opcode == _OP_LABEL and (text := take(read(_LABEL)[1])).endswith(b"\0"):
            yield Label(text[:-1])
        else:
            raise malformed()
