"""Backing one buffer with several allocations, where it is larger than any one may be."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

from gpuq._errors import GpuqError
from gpuq.device.api import VK, Arena, ffi
from gpuq.device.context import DeviceContext, Handle
from gpuq.device.queue import Queue

_FOREVER = 2**64 - 1


def split(size: int, block: int, largest: int) -> list[int]:
    """The fewest pieces that add up to `size`, each whole blocks and at most `largest` bytes."""
    step = max(block, largest // block * block)
    return [min(step, size - start) for start in range(0, size, step)]


def bind(
    context: DeviceContext, queue: Queue, buffer: Handle, pieces: Mapping[Handle, int]
) -> None:
    """Lay allocations of the given sizes end to end under a sparse buffer.

    Binding is work on a queue, in no order with any batch, so this waits for it. Even after a
    failure the driver is done with the buffer and the pieces. Call inside the context's gate.
    """
    arena, binds, offset = Arena(), [], 0
    for memory, size in pieces.items():
        binds.append({"resourceOffset": offset, "size": size, "memory": memory.pointer})
        offset += size
    request = arena.struct(
        "VkBindSparseInfo",
        bufferBindCount=1,
        pBufferBinds=arena.struct(
            "VkSparseBufferMemoryBindInfo",
            buffer=buffer.pointer,
            bindCount=len(binds),
            pBinds=arena.array("VkSparseMemoryBind", binds),
        ),
    )
    fence = context.create("Fence", arena.struct("VkFenceCreateInfo"))
    try:
        with queue.exclusive() as vk_queue:
            context.api.call("vkQueueBindSparse", vk_queue, 1, request, fence.pointer)
        # The wait may be as long as the batches ahead of it, so others keep the use of the queue.
        fences = ffi.new("VkFence[]", [fence.pointer])
        while context.call("vkWaitForFences", 1, fences, True, _FOREVER) == VK.TIMEOUT:
            pass
    except BaseException:
        # A queue that cannot be had or waited for belongs to a lost device, which counts as idle.
        with contextlib.suppress(GpuqError), queue.exclusive() as vk_queue:
            context.api.call("vkQueueWaitIdle", vk_queue)
        raise
    finally:
        context.destroy(fence)
