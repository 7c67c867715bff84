"""Fixtures for the whole suite. Tests run on the best device present, which may be a real GPU."""

import gc

import pytest
from support import LAYER, MINIMUM, open_scheduler


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GPUQ_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def _shared():
    """Opening a real GPU takes a third of a second, so most tests share one scheduler."""
    holder = []
    yield holder
    for scheduler in holder:
        scheduler.close()


@pytest.fixture
def gpu(_shared):
    """Makes the default scheduler two logical devices. Any validation error fails the test."""
    import gpuq

    if not _shared or _shared[0]._engine.refusal is not None:
        _shared[:] = [open_scheduler(2, make=gpuq.configure)]
    yield _shared[0]
    gpuq.synchronize().result(60)
    gc.collect(0)


def pytest_report_header():
    from gpuq.runtime.scheduler import COMPILED

    layer = ".".join(map(str, LAYER)) if LAYER else "missing"
    return f"gpuq: compiled={COMPILED}, minimum={MINIMUM}, validation layer {layer}"
