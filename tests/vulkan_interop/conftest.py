import gc

import pytest
from support import open_scheduler
from support.application import Application, Client

import gpuq


@pytest.fixture(scope="package")
def _application():
    application = Application()
    yield application
    application.close()
    assert application.errors == []


@pytest.fixture
def app(_application):
    """An application with a device of its own. Any validation error fails the test."""
    yield _application
    _application.tidy()
    errors, _application.errors = _application.errors, []
    assert errors == []


@pytest.fixture(scope="package")
def _pair():
    """Not the suite's scheduler, since a device that has been shared stays so."""
    scheduler = open_scheduler(2, memory_limit=8 << 20)
    yield scheduler
    scheduler.close()


@pytest.fixture
def guest(_pair):
    """An application on the first of two devices of gpuq's, which take 8 MiB each."""
    gc.collect()  # earlier tests' wrappers, since the driver may give their handles out again
    with gpuq.use(_pair._engine.devices[0].handle):
        client = Client.of(gpuq.vulkan.handles())
        yield client
        gpuq.synchronize().result(60)
        client.tidy()
        gpuq.synchronize().result(60)


@pytest.fixture(params=["adopted", "own"])
def client(request):
    """An application beside the current scheduler, once with each having made the device."""
    if request.param == "own":
        yield request.getfixturevalue("guest")
    else:
        app = request.getfixturevalue("app")
        with app.adopt(memory_limit=8 << 20):
            yield app
