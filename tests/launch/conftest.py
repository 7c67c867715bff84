import shutil
import subprocess

import pytest


@pytest.fixture
def tool(tmp_path):
    """Runs a compiler or one of SPIRV-Tools' programs on a file, and returns what it writes."""

    def run(program, source, *arguments):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
        (tmp_path / "in").write_bytes(source.encode() if isinstance(source, str) else source)
        command = [program, *arguments, "in", "-o", "out"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return (tmp_path / "out").read_bytes()

    return run


@pytest.fixture
def glslang(tool):
    program = "glslang" if shutil.which("glslang") else "glslangValidator"
    return lambda source, *arguments: tool(program, source, "-V", "-S", "comp", *arguments)
