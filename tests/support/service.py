"""Runs an example service on loopback."""

import contextlib
import re
import signal
import subprocess
import sys
import time

import httpx
import numpy as np

from support.common import PATIENCE


def eventually(probe, patience=PATIENCE):
    deadline = time.monotonic() + patience
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return found


@contextlib.contextmanager
def serving(program, log, *options, patience=PATIENCE):
    """Gives a client. At the end, Ctrl-C must stop the server cleanly."""
    with log.open("w") as stream:
        server = subprocess.Popen([sys.executable, program, *options, "--port", "0"], stderr=stream)

    def address():
        assert server.poll() is None, log.read_text()
        return re.search(r"running on (http://127\.0\.0\.1:\d+) ", log.read_text())

    try:
        url = eventually(address, patience)[1]
        with httpx.Client(base_url=url, timeout=patience, trust_env=False) as client:
            yield client
        server.send_signal(signal.SIGINT)
        assert server.wait(PATIENCE) == 0
        assert "Traceback" not in log.read_text()
    finally:
        server.kill()
        server.wait()


def scrambled(words, rounds):
    for _ in range(rounds):
        words = (words ^ (words >> 15)) * np.uint32(1664525) + np.uint32(1013904223)
    return words.tobytes()
