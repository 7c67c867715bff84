"""The dispatches that need more than their buffers pushed, and the job that fixes an address."""

from __future__ import annotations

import struct

from gpuq._errors import GpuqError
from gpuq.device import commands
from gpuq.device.descriptors import SetPool, Sheet
from gpuq.memory.storage import Place
from gpuq.scheduler.jobs.buffer_job import DataJob
from gpuq.scheduler.jobs.commands import Dispatch, Launch
from gpuq.scheduler.jobs.images import Picture, TexelView
from gpuq.scheduler.jobs.operands import Operand, Span


class Extras:
    """What a dispatch has beside its descriptors. Each span here is among the job's own too."""

    def __init__(self) -> None:
        self.grid: Span | None = None  # holds the workgroup counts
        self.pointers: list[tuple[int, Span]] = []  # by their offset in the push block
        self.pictures: list[Picture] = []
        self.views: list[TexelView] = []


class GeneralDispatch(Dispatch):
    """Whatever may fail is done as it is admitted, since packing a batch must not."""

    def bind(self, launch: Launch, bound: list[Operand]) -> None:
        Dispatch.bind(self, launch, bound)
        self.extras: Extras | None = None
        self.sheet: Sheet | None = None
        self.push = launch.push

    def extend(self, extras: Extras) -> None:
        self.extras = extras
        self.transfers = extras.grid is not None or len(extras.pictures) > 0

    def enter(self) -> None:
        if self.extras is not None:
            for picture in self.extras.pictures:
                picture.version = picture.span.resource.version
        Dispatch.enter(self)

    def admit(self) -> bool:
        assert self.port is not None
        place = self.port.place
        if self.extras is not None and not self._follow_loaders(self.extras, place):
            return False
        if not DataJob.admit(self):
            return False
        if self.error is None:
            try:
                self.resolve(place)
            except GpuqError as error:
                self.fail(error.with_traceback(None))
        return True

    def fail(self, error: BaseException) -> None:
        DataJob.fail(self, error)
        if self.extras is not None:
            for picture in self.extras.pictures:
                picture.forget()

    def pack(self, place: Place, parts: list[bytes]) -> None:
        launch, extras, loads = self.launch, self.extras, None
        assert launch is not None
        assert launch.program.header is not None
        assert self.bound is not None
        grid = launch.groups
        if extras is not None:
            if extras.grid is not None:
                grid = commands.indirect(*extras.grid.locate(place))
            loads = [each.copy(place, True) for each in extras.pictures if each.loads]
        if loads:
            parts += [*loads, commands.BARRIER_ALL]
        parts.append(launch.program.header)
        parts.append(grid)
        if self.sheet is not None:
            parts.append(self.sheet.packed)
        else:
            for operand in self.bound:
                parts.append(operand.descriptor(place))
        parts.append(self.push)
        if extras is not None:
            stores = [each.copy(place, False) for each in extras.pictures if each.writes]
            if stores:
                parts += [commands.BARRIER_ALL, *stores]

    def leave(self) -> None:
        assert self.port is not None
        self.dissolve(self.port.place)
        Dispatch.leave(self)

    def _follow_loaders(self, extras: Extras, place: Place) -> bool:
        for picture in extras.pictures:
            loader = picture.loader(place)
            if loader is not None and self.shares_queue(loader):
                self.level = max(self.level, loader.level + 1)
            elif loader is not None:
                self.follow(loader)
        return not self.waiting

    def resolve(self, place: Place) -> None:
        """Make the textures, views and sets that `pack` names. Its buffers are pinned by now."""
        assert self.launch is not None
        assert self.bound is not None
        if self.extras is not None:
            for picture in self.extras.pictures:
                picture.open(place, self)
            if self.extras.pointers:
                block = bytearray(self.push)
                for offset, span in self.extras.pointers:
                    struct.pack_into("=Q", block, offset, span.device_address(place))
                self.push = bytes(block)
        sets: SetPool | None = self.launch.program.sets
        if sets is not None:
            descriptors = []
            for operand in self.bound:
                descriptors.append(operand.descriptor(place))
            self.sheet = sets.take(b"".join(descriptors))

    def dissolve(self, place: Place) -> None:
        """Give back what `resolve` took."""
        if self.sheet is not None:
            self.sheet.give_back()
        if self.extras is not None:
            for picture in self.extras.pictures:
                picture.close(self)
            for view in self.extras.views:
                view.close(place)
        self.sheet = self.extras = None


class Fix(DataJob):
    """Gives a buffer memory for good. Its span is empty, so it waits for no other job."""

    def start(self) -> bool:
        assert self.port is not None
        if self.error is None:
            span = self.spans[0]
            try:
                self.value = span.device_address(self.port.place)
            except GpuqError as error:
                self.fail(error.with_traceback(None))
            else:
                span.replica(self.port.place).fixed = True
                span.resource.anchor = self.port.place
        return True
