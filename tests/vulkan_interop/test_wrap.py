"""Buffers over an application's VkBuffer."""

import numpy as np
import pytest
from support import increment, kernel

import gpuq
from gpuq.vulkan import wrap

MIB = 1 << 20


def add(x, y, **keywords):
    body = kernel("y[i] += x[i];", buffers="uint x, uint y")
    return gpuq.dispatch(body, x, y, y.size, threads=y.size, **keywords)


@pytest.mark.parametrize("size", [64, MIB // 4])
def test_the_two_sides_take_turns(client, size):
    mine = client.buffer(4 * size + 512)
    inside = mine.words[64:-64]
    x = wrap(mine.handle, size, "u4", offset=256)
    client.run(lambda commands: client.fill(commands, mine.handle, 256, 4 * size, 5))
    increment(x)
    increment(x[3:10]).result()
    assert inside[:12].tolist() == [6] * 3 + [7] * 7 + [6] * 2
    inside[:] = np.arange(size)
    assert (gpuq.download(x).result() == np.arange(size)).all()
    gpuq.upload(np.full(size, 8, "u4"), out=x)
    gpuq.fill(x[1:2], 2).result()
    assert inside[1] == 2 and inside.sum() == 8 * size - 6
    assert not mine.words[:64].any() and not mine.words[-64:].any()


def test_it_is_never_spilled_nor_counted_nor_freed(client):
    mine = client.buffer(12 * MIB)
    x = wrap(mine.handle, 3 * MIB, "u4")
    moved = gpuq.stats().bytes_moved
    others = [gpuq.zeros(3 * MIB // 4, "u4") for _ in range(4)]
    for other in others:
        add(other, x[:64])
        increment(x[:64])
    gpuq.synchronize().result()
    assert gpuq.stats().bytes_moved > moved
    assert (mine.words[:64] == 4).all()
    x.free()
    gpuq.trim()
    with pytest.raises(gpuq.ClosedError):
        increment(x)
    client.run(lambda commands: client.fill(commands, mine.handle, 0, 256, 1))
    assert (mine.words[:64] == 1).all()


def test_another_device_reads_what_is_there_now(guest):
    mine = guest.buffer(256)
    x, total = wrap(mine.handle, 64, "u4"), gpuq.zeros(64, "u4", device=1)
    for value in (1, 10):
        mine.words[:] = value
        add(x, total, device=1).result()
    add(x, total, device=1)
    increment(x)
    add(x, total, device=1)
    assert (gpuq.download(total).result() == 1 + 10 + 10 + 11).all()
    assert (gpuq.download(x.to(1)).result() == 11).all()


def test_another_device_cannot_write_it_but_can_be_copied_from(guest):
    mine = guest.buffer(256)
    x, y = wrap(mine.handle, 64, "u4"), gpuq.zeros(64, "u4", device=1)
    for write in (
        lambda: increment(x, device=1),
        lambda: increment(x[1:], device=1),
        lambda: gpuq.upload(np.ones(64, "u4"), out=x, device=1),
        lambda: gpuq.vulkan.record(print, writes=[x], device=1),
    ):
        with pytest.raises(gpuq.ArgumentError, match="can only read"):
            write()
    increment(y, device=1)
    gpuq.copy(y, out=x).result()
    assert (mine.words == 1).all()


def test_a_kernel_reaches_it_by_its_address(guest):
    store = gpuq.Kernel("""#version 450
    #extension GL_EXT_buffer_reference : require
    layout(local_size_x = 1) in;
    layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
    layout(push_constant) uniform P { Word word; };
    void main() { word.value += 3u; }""")
    mine = guest.buffer(512, addressable=True)
    x = wrap(mine.handle, 64, "u4", offset=256)
    gpuq.dispatch(store, x[1:], groups=1)
    gpuq.dispatch(store, x[2:].address, groups=1, writes=[x]).result()
    assert mine.words.tolist() == [0] * 65 + [3, 3] + [0] * 61


def test_bytes_are_wrapped_once_at_a_time(guest):
    mine = guest.buffer(1024)
    first, second = wrap(mine.handle, 128, "u4"), wrap(mine.handle, 128, "u4", offset=512)
    with pytest.raises(gpuq.ArgumentError, match="wrapped already"):
        wrap(mine.handle, 1, offset=256)
    increment(first).result()
    del first
    second.free()
    increment(wrap(mine.handle, 256, "u4")).result()
    assert mine.words.tolist() == [2] * 128 + [1] * 128


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({"buffer": None}, "VkBuffer"),
        ({"offset": 2}, "multiple of"),
        ({"offset": -256}, "multiple of"),
        ({"shape": 1 << 24}, "Check the shape"),
        ({"shape": 0}, "at least 1"),
        ({"dtype": object}, "dtype"),
    ],
)
def test_refusals(guest, arguments, text):
    with pytest.raises(gpuq.ArgumentError, match=text):
        wrap(**{"buffer": guest.buffer(256).handle, "shape": 4} | arguments)
