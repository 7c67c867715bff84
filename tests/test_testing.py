"""`gpuq.testing`, as an application's tests would use it."""

import pytest
from support import increment, open_scheduler
from support.common import PATIENCE, refused
from support.rig import counter, value

import gpuq


@pytest.mark.parametrize("named", [False, True])
def test_a_lost_device_loses_its_data_and_reopens(named):
    with open_scheduler(2):
        kept, lost = counter(device=0), counter(device=1)
        increment(lost).result(PATIENCE)
        for _ in range(2):
            with gpuq.use(0 if named else 1):
                gpuq.testing.lose_device(1 if named else None)
            with pytest.raises(gpuq.DependencyError, match="device 1 .* was lost"):
                value(lost)
            gpuq.fill(lost, 4)
            increment(lost)
            assert (value(kept), value(lost)) == (0, 5)


async def test_unfinished_jobs_fail_and_scopes_go_on(gate):
    with open_scheduler(), pytest.raises(gpuq.DeviceLostError):  # noqa: PT012
        async with gpuq.scope("request", tenant="a", timeout=PATIENCE):
            job = increment(counter(), after=gate.hold())
            gpuq.testing.lose_device()
            gate.open()
    with pytest.raises(gpuq.GpuqError):
        await job


def test_a_device_that_does_not_exist_is_refused(gpu):
    with refused("9"):
        gpuq.testing.lose_device(9)
