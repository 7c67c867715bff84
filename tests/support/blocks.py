"""Runs the code of a page in a process of its own."""

import os
import subprocess
import sys

from support import VALIDATE

# As a notebook would run it. The last line raises any error that nobody awaited.
RUNNER = """
import ast, asyncio, linecache, sys
names = {"__name__": "__main__"}
exec(sys.argv[2], names)
text = sys.stdin.read()
linecache.cache[sys.argv[1]] = len(text), None, text.splitlines(True), sys.argv[1]
code = compile(text, sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if pending := eval(code, names):
    asyncio.run(pending)
import gpuq
gpuq.synchronize().result()
"""


def environment():
    """For a process that is to be validated, as the tests' own schedulers are."""
    return {**os.environ, "GPUQ_VALIDATION": str(int(VALIDATE))}


def run_program(code, path, given, folder):
    """`given` runs first, and a traceback shows `code` as being in the file at `path`."""
    return subprocess.run(
        [sys.executable, "-X", "utf8", "-W", "error", "-c", RUNNER, path, given],
        input=code,
        cwd=folder,
        env=environment(),
        capture_output=True,
        encoding="utf-8",
        timeout=60,
    )
