"""A driver that shows one of the known faults must be listed for it."""

import numpy as np

from gpuq.device.faults import known_faults

LOOP = """
layout(binding = 0) buffer X { uint x[]; };
layout(push_constant) uniform P { uint turns; };
void main() { for (uint i = 0; i < turns; i++) atomicAdd(x[0], 1u); }"""


def test_long_loops_are_cut_short_only_where_that_is_listed(bench):
    memory, words = bench.host(1)
    bench.run(bench.dispatch(bench.pipeline(LOOP), memory, push=np.uint32(100_000).tobytes()))
    listed = any("65,535 turns" in fault for fault in bench.device.info.faults)
    assert words[0] == 100_000 or (listed and words[0] == 65_535)


def test_a_fault_is_listed_for_its_driver_until_it_is_mended():
    assert len(known_faults("llvmpipe", "Mesa 22.3.6 (LLVM 15.0.6)")) == 1
    assert known_faults("llvmpipe", "Mesa 26.2.3 (LLVM 23.1.1)") == ()
    assert known_faults("radv", "Mesa 22.3.6") == ()
