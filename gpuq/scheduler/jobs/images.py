"""The operands that kernels see through a format: images, samplers and texel buffers.

An image is a resource like any other, whose bytes are its tight texels, so it is ordered, moved,
spilled and spoiled as a buffer is. The VkImage that kernels use is only a cache of those bytes,
in the same block: loaded before a dispatch if it is out of date, and stored after one that writes.
"""

from __future__ import annotations

from typing import cast

from gpuq.device import commands
from gpuq.device.context import Handle
from gpuq.device.formats import Format
from gpuq.device.images import Texture
from gpuq.memory.storage import DeviceMemory
from gpuq.scheduler.core.job import BaseJob
from gpuq.scheduler.jobs.operands import Clones, Operand, Span


class ImageUse:
    """One job's use of one image, through however many bindings."""

    def __init__(self, span: Span) -> None:
        self.span = span
        self.writes = False
        self.version = 0  # of the texels that the job must see
        self.loads = False
        self.texture: Texture | None = None  # from the job's turn until it retires

    def clone(self, clones: Clones) -> ImageUse:
        use: ImageUse = clones.made.setdefault(self, ImageUse(self.span.clone(clones)))
        use.writes = self.writes
        return use

    def loader(self, memory: DeviceMemory) -> BaseJob | None:
        """The unfinished job that fills the texture. It may be a reader, which no hazard orders."""
        replica = self.span.resource.find(memory, self.span.lo, self.span.hi)
        if replica is None or replica.block is None or replica.block.texture is None:
            return None
        return replica.block.texture.loader  # type: ignore[no-any-return]

    def open(self, memory: DeviceMemory, job: BaseJob) -> None:
        block, form = self.span.replica(memory).block, self.span.resource.form
        assert block is not None
        assert form is not None
        if block.texture is None:
            start = block.start + form.nbytes
            block.texture = memory.device.images.create(form, block.allocation, start)
        texture = self.texture = block.texture
        self.loads = texture.version != self.version
        if self.loads:
            texture.loader = job
        texture.version = job.id if self.writes else self.version

    def forget(self) -> None:
        """The job will not run, so the texture may not hold what `open` promised."""
        if self.texture is not None and (self.loads or self.writes):
            self.texture.version = -1

    def close(self, job: BaseJob) -> None:
        if self.texture is not None and self.texture.loader is job:
            self.texture.loader = None
        self.texture = None

    def copy(self, memory: DeviceMemory, load: bool) -> bytes:
        form = self.span.resource.form
        assert form is not None
        assert self.texture is not None
        pack = commands.load_image if load else commands.store_image
        return pack(self.texture.image, *self.span.locate(memory), *form.extent)


class Sampled(Operand):
    """An image, a sampler, or both."""

    def __init__(self, image_use: ImageUse | None, sampler: int) -> None:
        self.image_use = image_use
        self.sampler = sampler

    def clone(self, clones: Clones) -> Sampled:
        return Sampled(self.image_use and self.image_use.clone(clones), self.sampler)

    def descriptor(self, memory: DeviceMemory) -> bytes:
        if self.image_use is None:
            return commands.descriptor(self.sampler, 0, 0)
        assert self.image_use.texture is not None
        return self.image_use.texture.descriptor(self.sampler)


class TexelView(Operand):
    """Another operand's first `nbytes`, as texels. Its view lasts for one job."""

    def __init__(self, source: Operand, nbytes: int, format: Format) -> None:
        self.source = source
        self.nbytes = nbytes
        self.format = format
        self.view: Handle | None = None

    def clone(self, clones: Clones) -> TexelView:
        fresh = TexelView(self.source.clone(clones), self.nbytes, self.format)
        return cast("TexelView", clones.made.setdefault(self, fresh))

    def descriptor(self, memory: DeviceMemory) -> bytes:
        if self.view is None:
            buffer, offset = self.source.locate(memory)
            self.view = memory.device.images.open_view(buffer, offset, self.nbytes, self.format)
        return commands.descriptor(self.view.value, 0, 0)

    def close(self, memory: DeviceMemory) -> None:
        if self.view is not None:
            memory.device.images.close_view(self.view)
            self.view = None
