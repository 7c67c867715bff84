"""A public name stays for good, so changing one has to be a change to this file too."""

import inspect
import pickle
import types

import pytest

import gpuq

ERRORS = {
    "ArgumentError": (ValueError,),
    "ClosedError": (),
    "DependencyError": (),
    "DeviceLostError": (),
    "GpuqError": (Exception,),
    "JobCancelledError": (),
    "NoDeviceError": (),
    "OutOfMemoryError": (MemoryError,),
    "ShaderError": (),
    "UnsupportedError": (),
}
CLASSES = {
    "Graph",
    "Image",
    "Buffer",
    "Device",
    "DeviceInfo",
    "Job",
    "Kernel",
    "Scheduler",
    "Stats",
    "Stream",
}
SIGNATURES = {
    "asarray": "(array, dtype=None, *, device=None)",
    "copy": "(buffer, *, out)",
    "current_device": "()",
    "current_stream": "(device=None)",
    "devices": "()",
    "dispatch": "(kernel, /, *args, threads=None, groups=None, device=None, name=None, after=(), "
    "reads=(), writes=(), **named)",
    "download": "(buffer, *, out=None)",
    "empty": "(shape, dtype='float32', *, device=None)",
    "empty_like": "(buffer, *, device=None)",
    "fill": "(buffer, value)",
    "pinned": "(shape, dtype='float32')",
    "record": "(before=None)",
    "recorded": "(function)",
    "stats": "(device=None)",
    "synchronize": "(device=None)",
    "trim": "(device=None)",
    "tune": "(kernel, args, *, threads, local_sizes=None, constants=None, defines=None)",
    "upload": "(array, *, out=None, device=None)",
    "use": "(device)",
    "zeros": "(shape, dtype='float32', *, device=None)",
    "zeros_like": "(buffer, *, device=None)",
}
OTHERS = {"batched", "configure", "imap", "map", "scope"}


def test_the_export_list():
    assert sorted(gpuq.__all__) == sorted({*ERRORS, *CLASSES, *SIGNATURES, *OTHERS})


def test_nothing_else_is_public():
    public = {name for name in dir(gpuq) if not name.startswith("_")}
    assert public - {"cluster", "ops", "vulkan"} == set(gpuq.__all__)


def test_the_cluster_module():
    assert gpuq.cluster.__all__ == ["imap", "local", "map"]


def test_the_vulkan_module():
    assert gpuq.vulkan.__all__ == ["Handles", "Recording", "handles", "record", "wrap"]
    assert all(getattr(gpuq.vulkan, name).__doc__ for name in gpuq.vulkan.__all__)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    parameters = inspect.signature(getattr(gpuq, name)).parameters.values()
    bare = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
    assert str(bare) == SIGNATURES[name]


def test_every_export_has_help():
    assert [name for name in gpuq.__all__ if not getattr(gpuq, name).__doc__] == []


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (gpuq.Buffer, "address device dtype free nbytes ndim reshape shape size to view"),
        (gpuq.Image, "device dtype format free nbytes sampled shape"),
        (gpuq.Graph, "free replay"),
        (gpuq.Device, "index info kind name uuid"),
        (gpuq.Scheduler, "adopt close"),
        (gpuq.vulkan.Recording, "command_buffer locate"),
        (gpuq.Stream, "device id ready synchronize"),
    ],
)
def test_public_members(kind, names):
    members = {name: value for name, value in vars(kind).items() if not name.startswith("_")}
    assert sorted(members) == names.split()
    assert not any(isinstance(value, types.MemberDescriptorType) for value in members.values())


@pytest.mark.parametrize("name", ERRORS)
def test_errors_share_a_base_and_cross_processes(name):
    kind = getattr(gpuq, name)
    assert all(issubclass(kind, base) for base in (gpuq.GpuqError, *ERRORS[name]))
    assert kind.__module__ == "gpuq"
    error = pickle.loads(pickle.dumps(kind("why")))
    assert (type(error), str(error)) == (kind, "why")
