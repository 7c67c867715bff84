"""The example service, run as its users run it and driven over loopback HTTP."""

import asyncio
import importlib
import socket
from pathlib import Path

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.common import PATIENCE
from support.service import eventually, scrambled, serving

import gpuq

SERVICE = Path(__file__).parents[2] / "examples" / "service.py"
MAX_BYTES = 1 << 20


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with serving(SERVICE, tmp_path_factory.mktemp("service") / "log") as client:
        yield client


def stats(client):
    return client.get("/stats").json()


def begin_request(client, rounds, declared, sent):
    connection = socket.create_connection((client.base_url.host, client.base_url.port), PATIENCE)
    head = f"POST /scramble?rounds={rounds} HTTP/1.1\r\nHost: x\r\nContent-Length: {declared}\r\n"
    connection.sendall(f"{head}\r\n".encode() + bytes(sent))
    return connection


def test_concurrent_clients_each_get_their_own_answer(client):
    rng = np.random.default_rng(0)
    shapes = [(1, 1), (1000, 3), (257, 1000)] * 10 + [(33, 2500), (3, 21_001)] * 4
    shapes.append((MAX_BYTES // 4, 2))
    requests = [(rng.integers(2**32, size=size, dtype="u4"), rounds) for size, rounds in shapes]

    async def post(many, words, rounds):
        """On a slow or busy machine, the service is right to refuse some at first."""
        while True:
            response = await many.post(f"/scramble?rounds={rounds}", content=words.tobytes())
            if response.status_code not in (429, 503):
                return response
            await asyncio.sleep(0.05)

    async def main():
        options = {"base_url": client.base_url, "timeout": PATIENCE, "trust_env": False}
        async with httpx.AsyncClient(**options) as many:
            return await asyncio.gather(*[post(many, *request) for request in requests])

    for response, request in zip(asyncio.run(main()), requests, strict=True):
        assert response.content == scrambled(*request)


def test_prometheus_gets_the_metrics(client):
    for _ in range(3):
        response = client.post("/scramble?rounds=2500", content=bytes(8), headers={"X-Tenant": "x"})
        assert response.status_code == 200
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]

    def total(name, **labels):
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )

    own = {"device": "0", "tenant": "client x", "outcome": "done"}
    assert total("gpuq_jobs_total", **own) == 3 * 6  # a fill, an upload, three steps, a download
    assert total("gpuq_job_gpu_duration_seconds_count") > 0 < total("gpuq_gpu_time_seconds_total")
    assert total("gpuq_job_wait_duration_seconds_bucket", le="10.0") > 0
    names = {"gpuq_job_pending", "gpuq_backlog_duration_seconds", "gpuq_memory_usage_bytes"}
    assert names | {"gpuq_refusals_total"} <= {sample.name for sample in samples}


def test_the_background_job_advances(client):
    before = stats(client)["background"]
    eventually(lambda: stats(client)["background"] > before)


@pytest.mark.parametrize(
    ("query", "size", "status"),
    [
        ("", 0, 400),
        ("", 7, 400),
        ("", MAX_BYTES + 4, 413),
        ("rounds=0", 4, 422),
        ("rounds=-1", 4, 422),
        ("rounds=many", 4, 422),
        ("rounds=100001", 4, 422),
        ("timeout=0", 4, 422),
        ("timeout=nan", 4, 422),
    ],
)
def test_a_bad_request_gets_a_4xx_with_a_reason(client, query, size, status):
    response = client.post(f"/scramble?{query}", content=bytes(size))
    assert response.status_code == status and response.json()["detail"]
    assert client.post("/scramble", content=bytes(4)).status_code == 200


def test_a_body_of_undeclared_length_is_limited_too(client):
    chunks = (bytes(1 << 16) for _ in range(17))
    assert client.post("/scramble", content=chunks).status_code == 413


async def test_lateness_overload_and_a_lost_device_each_have_their_status(rigged, monkeypatch):
    monkeypatch.syspath_prepend(SERVICE.parent)
    service = importlib.import_module(SERVICE.stem)
    link = httpx.AsyncClient(transport=httpx.ASGITransport(service.app), base_url="http://service")

    def post(tenant, query="rounds=1001"):
        return link.post(f"/scramble?{query}", content=bytes(4), headers={"X-Tenant": tenant})

    with rigged() as rig:
        rig.hold()
        assert (await post("late", "timeout=0.05")).status_code == 504
        held = [asyncio.create_task(post("flood")) for _ in range(8)]  # all that a new name admits
        while service.in_progress["flood"] < 8:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        responses = [await post("flood"), await post("other", "rounds=1001&timeout=1e-9")]
        rig.lose()
        responses += await asyncio.gather(*held)
        assert [each.status_code for each in responses] == [429] + [503] * 9
        assert all(int(each.headers["Retry-After"]) >= 1 for each in responses)
        gpuq.testing.lose_device()
        assert (await link.get("/health")).status_code == (await post("flood")).status_code == 200


def test_a_client_that_leaves_in_mid_body_is_forgotten(client):
    before = stats(client)["shed"]
    begin_request(client, 1, 1000, 10).close()
    eventually(lambda: stats(client)["shed"] == before + 1)


def test_the_work_of_clients_that_leave_is_shed(client, gpu):
    """A software driver needs many seconds for each."""
    before, clients = stats(client), 8

    def since():
        now = stats(client)
        return now["shed"] - before["shed"], now["served"] - before["served"], now["pending"]

    def queued_or_served():
        _, served, pending = since()
        return pending > 50 or served == clients

    def settled():
        shed, served, pending = since()
        return shed + served == clients and pending <= 17  # the background job's

    size = MAX_BYTES // 8
    connections = [begin_request(client, 100_000, size, size) for _ in range(clients)]
    eventually(queued_or_served)
    for connection in connections:
        connection.close()
    eventually(settled)
    if not since()[0] and gpuq.devices()[0].kind != "software":
        pytest.skip("the GPU answered before the clients could leave")
    assert since()[0] > 0
