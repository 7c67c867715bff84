"""A large module is read once, and its outline gives the same kernel from then on."""

import pytest

from gpuq import _cache
from gpuq.kernel import outline
from gpuq.launch.kernel import Kernel


@pytest.fixture
def large(shader):
    kernel = shader(
        """layout(local_size_x_id = 0) in;
        layout(constant_id = 1) const int N = 2;
        layout(binding = 0) buffer A { float a[N * 3]; };
        layout(binding = 1) buffer B { float b[]; };
        shared float tile[N + gl_WorkGroupSize.x];""",
        "".join(f"tile[0] = a[1] * {n}; b[{n}] = tile[1];" for n in range(100)),
    )
    assert len(kernel.spirv) > outline.MIN_CACHED_BYTES
    return kernel


@pytest.fixture
def entry(large, spirv_cache):
    (entry,) = (spirv_cache.parent / "outlines").iterdir()
    return entry


def test_an_outline_serves_every_specialization(large, entry, monkeypatch):
    assert entry.stat().st_size < len(large.spirv) / 10
    monkeypatch.delattr(outline, "Module")
    kernel = Kernel(large.spirv, constants={"N": 5}, local_size=7)
    assert [(b.name, b.access) for b in kernel.bindings] == [("a", "read"), ("b", "write")]
    assert (kernel.bindings[0]._blocks[0].size, kernel._signature.shared_bytes) == (60, 48)
    assert kernel.spirv == large.spirv


@pytest.mark.parametrize("checksum", ["wrong", "right"])
def test_a_damaged_outline_is_drawn_again(large, entry, checksum):
    whole = entry.read_bytes()
    if checksum == "wrong":
        entry.write_bytes(whole[:-4])
    else:
        _cache.write(entry, _cache.read(entry)[:-4])
    assert Kernel(large.spirv).bindings == large.bindings
    assert entry.read_bytes() == whole


def test_an_outline_of_another_format_is_not_read(large, entry, monkeypatch):
    monkeypatch.setattr(outline, "_FORMAT", outline._FORMAT + 1)
    Kernel(large.spirv)
    assert len(list(entry.parent.iterdir())) == 2
