"""Jobs whose commands an application records."""

import json
import threading

import pytest
from support import increment

import gpuq
from gpuq.vulkan import record

PATIENCE = 60


def filler(client, buffer, word):
    def fill(recording):
        client.fill(recording.command_buffer, *recording.locate(buffer), buffer.nbytes, word)

    return fill


def test_it_takes_its_place_among_kernels(client):
    x, y = gpuq.zeros(64, "u4"), gpuq.zeros(64, "u4")

    def copy(recording):
        client.copy(recording.command_buffer, recording.locate(x), recording.locate(y), x.nbytes)

    for _ in range(10):
        increment(x)
        record(copy, reads=[x], writes=[y])
        increment(y)
        gpuq.copy(y, out=x)
    record(filler(client, x[5:7], 99), writes=[x[4:]])
    increment(x)
    assert gpuq.download(x).result().tolist() == [21] * 5 + [100] * 2 + [21] * 57


def test_its_data_comes_from_another_device_and_goes_to_a_wrapped_buffer(guest):
    mine, far = guest.buffer(512), gpuq.zeros(64, "u4", device=1)
    near = gpuq.vulkan.wrap(mine.handle, 64, "u4", offset=256)
    increment(far, device=1)

    def copy(recording):
        guest.copy(recording.command_buffer, recording.locate(far), recording.locate(near), 256)

    record(copy, reads=[far], writes=[near]).result()
    assert mine.words.tolist() == [0] * 64 + [1] * 64


@pytest.mark.parametrize("error", [KeyError("k"), SystemExit(), gpuq.DeviceLostError("not so")])
def test_an_exception_fails_that_job_and_its_readers_alone(guest, error):
    mine, other = guest.buffer(256), gpuq.zeros(4, "u4")
    x = gpuq.vulkan.wrap(mine.handle, 64, "u4")

    def broken(recording):
        filler(guest, x, 1)(recording)
        raise error

    job, reader = record(broken, writes=[x]), record(pytest.fail, reads=[x])
    increment(other)
    with pytest.raises(gpuq.GpuqError, match="broken") as caught:
        job.result(PATIENCE)
    assert caught.value.__cause__ is error
    with pytest.raises(gpuq.DependencyError):
        reader.result(PATIENCE)
    assert (gpuq.download(other).result() == 1).all()
    assert not mine.words.any()
    x.free()  # which `error` would keep, by its traceback


def test_a_slow_callback_holds_up_only_its_followers(client):
    entered, leave, called = threading.Event(), threading.Event(), []
    x, other = gpuq.zeros(4, "u4"), gpuq.zeros(4, "u4")

    def slow(_):
        called.append(gpuq.current_device())
        entered.set()
        assert leave.wait(PATIENCE)

    job = record(slow, writes=[x])
    dropped, behind = record(called.append, after=[job]), increment(x)
    try:
        assert entered.wait(PATIENCE)
        increment(other).result(PATIENCE)
        assert client.lock.acquire(timeout=PATIENCE)
        client.lock.release()
        assert dropped.cancel() and not job.cancel() and not behind.done()
    finally:
        leave.set()
    gpuq.synchronize().result(PATIENCE)
    assert called == [x.device]


def test_only_declared_bytes_are_located_and_only_during_the_call(guest):
    x, kept = gpuq.zeros(64, "u4"), []
    with pytest.raises(gpuq.GpuqError, match="declared"):
        record(lambda recording: recording.locate(x), reads=[x[:8]]).result(PATIENCE)
    record(kept.append, reads=[x]).result(PATIENCE)
    with pytest.raises(gpuq.ArgumentError, match="has ended"):
        kept[0].locate(x)


def test_refusals(guest):
    async def later(_):
        pass

    for callback, keywords, text in [
        (3, {}, "function"),
        (later, {}, "not async"),
        (print, {"reads": [b"bytes"]}, "a Buffer"),
        (print, {"after": [1]}, "a Job"),
        (print, {"name": 1}, "a str"),
    ]:
        with pytest.raises(gpuq.ArgumentError, match=text):
            record(callback, **keywords)


def test_it_is_logged(app, tmp_path):
    path = tmp_path / "jobs.jsonl"
    with app.adopt(log=path):
        x = gpuq.zeros(4, "u4")
        job = record(filler(app, x, 1), writes=[x], name="paint")
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(each["job"], each["kind"]) for each in events if each.get("name") == "paint"] == [
        (job.id, "callback")
    ]


def test_a_callback_whose_body_never_runs_fails_its_job(guest):
    async def later():
        pass

    def lazy(_):
        yield

    for callback, kind in [(lambda _: later(), "coroutine"), (lazy, "generator")]:
        with pytest.raises(gpuq.GpuqError, match=f"returned a {kind}"):
            record(callback).result(PATIENCE)
