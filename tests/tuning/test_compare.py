"""What counts as the same output."""

import numpy as np
import pytest
from tuning.making import floats

from gpuq.tuning.compare import gap

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("dtype", "expected", "actual", "same"),
    [
        ("f4", [NAN, INF, 0.0, 1], [-NAN, INF, -0.0, 1.000001], True),
        ("f4", [0, 1e-40], [1e-40, 0], True),
        ("f4", [], [], True),
        ("f4", 1, 2, False),
        ("f4", [1, 2], [1, NAN], False),
        ("f4", [1, NAN], [1, 2], False),
        ("f4", [INF], [-INF], False),
        ("f4", [INF], [3e38], False),
        ("f4", [0, 0], [0, 1e-20], False),
        ("f4", [1e30, 1, 1], [1e30, 1, 1.001], False),
        ("f2", [1], [1.001], True),
        ("f2", [1], [1.02], False),
        ("f8", [1e308], [-1e308], False),
        ("f8", [1.5e308], [1e308], False),
        ("f8", [1], [1 + 1e-9], False),
        ("c8", [1 + 1j], [1 + 1.000001j], True),
        ("c8", [1 + 1j], [1 + 2j], False),
        ("u8", [2**63], [2**63 + 1], False),
        ("f4,i4", [(1, 10**6)], [(1.000001, 10**6)], True),
        ("f4,i4", [(1, 10**6)], [(1, 10**6 + 1)], False),
    ],
)
def test_values(dtype, expected, actual, same):
    assert (gap("y", np.array(expected, dtype), np.array(actual, dtype)).size <= 1) == same


def test_long_sums_may_be_reordered_but_may_not_miss_a_term():
    terms = floats(512, 4096)
    in_turn = terms.cumsum(axis=1)[:, -1]
    assert 0 < gap("y", in_turn, terms.sum(axis=1)).size <= 1
    assert gap("y", in_turn, terms[:, 1:].sum(axis=1)).size > 1


def test_an_update_in_place_may_be_reordered_but_not_skipped():
    before, terms = 1 + floats(512) / 8, floats(512, 16) * np.float32(2e-6)
    expected = before + terms.sum(axis=1)
    halves = before + terms[:, :8].sum(axis=1) + terms[:, 8:].sum(axis=1)
    assert 0 < gap("y", expected, halves, before).size <= 1
    assert gap("y", expected, before).size <= 1 < gap("y", expected, before, before).size


def test_exact_arithmetic_gets_no_allowance_from_its_large_values():
    ramp = np.arange(10**6, dtype="f4")
    assert gap("y", ramp + 1, ramp + 2).size > 1


def test_the_worst_element_is_named():
    expected = np.ones(600_000, "f4")
    actual = expected.copy()
    actual[[5, 599_999]] = 1.5, 3
    assert gap("y", expected, actual).where == "element 599999 of 'y' is 3.0, not 1.0"
