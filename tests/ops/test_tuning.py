import numpy as np
import pytest
from support import open_scheduler

import gpuq
from gpuq import ops
from gpuq.ops import products, tilings, tuning
from gpuq.ops.matrices import product_of
from gpuq.tuning import store

A, B = np.arange(1200, dtype="f4").reshape(2, 600), np.ones(600, "f4")


@pytest.fixture
def operands(tmp_path):
    with open_scheduler(cache_dir=tmp_path):
        yield gpuq.asarray(A), gpuq.asarray(B)


@pytest.fixture
def used(monkeypatch):
    """The names of the tilings that were dispatched."""
    names, dispatch = [], products._dispatch

    def noting(script, tiling, *rest):
        names.append(tiling.name)
        dispatch(script, tiling, *rest)

    monkeypatch.setattr(products, "_dispatch", noting)
    return names


async def test_matmul_uses_what_tuning_found_and_a_second_search_runs_nothing(operands, used):
    choice = await ops.tune_matmul(*operands)
    assert choice in used and len(set(used)) > 1
    used.clear()
    store._remembered.clear()
    jobs = gpuq.stats().jobs
    assert await ops.tune_matmul(*operands) == choice
    assert gpuq.stats().jobs == jobs
    assert (await gpuq.download(ops.matmul(*operands)) == A @ B).all()
    assert used == [choice]


@pytest.mark.parametrize(
    ("stored", "stands"),
    [("skinny 1x64x32 1x4", True), ("cooperative 64x64x32 32x32", False), ("gone", False)],
)
async def test_a_stored_result_overrides_the_table_if_it_can_run(operands, used, stored, stands):
    product = product_of("matmul", A.shape, A.dtype, B.shape, B.dtype)
    store.save(gpuq.current_device(), product.key, store.Result(stored, 1e-5, (stored,)))
    assert (await gpuq.download(ops.matmul(*operands)) == A @ B).all()
    usual = tilings.from_table(gpuq.current_device().info, product.working, *product.lengths)
    assert used == [stored if stands else usual.name]


async def test_a_wrong_tiling_is_rejected_even_for_operands_of_zeros(operands, monkeypatch, caplog):
    gpuq.fill(operands[1], 0)
    faulty, dispatch = tilings.BY_NAME["skinny 16x4x32 1x4"], products._dispatch

    def skipping(script, tiling, *rest):
        if tiling != faulty:
            dispatch(script, tiling, *rest)

    monkeypatch.setattr(products, "_dispatch", skipping)
    monkeypatch.setattr(tuning, "contenders", lambda *_: [faulty])
    assert await ops.tune_matmul(*operands) != faulty.name
    assert f"{faulty.name}: its output differs" in caplog.text


async def test_terms_that_cancel_reject_no_tiling(operands, rng, caplog):
    x, y = rng.standard_normal(A.shape), rng.standard_normal(B.shape)
    x -= np.outer(x @ y, y) / (y @ y)
    await ops.tune_matmul(gpuq.asarray(x, "f4"), gpuq.asarray(y, "f4"))
    assert "differs" not in caplog.text


async def test_tuning_cannot_be_recorded(operands):
    with pytest.raises(gpuq.ArgumentError, match="tune_matmul .* Tune first"), gpuq.record():
        await ops.tune_matmul(*operands)


async def test_an_empty_product_has_nothing_to_tune(operands, used):
    assert await ops.tune_matmul(operands[0][:0], operands[1]) in tilings.BY_NAME
    assert used == []
