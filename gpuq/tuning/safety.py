"""Which changes to a kernel could fault the device.

Wrong output is caught by running a variant, but a fault must be foreseen. Robust access confines a
kernel to its bound buffers. It does not cover shared memory, local arrays, pointers or arrays of
descriptors, so these rules are about those. Each raises ArgumentError, with the reason and the way
out.
"""

from __future__ import annotations

import math

from gpuq._errors import ArgumentError
from gpuq.device.info import DeviceInfo
from gpuq.tuning.variant import Variant


def free_axes(variant: Variant) -> list[int]:
    """The axes along which its workgroup may be resized.

    Code that knows of its workgroup may count on a fixed size in ways that cannot be seen.
    """
    traits = variant.traits
    return [axis for axis in range(3) if not traits.teamwork or traits.size_ids[axis] is not None]


def check_resize(variant: Variant, size: tuple[int, int, int]) -> None:
    old = variant.kernel.local_size
    if any(size[axis] != old[axis] for axis in {0, 1, 2} - {*free_axes(variant)}):
        raise ArgumentError(
            f"the kernel uses {variant.traits.teamwork}, so its fixed workgroup size stays. "
            "Declare `layout(local_size_x_id = 0) in;` and use gl_WorkGroupSize."
        )


def check_lengths(variant: Variant) -> None:
    """A driver may do anything with an invalid module."""
    if variant.traits.has_empty_array:
        raise ArgumentError("an array in it would have no elements. List larger values.")


def check_shared(given: Variant, variant: Variant, *, listed: bool) -> None:
    """Each shared array must keep its room for each thread. `listed`: the caller chose the size."""
    old, new = given.kernel.local_size, variant.kernel.local_size
    grown = [now for before, now in zip(old, new, strict=True) if now > before]
    for name, shape in variant.traits.shared.items():
        before = given.traits.shared.get(name)
        if before is None:
            continue
        room = min(math.prod(before), math.prod(old)) * math.prod(new)
        cramped = math.prod(shape) * math.prod(old) < room
        if cramped or (shape == before and max(grown, default=0) > min(shape)):
            raise ArgumentError(
                f"the shared array '{name}' could be too short for so many threads. "
                "Size it by gl_WorkGroupSize, or give the kernel its largest size to start from."
            )
        if grown and shape == before and not listed:
            raise ArgumentError(
                f"the shared array '{name}' does not grow with the workgroup. "
                "If it is long enough for larger ones, list them in local_sizes=."
            )


def check_unconfined(given: Variant, variant: Variant, info: DeviceInfo) -> None:
    """A kernel that nothing confines may run only as threads that it was given."""
    means = _unconfined(variant, info)
    if means is None or variant.kernel.local_size == given.kernel.local_size:
        return
    if variant.traits.sees_group:
        raise ArgumentError(
            f"the kernel uses {means}, where nothing checks bounds, and its indices may depend on "
            "the workgroup size. Index by gl_GlobalInvocationID alone, or pass local_sizes=[]."
        )
    if any(new > old for new, old in zip(variant.launched, given.launched, strict=True)):
        raise ArgumentError(
            f"the kernel uses {means}, where nothing checks bounds, and rounding up would run "
            "more threads. Tune with threads= at a multiple of the workgroup size."
        )


def _unconfined(variant: Variant, info: DeviceInfo) -> str | None:
    signature = variant.kernel._signature
    used = [binding for binding in signature.bindings if binding.access != "none"]
    if signature.address_access != "none":
        return "pointers"
    if any(binding.count != 1 for binding in used):
        return "an array of descriptors"
    if variant.traits.indexes_by_thread:
        return "an array of its own, indexed by the thread"
    if "robustImageAccess" not in info.features and any(
        binding.image and binding.image.dim != "buffer" for binding in used
    ):
        return "images"
    if signature.matrices and "cooperativeMatrixRobustBufferAccess" not in info.features:
        return "cooperative matrices"
    return None
