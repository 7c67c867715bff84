"""Descriptor sets, for the kernels and devices that cannot push their descriptors."""

from __future__ import annotations

import struct
from collections import Counter

from gpuq.device.api import VK, Arena, CData, as_int, ffi
from gpuq.device.context import DeviceContext, Handle

# A descriptor is three 64-bit words, as VkDescriptorBufferInfo and VkDescriptorImageInfo are. For
# each kind, the object that may be destroyed while a set names it, and the word that holds it.
_STRIDE = 24
_MORTAL = {
    "storage_buffer": ("Buffer", 0),
    "uniform_buffer": ("Buffer", 0),
    "storage_texel_buffer": ("BufferView", 0),
    "uniform_texel_buffer": ("BufferView", 0),
    "storage_image": ("ImageView", 1),
    "sampled_image": ("ImageView", 1),
    "combined_image_sampler": ("ImageView", 1),
}
# A pool doubles until it has reached either of these, which is enough for the buffers of a thousand
# tasks. From there on it grows only if all its sets are in use.
_KEPT_SETS, _KEPT_DESCRIPTORS = 1024, 4096
_FIRST_SETS = 4


class LayoutBinding:
    """A binding that holds `length` descriptors."""

    def __init__(self, binding: int, kind: str, length: int) -> None:
        self.binding = binding
        self.kind = kind
        self.length = length
        self.type: int = getattr(VK, f"DESCRIPTOR_TYPE_{kind.upper()}")


class DescriptorSets:
    """One of each set that a pipeline binds. `packed` stands for them in a batch."""

    def __init__(self, sets: list[CData], packed: bytes) -> None:
        self.sets = sets
        self.packed = packed
        self.content: bytes | None = None
        self.objects: list[Handle | None] = []  # those that `content` names
        self.users = 0

    def give_back(self) -> None:
        """Call it once the batch that binds the sets has run, or will never run."""
        self.users -= 1

    def intact(self) -> bool:
        """Equal handles prove nothing: a driver gives a dead object's value to the next."""
        for handle in self.objects:  # noqa: SIM110
            if handle is None or not handle.alive:
                return False
        return True


class SetPool:
    """A pipeline's sets. One is written only while it has no users. For one thread at a time.

    `slots[n]` lists the bindings of set n, whose layout is `layouts[n]`. What the pool makes is
    added to `owned`, which the pipeline destroys.
    """

    def __init__(
        self,
        context: DeviceContext,
        layouts: list[Handle],
        slots: list[list[LayoutBinding]],
        owned: list[Handle],
    ) -> None:
        self.context = context
        self.owned = owned
        self.slots = slots
        self.layouts = [layouts[n].pointer for n in range(len(slots)) if slots[n]]
        self.known: dict[bytes, DescriptorSets] = {}
        self.ring: list[DescriptorSets] = []
        self.hand = 0  # the next to be rewritten
        self.templates: list[CData] = []
        self.mortal: list[tuple[str, int]] = []
        count = 0
        for number in range(len(slots)):
            entries: list[tuple[int, ...]] = []
            for slot in slots[number]:
                entries.append((slot.binding, 0, slot.length, slot.type, count * _STRIDE, _STRIDE))
                if slot.kind in _MORTAL:
                    kind, word = _MORTAL[slot.kind]
                    self.mortal += [(kind, 3 * (count + i) + word) for i in range(slot.length)]
                count += slot.length
            if entries:
                owned.append(_template(context, layouts[number], entries))
                self.templates.append(owned[-1].pointer)
        self.unpack = struct.Struct(f"={3 * count}Q").unpack
        self.kept = min(_KEPT_SETS, _KEPT_DESCRIPTORS // count)

    def take(self, content: bytes) -> DescriptorSets:
        """Sets that hold these packed descriptors, until they are given back."""
        entry = self.known.get(content)
        if entry is None or not entry.intact():
            with self.context.gate:
                entry = self._idle()
                self._write(entry, content)
        entry.users += 1
        return entry

    def _idle(self) -> DescriptorSets:
        size = len(self.ring)
        for _ in range(size):
            if self.hand == size:
                if size < self.kept:
                    break
                self.hand = 0
            entry = self.ring[self.hand]
            self.hand += 1
            if not entry.users:
                return entry
        self._grow(max(size, _FIRST_SETS))
        self.hand = size + 1
        return self.ring[size]

    def _write(self, entry: DescriptorSets, content: bytes) -> None:
        context, words = self.context, self.unpack(content)
        if entry.content is not None and self.known.get(entry.content) is entry:
            del self.known[entry.content]
        for i in range(len(self.templates)):
            context.call(
                "vkUpdateDescriptorSetWithTemplate", entry.sets[i], self.templates[i], content
            )
        entry.objects = [context.named.get((kind, words[at])) for kind, at in self.mortal]
        entry.content = content
        self.known[content] = entry

    def _grow(self, count: int) -> None:
        context, arena, layouts = self.context, Arena(), self.layouts * count
        totals: Counter[int] = Counter()
        for slots in self.slots:
            for slot in slots:
                totals[slot.type] += count * slot.length
        create = arena.struct(
            "VkDescriptorPoolCreateInfo",
            maxSets=len(layouts),
            poolSizeCount=len(totals),
            pPoolSizes=arena.array("VkDescriptorPoolSize", list(totals.items())),
        )
        self.owned.append(context.create("DescriptorPool", create))
        request = arena.struct(
            "VkDescriptorSetAllocateInfo",
            descriptorPool=self.owned[-1].pointer,
            descriptorSetCount=len(layouts),
            pSetLayouts=arena.array("VkDescriptorSetLayout", layouts),
        )
        made = ffi.new("VkDescriptorSet[]", len(layouts))
        context.call("vkAllocateDescriptorSets", request, made)
        for start in range(0, len(layouts), len(self.layouts)):
            sets = list(made[start : start + len(self.layouts)])
            values = iter([as_int(each) for each in sets])
            numbered = [next(values) if slots else 0 for slots in self.slots]
            self.ring.append(DescriptorSets(sets, struct.pack(f"={len(numbered)}Q", *numbered)))


def _template(context: DeviceContext, layout: Handle, entries: list[tuple[int, ...]]) -> Handle:
    arena = Arena()
    create = arena.struct(
        "VkDescriptorUpdateTemplateCreateInfo",
        descriptorUpdateEntryCount=len(entries),
        pDescriptorUpdateEntries=arena.array("VkDescriptorUpdateTemplateEntry", entries),
        templateType=VK.DESCRIPTOR_UPDATE_TEMPLATE_TYPE_DESCRIPTOR_SET,
        descriptorSetLayout=layout.pointer,
    )
    return context.create("DescriptorUpdateTemplate", create)
