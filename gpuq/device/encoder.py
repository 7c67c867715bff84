"""The encoder's interface, and the Python version of _encoder.c for installs with no C compiler."""

from __future__ import annotations

from typing import Protocol

from gpuq.device import commands
from gpuq.device.api import VK, Arena, CData, error_for, ffi
from gpuq.device.context import DeviceContext, Handle

_FAMILY_IGNORED = 0xFFFFFFFF


class Encoder(Protocol):
    """Turns batches into Vulkan commands for one queue. Handles are passed as integers."""

    def submit(self, command_buffer: int, queries: int, marks: int, batch: bytes, /) -> int:
        """Record and submit `batch`, and return its tick. One thread at a time."""

    def keep(self, command_buffer: int, batch: bytes, /) -> None:
        """Record `batch`, which has no marks, into a secondary command buffer."""

    def completed(self) -> int:
        """The tick of the last finished batch."""

    def wait(self, tick: int, nanoseconds: int, /) -> bool:
        """Block without the GIL, and say whether the driver reports `tick` as finished."""

    def reset(self, queries: int, marks: int, /) -> None:
        """Clear a pool that stamps will write to. `submit` does so for a batch's own."""

    def timestamps(self, queries: int, marks: int, /) -> list[int]:
        """The raw marks of a finished batch."""

    def close(self) -> None:
        """Make later calls raise ClosedError."""


class PythonEncoder:
    """It leaves out of barriers the stages and accesses that the queue lacks."""

    def __init__(
        self,
        context: DeviceContext,
        queue: CData,
        semaphore: Handle,
        no_stages: int,
        no_access: int,
    ) -> None:
        self._context = context
        self._queue = queue
        self._semaphore = semaphore.pointer
        self._stages = ~no_stages
        self._access = ~no_access
        self._tick = 0

    def submit(self, command_buffer: int, queries: int, marks: int, batch: bytes, /) -> int:
        decoded = _decode(batch, marks)
        call, arena = self._context.api.call, Arena()
        target, pool = ffi.cast("VkCommandBuffer", command_buffer), ffi.cast("VkQueryPool", queries)
        begin = arena.struct(
            "VkCommandBufferBeginInfo", flags=VK.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        submit = arena.struct(
            "VkSubmitInfo",
            pNext=arena.struct(
                "VkTimelineSemaphoreSubmitInfo",
                signalSemaphoreValueCount=1,
                pSignalSemaphoreValues=arena.array("uint64_t", [self._tick + 1]),
            ),
            commandBufferCount=1,
            pCommandBuffers=arena.array("VkCommandBuffer", [target]),
            signalSemaphoreCount=1,
            pSignalSemaphores=arena.array("VkSemaphore", [self._semaphore]),
        )
        with self._context.gate:
            if marks:
                self._context.call("vkResetQueryPool", pool, 0, marks)
            self._fill(target, begin, pool, decoded)
            call("vkQueueSubmit", self._queue, 1, submit, ffi.NULL)
            self._tick += 1
        return self._tick

    def keep(self, command_buffer: int, batch: bytes, /) -> None:
        decoded, arena = _decode(batch, 0), Arena()
        begin = arena.struct(
            "VkCommandBufferBeginInfo",
            flags=VK.COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT,
            pInheritanceInfo=arena.struct("VkCommandBufferInheritanceInfo"),
        )
        with self._context.gate:
            self._fill(ffi.cast("VkCommandBuffer", command_buffer), begin, ffi.NULL, decoded)

    def completed(self) -> int:
        with self._context.gate:
            value: int = self._context.get(
                "vkGetSemaphoreCounterValue", "uint64_t", self._semaphore
            )
        # Some drivers report a lost device as a counter of UINT64_MAX. A batch may finish just
        # before `submit` has counted it, hence the 1.
        if value > self._tick + 1:
            raise error_for("vkGetSemaphoreCounterValue", VK.ERROR_DEVICE_LOST)
        return value

    def wait(self, tick: int, nanoseconds: int, /) -> bool:
        arena = Arena()
        request = arena.struct(
            "VkSemaphoreWaitInfo",
            semaphoreCount=1,
            pSemaphores=arena.array("VkSemaphore", [self._semaphore]),
            pValues=arena.array("uint64_t", [tick]),
        )
        with self._context.gate:
            return bool(self._context.call("vkWaitSemaphores", request, nanoseconds) == VK.SUCCESS)

    def reset(self, queries: int, marks: int, /) -> None:
        with self._context.gate:
            self._context.call("vkResetQueryPool", ffi.cast("VkQueryPool", queries), 0, marks)

    def timestamps(self, queries: int, marks: int, /) -> list[int]:
        pool, values = ffi.cast("VkQueryPool", queries), ffi.new("uint64_t[]", marks)
        flags = VK.QUERY_RESULT_64_BIT | VK.QUERY_RESULT_WAIT_BIT
        with self._context.gate:
            self._context.call("vkGetQueryPoolResults", pool, 0, marks, 8 * marks, values, 8, flags)
        return list(values)

    def close(self) -> None:
        """The context's gate, which every call enters, is already closed."""

    def _fill(
        self, target: CData, begin: CData, pool: CData, decoded: list[commands.Command]
    ) -> None:
        self._context.api.call("vkBeginCommandBuffer", target, begin)
        try:
            self._record(target, pool, decoded)
        finally:
            self._context.api.call("vkEndCommandBuffer", target)

    def _record(self, target: CData, pool: CData, decoded: list[commands.Command]) -> None:
        call, last = self._context.api.call, VK.PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT
        previous, labelled = None, False
        for command in decoded:
            match command:
                case commands.Dispatch():
                    self._dispatch(target, command, previous)
                    previous = command
                case commands.Texels():
                    self._texels(target, command)
                case commands.Barrier():
                    self._barrier(target, command)
                case commands.Copy(src, src_offset, dst, dst_offset, nbytes) if nbytes:
                    region = ffi.new("VkBufferCopy*", (src_offset, dst_offset, nbytes))
                    call("vkCmdCopyBuffer", target, _buffer(src), _buffer(dst), 1, region)
                case commands.Fill(buffer, offset, nbytes, word) if nbytes:
                    call("vkCmdFillBuffer", target, _buffer(buffer), offset, nbytes, word)
                case commands.Execute(kept):
                    call("vkCmdExecuteCommands", target, 1, [ffi.cast("VkCommandBuffer", kept)])
                    previous = None  # it leaves everything unbound
                case commands.Mark(number):
                    call("vkCmdWriteTimestamp", target, last, pool, number)
                case commands.Stamp(own, number, stage):
                    call("vkCmdWriteTimestamp", target, stage, ffi.cast("VkQueryPool", own), number)
                case commands.Label(text):
                    if labelled:
                        call("vkCmdEndDebugUtilsLabelEXT", target)
                    arena, labelled = Arena(), True
                    label = arena.struct("VkDebugUtilsLabelEXT", pLabelName=arena.data(text))
                    call("vkCmdBeginDebugUtilsLabelEXT", target, label)
        if labelled:
            call("vkCmdEndDebugUtilsLabelEXT", target)

    def _dispatch(
        self, target: CData, command: commands.Dispatch, previous: commands.Dispatch | None
    ) -> None:
        call, point = self._context.api.call, VK.PIPELINE_BIND_POINT_COMPUTE
        layout = ffi.cast("VkPipelineLayout", command.layout)
        if previous is None or previous.pipeline != command.pipeline:
            previous = None
            call("vkCmdBindPipeline", target, point, ffi.cast("VkPipeline", command.pipeline))
        if command.descriptors and not (previous and previous.descriptors == command.descriptors):
            count = len(command.descriptors)
            ranges = ffi.new("VkDescriptorBufferInfo[]", count)
            writes = ffi.new("VkWriteDescriptorSet[]", count)
            for at, each in enumerate(command.descriptors):
                ranges[at] = (_buffer(each.buffer), each.offset, each.nbytes)
                write = writes[at]
                write.sType = VK.STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET
                write.dstBinding, write.descriptorType = each.binding, each.type
                write.descriptorCount, write.pBufferInfo = 1, ranges + at
            call("vkCmdPushDescriptorSetKHR", target, point, layout, command.set, count, writes)
        if not (previous and previous.sets == command.sets):
            for number, handle in enumerate(command.sets):
                if handle:
                    one = [ffi.cast("VkDescriptorSet", handle)]
                    bind = "vkCmdBindDescriptorSets"
                    call(bind, target, point, layout, number, 1, one, 0, ffi.NULL)
        if command.push and not (previous and previous.push == command.push):
            words = command.push + bytes(-len(command.push) % 4)
            stage = VK.SHADER_STAGE_COMPUTE_BIT
            call("vkCmdPushConstants", target, layout, stage, 0, len(words), words)
        if command.indirect:
            call("vkCmdDispatchIndirect", target, _buffer(command.indirect[0]), command.indirect[1])
        elif any(command.base):
            call("vkCmdDispatchBase", target, *command.base, *command.groups)
        else:
            call("vkCmdDispatch", target, *command.groups)

    def _texels(self, target: CData, command: commands.Texels) -> None:
        call, arena = self._context.api.call, Arena()
        image, buffer = ffi.cast("VkImage", command.image), _buffer(command.buffer)
        color, general = VK.IMAGE_ASPECT_COLOR_BIT, VK.IMAGE_LAYOUT_GENERAL
        whole = arena.struct(
            "VkBufferImageCopy",
            bufferOffset=command.offset,
            imageSubresource=(color, 0, 0, 1),
            imageExtent=command.extent,
        )
        if not command.loads:
            call("vkCmdCopyImageToBuffer", target, image, general, buffer, 1, whole)
            return
        discard = arena.struct(
            "VkImageMemoryBarrier",
            dstAccessMask=VK.ACCESS_TRANSFER_WRITE_BIT,
            oldLayout=VK.IMAGE_LAYOUT_UNDEFINED,
            newLayout=general,
            srcQueueFamilyIndex=_FAMILY_IGNORED,
            dstQueueFamilyIndex=_FAMILY_IGNORED,
            image=image,
            subresourceRange=(color, 0, 1, 0, 1),
        )
        stage, none = commands.STAGE_TRANSFER, (0, ffi.NULL)
        call("vkCmdPipelineBarrier", target, stage, stage, 0, *none, *none, 1, discard)
        call("vkCmdCopyBufferToImage", target, buffer, image, general, 1, whole)

    def _barrier(self, target: CData, command: commands.Barrier) -> None:
        stages = command.src_stages & self._stages, command.dst_stages & self._stages
        if all(stages):
            access = command.src_access & self._access, command.dst_access & self._access
            memory = ffi.new(
                "VkMemoryBarrier*", (VK.STRUCTURE_TYPE_MEMORY_BARRIER, ffi.NULL, *access)
            )
            self._context.api.call(
                "vkCmdPipelineBarrier", target, *stages, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL
            )


def _decode(batch: bytes, marks: int) -> list[commands.Command]:
    decoded = list(commands.decode(batch))
    found = sum(isinstance(command, commands.Mark) for command in decoded)
    if found != marks:
        raise ValueError(f"The batch holds {found} marks, not {marks}.")
    return decoded


def _buffer(value: int) -> CData:
    return ffi.cast("VkBuffer", value)
