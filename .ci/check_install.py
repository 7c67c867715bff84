"""Checks an install that lacks the cluster extra, against the checkout given as the argument."""

import sys
from pathlib import Path

import numpy as np

import gpuq
import gpuq.cluster
from gpuq import ops

BUILD_ONLY = (".c", ".h", ".pxd")


def files(folder: Path) -> set[Path]:
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def check_files(checkout: Path) -> None:
    install = Path(gpuq.__file__).parent
    assert install.is_relative_to(sys.prefix), f"{install} is not this environment's install"
    missing = files(checkout / "gpuq") - files(install)
    missing = {path for path in missing if path.suffix not in BUILD_ONLY}
    assert not missing, f"the install lacks {sorted(map(str, missing))}"


def check_ops() -> None:
    x = np.arange(48, dtype="int32").reshape(6, 8)
    a = ops.astype(ops.deinterleave(ops.interleave(gpuq.asarray(x), 4), 6), "float32")
    total = ops.sum(ops.matmul(a, gpuq.asarray(x.T, "float32")))
    assert gpuq.download(total).result() == (x @ x.T).sum()
    assert (gpuq.download(ops.sort(1 - a.T)).result() == np.sort(1 - x.T)).all()


def check_cluster() -> None:
    try:
        with gpuq.cluster.local():
            raise AssertionError("a cluster started without its extra")
    except gpuq.UnsupportedError as error:
        if "[cluster]" not in str(error):
            raise


if __name__ == "__main__":
    check_files(Path(sys.argv[1]))
    check_ops()
    check_cluster()
