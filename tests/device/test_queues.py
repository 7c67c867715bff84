import dataclasses
import functools
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from gpuq._errors import ClosedError, DeviceLostError, UnsupportedError
from gpuq.device import commands
from gpuq.device.api import Arena
from gpuq.device.commands import BARRIER_ALL, BARRIER_COMPUTE, BARRIER_END, MARK
from gpuq.device.queue import Queue

pytestmark = pytest.mark.usefixtures("either_encoder")

READ_INTO = """
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer X { uint x[]; };
layout(binding = 1) writeonly buffer Y { uint y[]; };
void main() { y[gl_GlobalInvocationID.x] = x[gl_GlobalInvocationID.x]; }
"""


def test_fill_dispatch_and_copy_through_device_memory(open_bench, narrow):
    bench = open_bench(narrow(unified_memory=False))
    inner, add = bench.device.allocate(512, host=False), bench.pipeline()
    outer, words = bench.host(192)
    bench.run(
        commands.fill(inner.buffer, 0, 512, 5),
        BARRIER_ALL,
        bench.add(add, (inner.buffer, 256, 256), 2),
        BARRIER_ALL,
        commands.copy(inner.buffer, 128, outer.buffer, 4, 256),
        commands.copy(inner.buffer, 0, outer.buffer, 0, 0),
        commands.fill(outer.buffer, 0, 0, 9),
    )
    assert words.tolist() == [0] + [5] * 32 + [7] * 32 + [0] * 127


def test_state_is_skipped_only_when_it_is_unchanged(bench):
    add, read_into = bench.pipeline(), bench.pipeline(READ_INTO)
    (a, a_words), (b, b_words), (c, c_words) = (bench.host(64) for _ in range(3))
    steps = [bench.add(add, *step) for step in [(a, 1), (a, 1), (a, 10), (b, 10)]]
    steps += [bench.dispatch(read_into, a, c), bench.add(add, b, 10)]
    bench.run(BARRIER_COMPUTE.join(steps))
    bench.run(bench.add(add, b, 10))
    assert [set(words) for words in (a_words, b_words, c_words)] == [{12}, {30}, {12}]


@pytest.mark.parametrize("hazard", ["READ-AFTER-WRITE", "WRITE-AFTER-READ"])
@pytest.mark.usefixtures("hears_hazards")
def test_the_layer_hears_a_planted_hazard_and_a_barrier_ends_it(bench, heard, hazard):
    read_into = bench.pipeline(READ_INTO)
    a, b, c = (bench.host(64)[0] for _ in range(3))
    second = (b, c) if hazard == "READ-AFTER-WRITE" else (c, a)
    steps = [bench.dispatch(read_into, a, b), bench.dispatch(read_into, *second)]
    bench.run(BARRIER_COMPUTE.join(steps))
    assert heard == []
    bench.run(*steps)
    assert {message[:2] for message in heard} == {("error", f"SYNC-HAZARD-{hazard}")}
    heard.clear()


def test_a_barrier_covers_uniform_reads(bench):
    spread = bench.pipeline("""
        layout(local_size_x = 64) in;
        layout(binding = 0) uniform U { uint u; };
        layout(binding = 1) buffer Y { uint y[]; };
        void main() { y[gl_GlobalInvocationID.x] = u; }""")
    (a, _), (b, words) = bench.host(64), bench.host(64)
    bench.run(bench.add(bench.pipeline(), a, 4), BARRIER_COMPUTE, bench.dispatch(spread, a, b))
    assert set(words) == {4}


def test_a_push_block_of_half_a_word_leaves_the_next_command_whole(bench, make_shader):
    if "storagePushConstant16" not in bench.device.info.features:
        pytest.skip("the device has no 16-bit push constants")
    shader = make_shader("""
        #extension GL_EXT_shader_16bit_storage : require
        layout(binding = 0) buffer X { uint x; };
        layout(push_constant) uniform P { uint16_t amount; };
        void main() { x += uint(amount); }""")
    add = bench.device.create_pipeline(dataclasses.replace(shader, push_size=2))
    memory, words = bench.host(1)
    steps = [bench.dispatch(add, memory, push=struct.pack("=H", n)) for n in (300, 4)]
    bench.run(BARRIER_COMPUTE.join(steps))
    assert words[0] == 304


@pytest.mark.usefixtures("hears_hazards")
def test_a_transfer_queue_names_no_compute_stage(bench, heard):
    info = bench.device.info
    family = dataclasses.replace(info.queue_families[bench.queue.family], uses=("transfer",))
    queue = Queue(bench.device._context, info, family, 0, True)
    memory, words = bench.host(64)
    fills = [commands.fill(memory.buffer, 0, 256, word) for word in (1, 2)]
    bench.run(BARRIER_ALL.join(fills), BARRIER_COMPUTE, queue=queue)
    assert set(words) == {2} and heard == []

    # The family can really compute, so the layer shows that the stage was left out.
    read_into, other = bench.pipeline(READ_INTO), bench.host(64)[0]
    bench.run(fills[0], BARRIER_ALL, bench.dispatch(read_into, memory, other), queue=queue)
    assert {message[1] for message in heard} == {"SYNC-HAZARD-READ-AFTER-WRITE"}
    heard.clear()


def test_marks_rise_and_their_room_grows(bench):
    memory, _ = bench.host(1 << 16)
    step = MARK + commands.fill(memory.buffer, 0, memory.nbytes, 1) + BARRIER_ALL
    times = [time for count in (2, 100, 3) for time in bench.run(step * count, marks=count)]
    assert len(times) == 105 and times == sorted(times) and times[0] < times[-1]
    assert len(bench.run()) == 0


def test_marks_need_timestamps(open_bench, narrow):
    families = [dataclasses.replace(f, timestamp_bits=0) for f in narrow().queue_families]
    bench = open_bench(narrow(queue_families=tuple(families)))
    assert not bench.queue.timed
    with pytest.raises(UnsupportedError, match="no timestamps"):
        bench.run(MARK, marks=1)


def test_a_bad_batch_sends_nothing_and_uses_no_tick(bench, monkeypatch):
    monkeypatch.setattr("gpuq.device.queue._POST_BYTES", 1 << 20)  # all go from this thread
    before = bench.queue.completed()
    memory, words = bench.host(64)
    good = bench.add(bench.pipeline(), memory, 1) + BARRIER_ALL
    parts = [
        good[: -len(BARRIER_ALL)],
        commands.copy(memory.buffer, 0, memory.buffer, 8, 4),
        commands.fill(memory.buffer, 0, 4, 0),
        BARRIER_END,
        MARK,
    ]
    bad = [part[:length] for part in parts for length in range(1, len(part))]
    bad += [bytes(4), commands.header(0, 0, 0, [(0, 7)] * 65, 0, 0) + bytes(4096)]
    bad += [commands.header(0, 0, 0, [], 0, 4100) + bytes(8192)]
    for tail in bad:
        with pytest.raises(ValueError, match=f"malformed at byte {len(good)}\\."):
            bench.queue.submit(good + tail)
    for held, claimed in [(1, 0), (0, 1), (20, 2)]:
        with pytest.raises(ValueError, match=f"holds {held} marks, not {claimed}"):
            bench.queue.submit(good + MARK * held, claimed)
    bench.run(good)
    assert bench.queue.completed() == before + 1 and set(words) == {1}


def test_a_bad_batch_on_the_recorder_thread_is_a_lost_device(open_bench):
    queue = open_bench().queue
    if queue._compiled is None:
        pytest.skip("only the C encoder records on another thread")
    with pytest.raises(DeviceLostError):
        queue.wait(queue.submit(BARRIER_ALL * 1000 + bytes(4)).tick, 30)


def test_a_wait_times_out_and_a_batch_is_released_once(bench):
    queue, last = bench.queue, bench.queue.completed()
    assert queue.wait(last, 0) and not queue.wait(last + 1, 0) and not queue.wait(last + 1, 0.01)
    submission = queue.submit(b"")
    assert queue.wait(submission.tick, float("inf"))
    queue.release(submission)
    with pytest.raises(ValueError, match="already released"):
        queue.release(submission)


def test_threads_share_a_queue(bench):
    add, first = bench.pipeline(), bench.queue.completed() + 1
    memory, words = bench.host(64)
    batch = bench.add(add, memory, 1) + BARRIER_END  # here: a set pool is for one thread

    def work(_):
        submission = bench.queue.submit(batch)
        assert bench.queue.wait(submission.tick, 30)
        bench.queue.release(submission)
        return submission.tick

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(200))) == list(range(first, first + 200))
    assert set(words) == {200} and len(bench.queue._spare) <= 4


def test_a_counter_that_runs_away_is_a_lost_device(open_bench):
    bench = open_bench()
    signal = Arena().struct(
        "VkSemaphoreSignalInfo", semaphore=bench.queue._semaphore.pointer, value=1 << 30
    )
    bench.device._context.call("vkSignalSemaphore", signal)
    for call in (bench.queue.completed, functools.partial(bench.queue.wait, 1, 1)):
        with pytest.raises(DeviceLostError):
            call()


def test_closing_ends_waits_and_destroys_what_is_alive(open_bench):
    bench = open_bench()
    add, (memory, _), queue = bench.pipeline(), bench.host(64), bench.queue
    pending = queue.submit(bench.add(add, memory, 1) + MARK + BARRIER_END, 1)
    started = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(lambda: (started.set(), queue.wait(2, 60)))
        started.wait()
        bench.device.close()
        assert isinstance(waiter.exception(30), ClosedError)
    for call in (
        queue.completed,
        lambda: queue.release(pending),
        lambda: queue.submit(b""),
        lambda: bench.host(1),
        bench.pipeline,
        bench.device.budget,
    ):
        with pytest.raises(ClosedError):
            call()
    memory.free()
    add.destroy()
