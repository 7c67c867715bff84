"""Every released name, parameter and flag is still there. More may be added."""

import inspect
import re

import pytest
from released.release import FROZEN, unpickled

import gpuq

NAMES = (FROZEN / "names.txt").read_text().splitlines()
COMMANDS = (FROZEN / "flags.txt").read_text().splitlines()


def exists(owner, path):
    """The members of a tuple are those of its items."""
    if not path:
        return True
    if isinstance(owner, tuple):
        return bool(owner) and exists(owner[0], path)
    if hasattr(owner, path[0]):
        return exists(getattr(owner, path[0]), path[1:])
    kinds = getattr(owner, "__mro__", ())  # a class only declares what its instances hold
    return len(path) == 1 and any(path[0] in inspect.get_annotations(kind) for kind in kinds)


def parameters(function):
    return [each for each in inspect.signature(function).parameters.values() if each.name != "self"]


def breaks(old, new):
    """The parameters for which a call of `old` would fail, or mean something else, in `new`."""
    old, new = parameters(old), parameters(new)
    found, kept = [], set()
    for place, was in enumerate(old):
        if was.kind in (was.VAR_POSITIONAL, was.VAR_KEYWORD):
            fits = [now for now in new if now.kind == was.kind]
        else:
            fits = [
                now
                for now in (new if was.kind == was.KEYWORD_ONLY else new[place : place + 1])
                if now.name == was.name
                and now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD)
                and (was.default is was.empty or now.default == was.default)
            ]
        kept.update(now.name for now in fits)
        if not fits:
            found.append(was.name)
    return found + [
        now.name
        for now in new
        if now.name not in {*kept, *found}
        and now.default is now.empty
        and now.kind not in (now.VAR_POSITIONAL, now.VAR_KEYWORD)
    ]


def taking(text):
    return eval(f"lambda {text}: None")


def test_every_name_exists(gpu):
    samples = {
        "DeviceInfo": gpuq.current_device().info,
        "Job": gpuq.synchronize(),
        "Kernel": unpickled("glsl"),
        "Stats": gpuq.stats(),
    }

    def found(name):
        first, *rest = name.split(".")
        return hasattr(gpuq, first) and exists(samples.get(first, getattr(gpuq, first)), rest)

    assert [line for line in NAMES if not found(line.partition("(")[0])] == []


def test_every_call_still_fits():
    calls = dict(line[:-1].split("(", 1) for line in NAMES if "(" in line)
    broken = {name: breaks(taking(text), eval(f"gpuq.{name}")) for name, text in calls.items()}
    assert {name: found for name, found in broken.items() if found} == {}


@pytest.mark.parametrize(
    ("new", "broken"),
    [
        ("a, b=1, *, c=2", []),
        ("a=0, b=1, c=2, d=3, **more", []),
        ("a, b=1", ["c"]),
        ("z, b=1, *, c=2", ["a", "z"]),
        ("a, z=0, b=1, *, c=2", ["b"]),
        ("a, *, b=1, c=2", ["b"]),
        ("a, /, b=1, *, c=2", ["a"]),
        ("a, b=5, *, c", ["b", "c"]),
        ("a, b=1, *, c=2, d", ["d"]),
    ],
)
def test_what_counts_as_a_break(new, broken):
    assert breaks(taking("a, b=1, *, c=2"), taking(new)) == broken


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line.partition(" -")[0])
def test_every_flag_exists(cli, line):
    command = [word for word in line.split()[1:] if not word.startswith("-")]
    status, out, _ = cli("", *command, "--help")
    assert status == 0
    # An option's entry starts two spaces in, and two more part it from its help.
    entries = " ".join(re.findall(r"(?m)^  (-.*?)(?:  |$)", out))
    assert set(re.findall(r" (-\S+)", line)) <= set(entries.replace(",", " ").split())
