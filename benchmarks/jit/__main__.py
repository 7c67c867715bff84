"""Python kernels: the time to a first result, the cost of a dispatch, and GPU time beside GLSL.

python -m benchmarks.jit [--quick]
"""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
import tempfile

import numpy as np

import gpuq

from .. import subject
from . import kernels, shaders

# Of these, memory is the limit.
STREAMING = ("stencil", "histogram", "softmax", "hashes")
_CACHES = """GPUQ_CACHE_DIR CUPY_CACHE_DIR TRITON_CACHE_DIR CUDA_CACHE_PATH
__GL_SHADER_DISK_CACHE_PATH MESA_SHADER_CACHE_DIR"""


def in_new_process(contestant: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | dict.fromkeys(_CACHES.split(), folder)
        command = [sys.executable, "-m", "benchmarks.jit.first", contestant]
        done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=False)
    return {} if done.returncode else json.loads(done.stdout)


def gpu_times(name: str, side: int, rounds: int) -> dict[str, float]:
    """In µs. Each output is checked against the shader's, and on small data against numpy."""
    kernel = getattr(kernels, name)
    unchecked = gpuq.jit(kernel.__wrapped__, local_size=kernel.local_size, checked=False)
    shader, times = shaders.shader(name), {}
    for n in 64, side:
        work = kernels.work(name, n)
        sizes, threads = shaders.call(name, work)
        forms = {"GLSL": (shader, sizes, threads), "unchecked": (unchecked, [], work.threads)}
        forms["checked"] = kernel, [], work.threads
        args = [gpuq.asarray(each) if isinstance(each, np.ndarray) else each for each in work.args]
        out = [each for each in args if isinstance(each, gpuq.Buffer)][-1]
        expected = work.expected() if n == 64 else None
        for form, (each, more, grid) in forms.items():
            gpuq.fill(out, 0)
            gpuq.dispatch(each, *args, *more, threads=grid)
            actual = gpuq.download(out if n == 64 else out[: len(out) // 16]).result()
            expected = actual if expected is None else expected
            assert kernels.agrees(name, actual, expected), f"{name}, {form}, gave a wrong result"
    for _ in range(rounds):
        for form, (each, more, grid) in forms.items():
            jobs = [gpuq.dispatch(each, *args, *more, threads=grid) for _ in range(3)]
            gpuq.synchronize().result()
            times.setdefault(form, []).extend(job.gpu_time for job in jobs[1:])
    return {form: 1e6 * statistics.median(each) for form, each in times.items()}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.jit", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small and brief, held to no target")
    quick, missed = parser.parse_args().quick, []
    print(subject(quick=quick), "\n| contestant | figures |\n|---|---|", sep="\n")
    peers = [] if quick else [each for each in ("cupy", "triton") if importlib.util.find_spec(each)]
    for contestant in ["gpuq", *peers]:
        runs = [
            in_new_process(contestant)
            for _ in range(3 if contestant == "gpuq" and not quick else 1)
        ]
        figures = {name: statistics.median(run[name] for run in runs) for name in runs[0]}
        shown = "; ".join(f"{name}: {value:.4g}" for name, value in figures.items())
        print(f"| {contestant} | {shown or 'failed'} |", flush=True)
        if contestant == "gpuq":
            missed += ["a dispatch"] * (
                figures["dispatch, µs"] > 1.3 * figures["dispatch, GLSL, µs"]
            )
            missed += ["the first result"] * (figures["first result, ms"] > 100)
            missed += ["gpuq's part of it"] * (figures["gpuq's part, ms"] > 20)

    print(
        "\n| GPU time, µs | GLSL | unchecked | checked | unchecked / GLSL | checked / unchecked |"
    )
    print("|---|---|---|---|---|---|")
    with gpuq.Scheduler(timing=True, slice_seconds=None):
        for name in kernels.NAMES:
            glsl, unchecked, checked = gpu_times(name, *((128, 1) if quick else (8192, 7))).values()
            ratios = unchecked / glsl, checked / unchecked
            print(
                f"| {name} | {glsl:.0f} | {unchecked:.0f} | {checked:.0f} |",
                f"{ratios[0]:.2f} | {ratios[1]:.2f} |",
                flush=True,
            )
            missed += [f"{name}, unchecked"] * (ratios[0] > 1.1)
            missed += [f"{name}, checked"] * (ratios[1] > 1.1 and name in STREAMING)
    if quick:
        return 0
    print("", *[f"MISSED: {each}" for each in missed] or ["All targets are met."], sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
