import pytest

from gpuq.tuning import search, store, variant


@pytest.fixture(autouse=True)
def _nothing_stored(monkeypatch, tmp_path, request):
    """The shared scheduler's folder would carry results from one test to the next."""
    if "gpu" in request.fixturenames:
        path = store._path
        monkeypatch.setattr(store, "_path", lambda address: tmp_path / path(address).name)
    store._remembered.clear()


class Judge:
    """Stands in for the race. Variants still run, and are checked, on the device."""

    def __init__(self):
        self.favourite = None
        self.races = []

    async def race(self, first, measure, tick):
        self.races.append(list(first))
        assert len(await measure(list(first))) == len(first)
        return self.favourite if self.favourite in first else list(first)[-1], 1.0

    @property
    def qualified(self):
        """The variants in the last race, besides the kernel as given."""
        return sorted(self.races[-1][1:])


@pytest.fixture
def judge(gpu, monkeypatch):
    judge = Judge()
    monkeypatch.setattr(search, "race", judge.race)
    return judge


@pytest.fixture
def trials(monkeypatch):
    """The kernel and the threads of each run."""
    seen, trial = [], variant.trial

    def watched(kernel, args, threads, device):
        seen.append((kernel, threads))
        return trial(kernel, args, threads, device)

    monkeypatch.setattr(variant, "trial", watched)
    return seen
