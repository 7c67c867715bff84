"""What drivers are known to get wrong, in ways that change results and raise no error."""

from __future__ import annotations

# By the driver's name. tests/device/test_known_faults.py reproduces each where its driver runs.
_FAULTS = {
    "llvmpipe": (
        (
            "The loops of one invocation stop early, with no error, after 65,535 turns in all. "
            "Spread longer work over more threads or more dispatches."
        ),
    ),
}


def known_faults(driver_name: str) -> tuple[str, ...]:
    return _FAULTS.get(driver_name, ())
