"""Real worker processes, on loopback only. Starting one is slow, so tests share a cluster."""

import socket
import subprocess
import sys

import pytest
from distributed import Client

import gpuq
from cluster.common import PATIENCE


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    return tmp_path_factory.mktemp("logs")


@pytest.fixture(scope="package")
def shared(logs):
    with pytest.MonkeyPatch.context() as patch:
        # Dask gives up on an item at the second death, instead of the fourth.
        patch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "1")
        with (
            gpuq.cluster.local(2, log=logs / "{worker}.jsonl") as address,
            Client(address, set_as_default=False) as client,
        ):
            patch.undo()
            yield client


@pytest.fixture
def client(shared):
    """A synchronous client of a cluster with two workers, whatever earlier tests have killed."""
    shared.wait_for_workers(2, PATIENCE)
    return shared


@pytest.fixture
def address(client):
    return client.scheduler.address


@pytest.fixture
def port():
    """A port of ours, which refuses connections unless the test makes it listen."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held


@pytest.fixture
def worker():
    """Starts `gpuq worker`, in a process group of its own as a shell would."""
    started = []

    def start(address, *more):
        command = [sys.executable, "-m", "gpuq", "worker", address, "--host", "127.0.0.1", *more]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        started.append(subprocess.Popen(command, **pipes, text=True, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
