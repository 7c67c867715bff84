"""`gpuq worker`, against schedulers that the tests run on loopback."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import anyio
import psutil
import pytest
from distributed import Client, Scheduler, Security

import gpuq
from cluster.common import LOOPBACK, PATIENCE, mark, marks, same, successor, until
from gpuq import cluster
from gpuq.cli.worker import _dashboard, _host
from gpuq.cluster import launcher, servers


def listening(process):
    family = [process, *process.children(recursive=True)]
    sockets = [each for member in family for each in member.net_connections()]
    return [each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN]


def certificate(folder, name):
    if shutil.which("openssl") is None:
        pytest.skip("needs openssl, to make a certificate")
    cert, key = str(folder / f"{name}.pem"), str(folder / f"{name}.key")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    where = ["-subj", f"/CN={name}", "-out", cert, "-keyout", key]
    subprocess.run([*request.split(), *where], check=True, capture_output=True)
    return cert, key


async def ended(process):
    out, err = await anyio.to_thread.run_sync(process.communicate, None, PATIENCE)
    return process.returncode, out, err


def quiet(err):
    """Dask may complain of a heartbeat that crossed with the closing, but gpuq has no cause to."""
    return "gpuq:" not in err and "KeyboardInterrupt" not in err


async def test_a_worker_for_each_device_over_tls(worker, tmp_path, cli):
    cert, key = certificate(tmp_path, "ours")
    files = {
        f"tls_{role}_{part}": path
        for role in ("client", "scheduler")
        for part, path in (("cert", cert), ("key", key))
    }
    security = Security(tls_ca_file=cert, **files)
    index = launcher.chosen(None)[0].index
    async with Scheduler(
        port=0, protocol="tls://", dashboard=False, security=security, **LOOPBACK
    ) as scheduler:
        address = scheduler.address
        process = worker(
            address,
            *("--tls-ca-file", cert, "--tls-cert", cert, "--tls-key", key),
            *("--device", f"{index},{index}", "--name", "box", "--log", str(tmp_path / "log")),
        )
        async with Client(
            address, security=security, asynchronous=True, set_as_default=False
        ) as client:
            # The call comes before any worker has joined.
            assert await cluster.map(client, successor, range(5), wait=PATIENCE) == [1, 2, 3, 4, 5]
        lines = [await anyio.to_thread.run_sync(process.stdout.readline) for _ in range(2)]
        assert [line.split(":")[0] for line in lines] == ["worker box-0", "worker box-1"]
        assert all(" at tls://127.0.0.1:" in line for line in lines)
        # A port for each worker, and none for HTTP.
        assert listening(psutil.Process(process.pid)) == ["127.0.0.1"] * 2
        with pytest.raises(gpuq.GpuqError, match="TLS settings"):
            await cluster.map(address, same, [0], wait=0)

        children = psutil.Process(process.pid).children()
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        status, out, err = await ended(process)
        assert (status, out) == (0, "") and quiet(err)
        await until(lambda: not scheduler.workers and not any(map(alive, children)))
    events = [json.loads(line) for line in (tmp_path / "log").read_text().splitlines()]
    assert sum(event["kind"] == "dispatch" for event in events) == 5
    assert {event["gpuq_worker"] for event in events} <= {"box-0", "box-1"}


def alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


async def test_when_the_last_worker_is_stopped_the_call_says_so(worker, tmp_path):
    async def stuck(item):
        mark(tmp_path, "running")
        await anyio.sleep_forever()

    index = launcher.chosen(None)[0].index
    async with Scheduler(port=0, protocol="tcp://", dashboard=False, **LOOPBACK) as scheduler:
        process = worker(scheduler.address, "--device", str(index))
        await until(lambda: scheduler.workers)
        async with cluster.imap(scheduler.address, stuck, [0], wait=0) as results:
            await until(lambda: marks(tmp_path, "running"))
            process.terminate()
            with pytest.raises(gpuq.NoDeviceError, match="these waiting: 0"):
                await anext(results)
        status, _, err = await ended(process)
        assert status == 0 and quiet(err)


def test_the_local_cluster_has_one_port_for_each_process_on_loopback(client):
    for pid in client.run_on_scheduler(os.getpid), *client.run(os.getpid).values():
        assert listening(psutil.Process(pid)) == ["127.0.0.1"]


def test_the_default_host_is_the_one_that_faces_the_scheduler(monkeypatch):
    monkeypatch.setattr(servers, "get_ip", {"head": "10.0.0.2", "fd00::1": "fd00::2"}.__getitem__)
    assert servers._facing("tcp://head:8786") == "10.0.0.2"
    assert servers._facing("tls://[fd00::1]:8786") == "[fd00::2]"


async def test_a_dashboard_is_opened_on_request_and_workers_end_with_the_scheduler(worker):
    index = launcher.chosen(None)[0].index
    async with Scheduler(port=0, protocol="tcp://", dashboard=False, **LOOPBACK) as scheduler:
        process = worker(
            scheduler.address, "--device", str(index), "--dashboard-address", "127.0.0.1:0"
        )
        await anyio.to_thread.run_sync(process.stdout.readline)
        assert listening(psutil.Process(process.pid)) == ["127.0.0.1"] * 2
    assert (await ended(process))[:2] == (0, "Every worker has been closed.\n")


def test_a_host_is_one_address():
    assert [_host(text) for text in ("box", "::1", "[::1]")] == ["box", "[::1]", "[::1]"]
    for text in ("", "0.0.0.0", "0", "::", "[::]", "box:80", "tcp://box"):
        with pytest.raises(gpuq.ArgumentError, match="--host"):
            _host(text)


def test_a_dashboard_needs_a_host_and_a_port():
    assert _dashboard("127.0.0.1:0") == "127.0.0.1:0"
    for text in ("", "8790", ":8790", "box", "box:99999", "box:1,:2"):
        with pytest.raises(gpuq.ArgumentError, match="--dashboard-address"):
            _dashboard(text)


@pytest.mark.parametrize(
    ("scheme", "more", "word"),
    [
        ("tcp", "--tls-cert absent.pem", "tls://"),
        ("tls", "--device 0", "--tls-ca-file"),
        ("tls", "--device 0 --tls-ca-file absent.pem --tls-cert absent.pem", "absent.pem"),
        ("tcp", "--name a/b", "--name"),
        ("tcp", "--log absent/log", "cannot be opened"),
        ("tcp", "--device 0 --wait 1", "No Dask scheduler answered"),
    ],
)
def test_mistakes_take_one_line(cli, port, scheme, more, word):
    cli(f"worker {scheme}://127.0.0.1:{port.getsockname()[1]} --host 127.0.0.1 {more}").refused(
        word
    )
