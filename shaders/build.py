"""Compiles shaders/*.comp into the package, or with --check, verifies that this was done.

Compilers differ in the bytes that they emit, so the check does not compile again. digests.json
records which source each module was made from, and the tests run both forms.
"""

import argparse
import hashlib
import json
import sys
from pathlib import Path

from gpuq import Kernel

SOURCES = Path(__file__).resolve().parent
SHIPPED = SOURCES.parent / "src" / "gpuq" / "_shaders"
RECORD = SOURCES / "digests.json"


def digests() -> dict[str, str]:
    """Of the kernels, the .glsl files that they may include, and the modules."""
    paths = [*SOURCES.glob("*.comp"), *SOURCES.glob("*.glsl"), *SHIPPED.glob("*.spv")]
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def build() -> None:
    modules = {source.stem: Kernel.load(source).spirv for source in SOURCES.glob("*.comp")}
    for old in SHIPPED.glob("*.spv"):
        old.unlink()
    for name, code in modules.items():
        (SHIPPED / f"{name}.spv").write_bytes(code)
    RECORD.write_text(json.dumps(digests(), indent=2, sort_keys=True) + "\n")


def check() -> None:
    recorded = json.loads(RECORD.read_text())
    if changed := sorted({name for name, _ in recorded.items() ^ digests().items()}):
        sys.exit(f"{', '.join(changed)} changed since the last build. Run shaders/build.py.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if stale")
    if parser.parse_args().check:
        check()
    else:
        build()
