import contextlib

import pytest
from server.rig import Rig
from support import open_scheduler


@pytest.fixture
def rig(gpu):
    """A rig on device 0 of the shared scheduler."""
    made = Rig()
    yield made
    made.remove()


@pytest.fixture
def rigged():
    """Opens a scheduler with the given options, and gives a rig on its device 0."""

    @contextlib.contextmanager
    def make(count=1, **options):
        with open_scheduler(count, **options):
            made = Rig()
            try:
                yield made
            finally:
                made.open()

    return make


@pytest.fixture
def software(gpu):
    """For what must never be done to a real GPU."""
    if gpu._engine.devices[0].info.kind != "software":
        pytest.skip("runs only on a software driver")
