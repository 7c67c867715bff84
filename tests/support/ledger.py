"""Records what a scheduler sends to its queues, and checks it by Vulkan's rules of order.

The software driver runs commands one by one, so right results say nothing of barriers, and the
validation layer misses write-after-write and atomics. This check knows nothing of jobs or buffers:
it sees commands on physical bytes, barriers, and the timeline values that the host has read.
"""

import struct
import threading
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from gpuq.device import commands
from gpuq.device.api import as_int
from gpuq.memory import raw
from gpuq.scheduler.jobs import moves
from support.copies import watch_copies

# VkPipelineStageFlagBits and VkAccessFlagBits, stated apart from the code under test.
INDIRECT, COMPUTE, TRANSFER, HOST = 0x2, 0x800, 0x1000, 0x4000
_READ = {INDIRECT: 0x1, COMPUTE: 0x20, TRANSFER: 0x800, HOST: 0x2000}
_WRITE = {INDIRECT: 0, COMPUTE: 0x40, TRANSFER: 0x1000, HOST: 0x4000}
# Mapped memory goes by its address, so two devices that import the same pages are seen to meet.
MAPPED = "mapped"
HOST_QUEUE = "host"
_LETTERS = {"none": "", "read": "r", "write": "w", "read_write": "u"}


class Touch(NamedTuple):
    """One command's use of the bytes [lo, hi) of an allocation: "r"ead, "w"rite or "u"pdate."""

    space: object
    lo: int
    hi: int
    stage: int
    use: str

    @property
    def access(self):
        return _READ[self.stage] * (self.use != "w") | _WRITE[self.stage] * (self.use != "r")

    def conflicts(self, other):
        meet = self.space == other.space and self.lo < other.hi and other.lo < self.hi
        return meet and not self.use == other.use == "r"


class Sent(NamedTuple):
    """Each entry is a barrier, or the list of one command's touches."""

    queue: object
    tick: int
    entries: list


class Seen(NamedTuple):
    queue: object
    tick: int


class Copied(NamedTuple):
    """A write by the host that is over at once."""

    touches: list


_ledgers = weakref.WeakSet()


def _copy_now(target, source, nbytes):
    """A move's short copies pass through no queue."""
    ends = (source, "r"), (target, "w")
    for ledger in _ledgers:
        ledger._events.append(Copied([Touch(MAPPED, at, at + nbytes, HOST, u) for at, u in ends]))
    raw.copy(target, source, nbytes)


moves.copy_now = _copy_now


class Ledger:
    """Watches a scheduler that has run nothing yet. `uses` gives each kernel's letters by name.

    Those of any other kernel, such as an op's, come from its signature. An op binds a view from the
    aligned place before it to the end of a word, so those margins do not count as touched.
    """

    def __init__(self, scheduler, uses):
        self._events = []
        self._uses = uses
        self._pipelines = {}
        self._margins = {}
        self._buffers = {}
        self._images = {}  # by the handle of an image, or of its view
        self._sets = {}
        self._kept = {}
        self.executed = 0  # how often a batch has run kept commands
        for state in scheduler._engine.devices:
            self._watch_device(state.open().logical, state.alignment)
        self._watch_host(watch_copies(scheduler))
        _ledgers.add(self)

    def take(self):
        """The events since the last call."""
        events = self._events[:]
        del self._events[: len(events)]
        return events

    def _watch_host(self, queue):
        """Its queue has no barriers, and its copies run in any order."""

        def touches(target, source, nbytes, _, layout):
            # An awkward array's end counts as contiguous, which says nothing of its real bytes.
            awkward = layout and ("r" if layout.gathers else "w")
            return [
                Touch(layout if use == awkward else MAPPED, at, at + nbytes, HOST, use)
                for at, use in ((source, "r"), (target, "w"))
            ]

        def note_sent(tick, copies):
            self._events.append(Sent(HOST_QUEUE, tick, [touches(*copy) for copy in copies]))

        _after(queue, "submit", note_sent)
        self._watch_ticks(queue, HOST_QUEUE)

    def _watch_ticks(self, queue, name):
        seen = 0

        def note_tick(tick):
            nonlocal seen
            if tick != seen:
                self._events.append(Seen(name, tick))
                seen = tick

        _after(queue, "completed", note_tick)
        _after(queue, "wait", lambda done, tick, _: done and note_tick(tick))

    def _watch_device(self, device, alignment):
        def note_pipeline(pipeline, shader):
            (handle,) = struct.unpack_from("=Q", pipeline.header, 4)
            bindings = shader.bindings
            uses = self._uses.get(shader.name) or [_LETTERS[each.access] for each in bindings]
            self._margins[device, handle] = 0 if shader.name in self._uses else alignment
            self._pipelines[device, handle] = {
                each.binding: (use, each.image is not None)
                for each, use in zip(bindings, uses, strict=True)
                if use
            }

        def note_image(texture, form, memory, start):
            _, view, _ = struct.unpack("=3Q", texture.descriptor(0))
            place = memory.buffer, start, device.images.room(form)
            self._images[device, texture.image] = self._images[device, view] = place, form.nbytes

        def note_memory(memory, *_):
            if memory is not None:
                space = MAPPED if memory.address else object()
                self._buffers[device, memory.buffer] = space, memory.address

                def note_window(window, start, _):
                    self._buffers[device, window[0]] = space, memory.address + start - window[1]

                _after(memory, "window", note_window)

        def note_call(_, name, *args):
            if name == "vkUpdateDescriptorSetWithTemplate":
                self._sets[device, as_int(args[1])] = list(struct.iter_unpack("=3Q", args[3]))
                self._events.append(Copied([Touch((device, as_int(args[1])), 0, 1, HOST, "w")]))

        _after(device._context.api, "invoke", note_call)
        _after(device, "create_pipeline", note_pipeline)
        _after(device.images, "create", note_image)
        _after(device, "allocate", note_memory)
        _after(device, "import_host", note_memory)
        for queue in {*device.compute, *device.transfer}:
            self._watch_queue(device, queue)

    def _watch_queue(self, device, queue):
        submit, lock, name = queue.submit, threading.Lock(), object()
        sent = 0

        def note_kept(kept, batch):
            (execute,) = commands.decode(kept.packed)
            self._kept[device, execute] = batch

        def expanded(batch):
            for command in commands.decode(batch):
                if isinstance(command, commands.Execute):
                    self.executed += 1
                    yield from commands.decode(self._kept[device, command])
                else:
                    yield command

        def submitting(batch, marks=0):
            nonlocal sent
            with lock:
                sent += 1
                entries = [self._entry(device, command) for command in expanded(batch)]
                self._events.append(Sent(name, sent, entries))
                submission = submit(batch, marks)
                assert submission.tick == sent
                return submission

        queue.submit = submitting
        _after(queue, "keep", note_kept)
        self._watch_ticks(queue, name)

    def _entry(self, device, command):
        def touch(buffer, offset, nbytes, stage, use):
            space, base = self._buffers[device, buffer]
            return Touch(space, base + offset, base + offset + nbytes, stage, use)

        def bound(descriptor, use, is_image):
            place = self._images[device, descriptor[1]][0] if is_image else descriptor
            whole, margin = touch(*place, COMPUTE, use), self._margins[device, command.pipeline]
            if not margin:
                return whole
            return whole._replace(lo=min(whole.lo + margin, whole.hi - 4), hi=whole.hi - 3)

        match command:
            case commands.Dispatch(indirect=(buffer, offset)):
                rest = self._entry(device, command._replace(indirect=None))
                return [touch(buffer, offset, 12, INDIRECT, "r"), *rest]
            case commands.Dispatch(pipeline=pipeline, sets=(handle,)):
                # The host must not rewrite a set that is in use, any more than the bytes.
                uses = self._pipelines[device, pipeline].values()
                pairs = zip(self._sets[device, handle], uses, strict=True)
                touches = [bound(descriptor, *use) for descriptor, use in pairs]
                return [Touch((device, handle), 0, 1, COMPUTE, "r"), *touches]
            case commands.Dispatch(pipeline=pipeline, descriptors=descriptors):
                uses = self._pipelines[device, pipeline]
                return [
                    bound((d.buffer, d.offset, d.nbytes), *uses[d.binding]) for d in descriptors
                ]
            case commands.Texels(loads, image, buffer, offset, _):
                place, nbytes = self._images[device, image]
                return [
                    touch(buffer, offset, nbytes, TRANSFER, "r" if loads else "w"),
                    touch(*place, TRANSFER, "w" if loads else "r"),
                ]
            case commands.Copy(source, source_offset, target, target_offset, nbytes):
                return [
                    touch(source, source_offset, nbytes, TRANSFER, "r"),
                    touch(target, target_offset, nbytes, TRANSFER, "w"),
                ]
            case commands.Fill(buffer, offset, nbytes, _):
                return [touch(buffer, offset, nbytes, TRANSFER, "w")]
            case commands.Barrier():
                return command
            case commands.Mark() | commands.Stamp() | commands.Label():
                return []
        raise NotImplementedError(f"The ledger does not know what {command} touches.")


def _after(owner, method, note):
    """Has `note(result, *args)` called after each call of one object's method."""
    original = getattr(owner, method)

    def noting(*args, **keywords):
        result = original(*args, **keywords)
        note(result, *args)
        return result

    setattr(owner, method, noting)


@dataclass
class _Pending:
    """A touch that the host has not seen finish, and the stages that barriers have put after it."""

    touch: Touch
    tick: int
    stages: int = 0
    visible: int = 0  # the accesses that can see what it wrote

    def cross(self, barrier):
        if barrier.src_stages & self.touch.stage:
            self.stages |= barrier.dst_stages
            if barrier.src_access & _WRITE[self.touch.stage]:
                for stage in _READ:
                    if barrier.dst_stages & stage:
                        self.visible |= barrier.dst_access & (_READ[stage] | _WRITE[stage])

    def precedes(self, later):
        if self.touch.use == "r":
            return bool(self.stages & later.stage)
        return self.visible & later.access == later.access


def faults(events):
    """A line for each conflicting pair with no covering barrier and no observed completion between.

    Also one for each write to mapped memory that its batch does not make visible to the host.
    """
    pending, found = defaultdict(list), []

    def check(touches, queue):
        for other, earlier in pending.items():
            for first in earlier:
                for second in filter(first.touch.conflicts, touches):
                    if other is not queue:
                        found.append(f"no wait between {first.touch} and {second}")
                    elif not first.precedes(second):
                        found.append(f"no barrier between {first.touch} and {second}")

    for event in events:
        match event:
            case Seen(queue, tick):
                pending[queue] = [each for each in pending[queue] if each.tick > tick]
            case Copied(touches):
                check(touches, None)
            case Sent(queue, tick, entries):
                for entry in entries:
                    if isinstance(entry, commands.Barrier):
                        for each in pending[queue]:
                            each.cross(entry)
                    else:
                        check(entry, queue)
                        pending[queue] += [_Pending(touch, tick) for touch in entry]
                for each in pending[queue] if queue != HOST_QUEUE else ():
                    wrote = each.tick == tick and each.touch.use != "r"
                    if wrote and each.touch.space == MAPPED and not each.visible & _READ[HOST]:
                        found.append(f"the host cannot see {each.touch}")
    return found
