"""A submission whose commands somebody else records."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from gpuq._errors import GpuqError
from gpuq.device.api import VK, Arena, CData, as_int, ffi
from gpuq.device.context import DeviceContext, Handle
from gpuq.device.queue import Queue

_FOREVER = 2**64 - 1


def run(context: DeviceContext, queue: Queue, record: Callable[[int], None]) -> None:
    """Have `record` fill a new VkCommandBuffer, submit it, and wait. If it raises, nothing is sent.

    The pool is the call's own, so `record` needs no lock, and leaves no state for a batch to meet.
    """
    call, arena = context.api.call, Arena()
    with context.gate, contextlib.ExitStack() as temporary:
        create = arena.struct(
            "VkCommandPoolCreateInfo",
            flags=VK.COMMAND_POOL_CREATE_TRANSIENT_BIT,
            queueFamilyIndex=queue.family,
        )
        pool = context.create("CommandPool", create)
        temporary.callback(context.destroy, pool)
        fence = context.create("Fence", arena.struct("VkFenceCreateInfo"))
        temporary.callback(context.destroy, fence)
        request = arena.struct(
            "VkCommandBufferAllocateInfo", commandPool=pool.pointer, commandBufferCount=1
        )
        target = context.get("vkAllocateCommandBuffers", "VkCommandBuffer", request)
        begin = arena.struct(
            "VkCommandBufferBeginInfo", flags=VK.COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT
        )
        call("vkBeginCommandBuffer", target, begin)
        _barrier(context, target)
        record(as_int(target))
        _barrier(context, target)
        call("vkEndCommandBuffer", target)
        submit = arena.struct(
            "VkSubmitInfo",
            commandBufferCount=1,
            pCommandBuffers=arena.array("VkCommandBuffer", [target]),
        )
        with queue.exclusive() as vk_queue:
            call("vkQueueSubmit", vk_queue, 1, submit, fence.pointer)
        _wait(context, queue, fence)


def _wait(context: DeviceContext, queue: Queue, fence: Handle) -> None:
    fences = ffi.new("VkFence[]", [fence.pointer])
    try:
        while context.call("vkWaitForFences", 1, fences, True, _FOREVER) == VK.TIMEOUT:
            pass
    except GpuqError:
        # The commands must not outlive their pool. A lost device counts as idle.
        with queue.exclusive() as vk_queue:
            context.api.invoke("vkQueueWaitIdle", vk_queue)
        raise
    queue.completed()  # a wait may succeed on a lost device, and this does not


def _barrier(context: DeviceContext, target: CData) -> None:
    """The widest there is, since the recorded commands may be of any stage."""
    stages, writes = VK.PIPELINE_STAGE_ALL_COMMANDS_BIT, VK.ACCESS_MEMORY_WRITE_BIT
    reach = writes | VK.ACCESS_MEMORY_READ_BIT | VK.ACCESS_HOST_READ_BIT | VK.ACCESS_HOST_WRITE_BIT
    memory = ffi.new(
        "VkMemoryBarrier*", (VK.STRUCTURE_TYPE_MEMORY_BARRIER, ffi.NULL, writes, reach)
    )
    later = stages | VK.PIPELINE_STAGE_HOST_BIT
    context.api.call(
        "vkCmdPipelineBarrier", target, stages, later, 0, 1, memory, 0, ffi.NULL, 0, ffi.NULL
    )
