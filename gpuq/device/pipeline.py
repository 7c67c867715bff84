"""Compute pipelines, and their cache on disk."""

from __future__ import annotations

import contextlib
import hashlib
import struct
from pathlib import Path

from gpuq import _cache
from gpuq._errors import DeviceLostError, GpuqError, OutOfMemoryError, ShaderError, UnsupportedError
from gpuq.device import commands
from gpuq.device.api import VK, Arena, CData, ffi
from gpuq.device.context import DeviceContext, Handle
from gpuq.device.descriptors import LayoutBinding, SetPool
from gpuq.device.features import enabled_features
from gpuq.device.info import DeviceInfo
from gpuq.device.support import Shader, pushes_descriptors, used_bindings

# VkPipelineCacheHeaderVersionOne: its size, its version, vendor, device and cache UUID.
_CACHE_HEADER = struct.Struct("<4I16s")
# The least maxPerSetDescriptors that Vulkan allows.
_SURE_DESCRIPTORS = 1024


class Pipeline:
    """A kernel built for one device. `header` starts each of its dispatches in a batch.

    `sets` supplies its descriptor sets, unless its descriptors are pushed.
    """

    def __init__(
        self, context: DeviceContext, handles: list[Handle], header: bytes, sets: SetPool | None
    ) -> None:
        self.header = header
        self.sets = sets
        self._context = context
        self._handles = handles

    def destroy(self) -> None:
        """Call it only once no submitted batch uses the pipeline. Idempotent."""
        self._context.discard(*reversed(self._handles))


def build_pipeline(
    context: DeviceContext, info: DeviceInfo, shader: Shader, folder: Path
) -> Pipeline:
    used, pushes = used_bindings(shader), pushes_descriptors(info, shader)
    # Sets are numbered by position, so empty ones fill the gaps.
    slots: list[list[LayoutBinding]] = [[] for _ in range(used[-1].set + 1 if used else 0)]
    for each in used:
        slots[each.set].append(LayoutBinding(each.binding, each.kind, each.count or 1))
    handles: list[Handle] = []
    try:
        for number, contents in enumerate(slots):
            layout = _set_layout(context, contents, pushes)
            if layout is None:
                raise UnsupportedError(
                    f"{shader.name}: set {number} has {sum(each.length for each in contents)} "
                    f"descriptors, more than {info.name} can hold in one (maxPerSetDescriptors). "
                    "Spread them over several sets."
                )
            handles.append(layout)
        layout = _layout(context, handles, shader.push_size)
        handles.append(layout)
        sets = None if pushes else SetPool(context, handles[: len(slots)], slots, handles)
        pipeline = _compile(context, info, shader, layout, folder)
        handles.append(pipeline)
    except BaseException as error:
        for handle in reversed(handles):
            context.destroy(handle)
        if isinstance(error, GpuqError) and not isinstance(
            error, OutOfMemoryError | DeviceLostError | UnsupportedError
        ):
            raise ShaderError(
                f"{shader.name}: the driver of {info.name} refused to build it. "
                f"Check it with spirv-val, or turn validation on. ({error})"
            ) from error
        raise
    pushed = [(slot.binding, slot.type) for slot in slots[-1]] if pushes and used else []
    number, bound = (max(0, len(slots) - 1), 0) if pushes else (0, len(slots))
    header = commands.header(pipeline.value, layout.value, number, pushed, bound, shader.push_size)
    return Pipeline(context, handles, header, sets)


def _set_layout(context: DeviceContext, slots: list[LayoutBinding], pushes: bool) -> Handle | None:
    """None if the set is too large, which it can be though each kind is within its own limit."""
    arena = Arena()
    bindings = [
        (each.binding, each.type, each.length, VK.SHADER_STAGE_COMPUTE_BIT) for each in slots
    ]
    create = arena.struct(
        "VkDescriptorSetLayoutCreateInfo",
        flags=VK.DESCRIPTOR_SET_LAYOUT_CREATE_PUSH_DESCRIPTOR_BIT_KHR if slots and pushes else 0,
        bindingCount=len(bindings),
        pBindings=arena.array("VkDescriptorSetLayoutBinding", bindings),
    )
    answer = arena.struct("VkDescriptorSetLayoutSupport", supported=True)
    if sum(each.length for each in slots) > _SURE_DESCRIPTORS:
        context.call("vkGetDescriptorSetLayoutSupport", create, answer)
    return context.create("DescriptorSetLayout", create) if answer.supported else None


def _layout(context: DeviceContext, sets: list[Handle], push_size: int) -> Handle:
    arena = Arena()
    whole_words = push_size + -push_size % 4
    ranges = [(VK.SHADER_STAGE_COMPUTE_BIT, 0, whole_words)] if push_size else []
    create = arena.struct(
        "VkPipelineLayoutCreateInfo",
        setLayoutCount=len(sets),
        pSetLayouts=arena.array("VkDescriptorSetLayout", [each.pointer for each in sets]),
        pushConstantRangeCount=len(ranges),
        pPushConstantRanges=arena.array("VkPushConstantRange", ranges),
    )
    return context.create("PipelineLayout", create)


def _compile(
    context: DeviceContext, info: DeviceInfo, shader: Shader, layout: Handle, folder: Path
) -> Handle:
    arena = Arena()
    path = folder / _cache_name(info, shader)
    stored = _read_cache(path, info)
    with contextlib.ExitStack() as temporary:
        code = ffi.cast("uint32_t*", arena.data(shader.spirv))
        create = arena.struct("VkShaderModuleCreateInfo", codeSize=len(shader.spirv), pCode=code)
        module = context.create("ShaderModule", create)
        temporary.callback(context.destroy, module)
        create = arena.struct(
            "VkPipelineCacheCreateInfo",
            initialDataSize=len(stored),
            pInitialData=arena.data(stored) if stored else ffi.NULL,
        )
        cache = context.create("PipelineCache", create)
        temporary.callback(context.destroy, cache)
        stage = arena.struct(
            "VkPipelineShaderStageCreateInfo",
            stage=VK.SHADER_STAGE_COMPUTE_BIT,
            module=module.pointer,
            pName=arena.data(shader.entry.encode()),
            pSpecializationInfo=_specialization(arena, shader),
        )
        _require_subgroups(arena, stage, info, shader)
        create = arena.struct(
            "VkComputePipelineCreateInfo",
            flags=VK.PIPELINE_CREATE_DISPATCH_BASE_BIT if shader.divisible else 0,
            stage=stage[0],
            layout=layout.pointer,
            basePipelineIndex=-1,
        )
        pipeline = context.create(
            "Pipeline", cache.pointer, 1, create, function="vkCreateComputePipelines"
        )
        if not stored:
            with contextlib.suppress(GpuqError):  # the pipeline is good without its cache entry
                _write_cache(context, cache, path)
        return pipeline


def _require_subgroups(arena: Arena, stage: CData, info: DeviceInfo, shader: Shader) -> None:
    size, features = shader.subgroup_size, enabled_features(info)
    full = bool(shader.matrices)  # before SPIR-V 1.6, they are valid only with this flag
    if size in info.subgroups.sizes and "subgroupSizeControl" in features:
        assert size is not None
        stage.pNext = arena.struct(
            "VkPipelineShaderStageRequiredSubgroupSizeCreateInfo", requiredSubgroupSize=size
        )
        full = not shader.local_size[0] % size
    if full and "computeFullSubgroups" in features:
        stage.flags = VK.PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT


def _specialization(arena: Arena, shader: Shader) -> CData:
    if not shader.specialization:
        return ffi.NULL
    entries, data = [], bytearray()
    for constant, value in shader.specialization:
        entries.append((constant, len(data), len(value)))
        data += value.ljust(8, b"\0")  # so that each is aligned, whatever its type
    return arena.struct(
        "VkSpecializationInfo",
        mapEntryCount=len(entries),
        pMapEntries=arena.array("VkSpecializationMapEntry", entries),
        dataSize=len(data),
        pData=arena.data(bytes(data)),
    )


def _cache_name(info: DeviceInfo, shader: Shader) -> str:
    device = (info.vendor_id, info.device_id, sorted(enabled_features(info)))
    driver = (info.driver_name, info.driver_version, info.pipeline_cache_uuid)
    kernel = (shader.key, shader.entry, shader.specialization, shader.divisible)
    return hashlib.sha256(repr((device, driver, kernel)).encode()).hexdigest()


def _read_cache(path: Path, info: DeviceInfo) -> bytes:
    """The entry, or nothing unless it is whole and this driver's. Drivers trust what they get."""
    uuid = bytes.fromhex(info.pipeline_cache_uuid.replace("-", ""))
    header = _CACHE_HEADER.pack(_CACHE_HEADER.size, 1, info.vendor_id, info.device_id, uuid)
    stored = _cache.read(path) or b""
    return stored if stored.startswith(header) else b""


def _write_cache(context: DeviceContext, cache: Handle, path: Path) -> None:
    size = ffi.new("size_t*")
    context.call("vkGetPipelineCacheData", cache.pointer, size, ffi.NULL)
    data = ffi.new("char[]", size[0])
    if context.call("vkGetPipelineCacheData", cache.pointer, size, data) == VK.SUCCESS:
        _cache.write(path, ffi.unpack(data, size[0]))
