"""How long a kernel takes to load, and whether reflection grows linearly. It needs no GPU.

python -m benchmarks.kernels [FILE ...] [-D NAME=VALUE ...]
"""

import argparse
import os
import statistics
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time

import gpuq

from . import subject

MAX_LOAD = 0.005  # seconds, for a cached kernel
# Of the time per byte, with ten times the parts. Quadratic work would give 10; the garbage
# collector and the processor's caches alone give up to about 1.5.
MAX_GROWTH = 2

X = "layout(binding = 0) buffer X { float x[]; };\n"


def repeat(template: str, count: int) -> str:
    return "".join(template.replace("#", str(n)).replace("@", str(n + 1)) for n in range(count))


def statements(count: int) -> str:
    return f"{X}void main() {{ {repeat('x[#] += x[@] * 0.5;', count)} }}"


def calls(count: int) -> str:
    functions = repeat("float f#(uint i) { return x[i]; }\n", count)
    return f"{X}{functions}void main() {{ {repeat('x[0] += f#(@);', count)} }}"


def bindings(count: int) -> str:
    blocks = repeat("layout(binding = #) buffer B# { float x#[]; };\n", count)
    return f"{blocks}void main() {{ {repeat('x#[0] = 1;', count)} }}"


def aliases(count: int) -> str:
    return bindings(count).replace(") buffer", ", binding = 0) buffer")


def members(count: int) -> str:
    return f"layout(binding = 0) buffer B {{ {repeat('vec3 m#;', count)} }};\nvoid main() {{}}"


def constants(count: int) -> str:
    chain = repeat("layout(constant_id = #) const int C# = 1; const int S@ = S# + C#;\n", count)
    return f"const int S0 = 1;\n{chain}shared int s[S{count}];\nvoid main() {{ s[0] = 1; }}"


def seconds(
    load: Callable[[], object], *, cached: bool, runs: int, now: Callable[[], float] = perf_counter
) -> float:
    """The median. Each load that is not `cached` gets an empty cache."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for run in range(runs + 1):
            os.environ["GPUQ_CACHE_DIR"] = folder if cached else os.path.join(folder, str(run))
            start = now()
            load()
            times.append(now() - start)
    return statistics.median(times[1:])


def glsl(text: str) -> Callable[[], gpuq.Kernel]:
    return partial(gpuq.Kernel, f"#version 450\n{text}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="GLSL or SPIR-V to load besides the built-in")
    parser.add_argument("-D", dest="defines", action="append", default=[], metavar="NAME=VALUE")
    args = parser.parse_args()
    print(f"{subject()}\n")
    defines = {name: value for name, _, value in (each.partition("=") for each in args.defines)}
    loads = {f"{count:,} statements": glsl(statements(count)) for count in (1, 200, 2000)}
    loads |= {file: partial(gpuq.Kernel.load, file, defines=defines) for file in args.files}
    met = True

    with tempfile.TemporaryDirectory() as folder:

        def build(load: Callable[[], gpuq.Kernel]) -> bytes:
            os.environ["GPUQ_CACHE_DIR"] = folder
            return load().spirv

        print("| kernel | SPIR-V KiB | first load ms | cached ms |\n|---|---|---|---|")
        for name, load in loads.items():
            size = len(build(load)) / 1024
            first, again = seconds(load, cached=False, runs=3), seconds(load, cached=True, runs=21)
            print(f"| {name} | {size:.0f} | {first * 1e3:.1f} | {again * 1e3:.2f} |")
            met &= again < MAX_LOAD

        print("\n| reflecting | 200, µs/KiB | 2,000, µs/KiB | growth |\n|---|---|---|---|")
        for shape in (statements, calls, bindings, aliases, members, constants):
            # In CPU time: on a busy machine, a long load is preempted and a short one is not.
            small, large = (
                seconds(partial(gpuq.Kernel, code), cached=False, runs=5, now=thread_time)
                / len(code)
                * 1024e6
                for code in [build(glsl(shape(count))) for count in (200, 2000)]
            )
            print(f"| {shape.__name__} | {small:.0f} | {large:.0f} | {large / small:.2f} |")
            met &= large / small < MAX_GROWTH

    verdict = "met" if met else "MISSED"
    print(f"\nCached loads under {MAX_LOAD * 1e3:.0f} ms, and growth under {MAX_GROWTH}: {verdict}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
