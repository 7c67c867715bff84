"""Ways to make a device act as another kind."""

import collections
import dataclasses
import threading

from gpuq.device import device


def without(name):
    return lambda info: dataclasses.replace(
        info,
        unified_memory=False,
        extensions=tuple(each for each in info.extensions if each != name),
        features=tuple(each for each in info.features if each != name),
    )


def unified(info):
    """Device memory is mapped. A discrete GPU can act so by keeping its buffers on the host."""
    if info.unified_memory:
        return info

    def local(kind):
        return dataclasses.replace(kind, device_local=True) if kind.mappable else kind

    heaps = tuple(dataclasses.replace(h, types=tuple(map(local, h.types))) for h in info.heaps)
    return dataclasses.replace(info, unified_memory=True, heaps=heaps)


def coarse(info):
    limits = dataclasses.replace(info.limits, storage_alignment=256, uniform_alignment=256)
    return dataclasses.replace(info, unified_memory=False, limits=limits)


# For `open_scheduler(narrow=...)`.
NARROWINGS = {
    "plain robust access": without("robustBufferAccess2"),
    "no host import": without("VK_EXT_external_memory_host"),
    "no push descriptors": without("VK_KHR_push_descriptor"),
    "unified memory": unified,
    "256-byte alignment": coarse,
}


def with_several_queues(monkeypatch):
    """Gives devices compute and transfer queues with a timeline each, all on one real queue.

    The software driver has only one, and would otherwise never see a job wait for another queue.
    """
    create, queue_type, lock = device._create, device.Queue, threading.Lock()

    def first(families):
        return next(family for family in families if "compute" in family.uses), 0

    def queue(*args):
        made = queue_type(*args)
        made._lock = lock
        return made

    def create_with_one(instance, physical, info, counts):
        return create(instance, physical, info, collections.Counter(list(counts)))

    monkeypatch.setattr(device, "place_compute", lambda families, count: [first(families)] * count)
    monkeypatch.setattr(device, "place_transfer", lambda families: [first(families)] * 2)
    monkeypatch.setattr(device, "_create", create_with_one)
    monkeypatch.setattr(device, "Queue", queue)


WAVE = 128  # workgroups


def with_small_waves(info):
    """So that a grid of 65,536 threads can be sliced, whatever the GPU."""
    limits = dataclasses.replace(info.limits, cores=WAVE, threads_per_core=1)
    return dataclasses.replace(info, limits=limits, unified_memory=False)
