"""What all commands share: help, errors, signals and pipes."""

import os
import signal

import pytest

from gpuq.cli import COMMANDS


def test_help_lists_every_command(cli):
    status, out, _ = cli("--help")
    assert status == 0
    assert all(f"  {name} " in out for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_help_has_an_example(cli, name):
    status, out, _ = cli(f"{name} --help")
    assert status == 0
    assert f"examples:\n  gpuq {name}" in out


def test_no_command_is_a_misuse(cli):
    status, out, err = cli("")
    assert (status, out) == (2, "")
    assert "usage: gpuq" in err


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("dmeo", "dmeo"),
        ("inspect", "KERNEL"),
        ("devices --jsno", "--jsno"),
        ("demo --tasks 0", "0"),
    ],
)
def test_a_misuse_is_one_line(cli, line, word):
    cli(line).refused(word, "--help", status=2)


def test_names_cannot_drive_the_terminal(cli, folder):
    name = "\x1b[2J\x9b\u202e.comp"
    cli("inspect", name).refused(r"\x1b[2J\x9b\u202e")
    (folder / "saxpy.comp").rename(name)
    assert cli("inspect", name).out.startswith(r"\x1b[2J\x9b\u202e: ")


@pytest.mark.parametrize("line", ["inspect saxpy.comp", "--help"])
def test_a_closed_pipe_is_silent(spawn, line):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn(line, stdout=writer, PYTHONUNBUFFERED="")
    os.close(writer)
    assert process.communicate()[1] == ""
    assert process.returncode == 141


def test_ctrl_c_is_silent(spawn):
    # A shell starts background jobs with SIGINT ignored, which children inherit.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = spawn("demo --requests 10000", GPUQ_DEVICES="0")
    signal.signal(signal.SIGINT, previous)
    assert process.stdout.readline().startswith("device 0")
    process.send_signal(signal.SIGINT)
    assert process.communicate()[1] == ""
    assert process.returncode == -signal.SIGINT
