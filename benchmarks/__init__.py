"""gpuq beside a plain C floor and its peers. Run `python -m benchmarks --help`.

Every program here, and each of its processes, imports this first. They then find the installed
gpuq, or one on PYTHONPATH, and not the checkout's source, which `python -m` puts ahead of both.
"""

import importlib.util
import os
import sys
from importlib.machinery import ExtensionFileLoader

_ROOT = os.path.dirname(os.path.dirname(__file__))

if not sys.flags.safe_path and os.path.abspath(sys.path[0]) == _ROOT:
    del sys.path[0]
if importlib.util.find_spec("gpuq") is None:
    sys.exit(
        f"benchmarks: gpuq is not installed for {sys.executable}. Run `pip install .`, or name the "
        "folder that holds one in PYTHONPATH."
    )


def subject(*, quick: bool = False) -> str:
    """Which gpuq is timed, as a line to print. Exits if that one is interpreted by accident."""
    import gpuq

    compiled = any(
        name.startswith("gpuq.") and isinstance(each.__loader__, ExtensionFileLoader)
        for name, each in list(sys.modules.items())
    )
    folder, asked = os.path.dirname(gpuq.__file__), os.environ.get("GPUQ_PURE_PYTHON") == "1"
    if not (compiled or asked or quick):
        sys.exit(
            f"benchmarks: the gpuq in {folder} is interpreted, so its figures would mislead. "
            "Install it with a C compiler present, or set GPUQ_PURE_PYTHON=1 to time it as it is."
        )
    if not compiled:
        return f"gpuq: {folder}, interpreted"
    return f"gpuq: {folder}, compiled" + (" but for the encoder" if asked else "")
