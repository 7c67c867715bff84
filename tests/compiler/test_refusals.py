"""What cannot be translated is refused with the line and the way out, and nothing is queued."""

import dataclasses
import os
import time

import numpy as np
import pytest
from support import open_scheduler
from support.common import refused
from support.oracle import define, kernel

import gpuq

ARRAYS = {"x": "f4", "n": "i4", "u": "u4", "m": "?"}


def dispatch(k, threads=4):
    return gpuq.dispatch(k, *[np.zeros(4, each) for each in ARRAYS.values()], threads=threads)


# The last line is the one to blame.
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("x[i] = n[i] * 0.5", "np.float32(v)"),
        ("x[i] += (n[i] + 1) * x[i]", "int32 from an array"),
        ("u[i] += n[i]", "int32 meets uint32"),
        ("n[i] = m[i] + m[i]", "two bools"),
        ("n[i] = ~(i > 1)", "`not v`"),
        ("n[i] = n[i] & 0xFFFFFFFF", "4294967295 does not fit int32"),
        ("u[i] += -1", "-1 does not fit uint32"),
        ("u[i] = np.uint8(300)", "300 does not fit uint8"),
        ("x[i] *= 1e300", "does not fit float32"),
        ("n[i] = 10**10**10", "over 4096 bits"),
        ("n[i] = n[i] ** -1", "float(v)"),
        ("x[i / 2] = 0", "Use //"),
        ("x[i, 0] = 0", "1 axes in 'x'"),
        ("x[0] = x[1:3]", "slices"),
        ("x[0] = x + 1", "whole array"),
        ("x[0] = x.sum()", "no .sum"),
        ("x[0] = np.sum(x)", "cannot call np.sum"),
        ("x[0] = np.exp(x)", "whole array"),
        ("x[0] = math.sqrt(1, x[0])", "1 argument"),
        ("x[0] = np.exp(x[0], out=x)", "these arguments"),
        ("x[0] = math.sqr(2)", "Did you mean 'sqrt'"),
        ("x[0] = x[0] << 1", "needs integers"),
        ("x[0] = [1, 2][i]", "Use a tuple"),
        ("x[0] = sum(v for v in x)", "for loop"),
        ("x[0] = nowhere", "'nowhere' is not defined"),
        ("x[0] = 1j", "complex"),
        ("y, z = i", "lang.index() is an int"),
        ("x[0] = x.shape[1]", "tuple of 1"),
        ("if i:\n    v = 1\nx[i] = v", "not assigned on every path"),
        ("for j in range(i):\n    pass\nx[i] = j", "not assigned on every path"),
        ("v = n[i] if i else 0.5", "do not mix"),
        ("a = x if i else n", "one array or another"),
        ("for j in range(2.0): pass", "range needs integers"),
        ("for j in 3: pass", "range"),
        ("while True: x[0] += 1", "never ends"),
        ("raise ValueError", "Use assert"),
        ("with x: pass", "no with"),
        ("return 1", "returns nothing"),
        ("k(x, n, u, m)", "calls itself"),
        ("a = lang.local(len(x), 'f4')", "lang.Const"),
        ("a = lang.local(10**6, 'f4')", "over the limit"),
        ("a = lang.local(4, complex)", "np.float32"),
        ("lang.barrier()", "local_size=256"),
        ("if range(i): pass", "has a range"),
        ("x[0] = i in range(4)", "0 <= i < n"),
        ("x[0] = ((1, None) if i else (1, 2)) == (1, None)", "by the path"),
        ("x[0] = np.maximum()", "needs arguments"),
        ("x[0] = np.reciprocal(i)", "1 / v"),
        ("a = np.zeros(3)", "lang.local"),
        ("for j, v in enumerate(x): pass", "over a range"),
        ("x[0] = (i,)", "give threads= an int"),
        ("print(x)", "whole array"),
        ("print(f'{x[0]:d}')", "format 'd'"),
        ("x[0] = i is x", "cannot compare"),
    ],
)
def test_it_names_the_line_and_the_way_out(gpu, body, words):
    lines = body.splitlines()
    place = f'", line {len(lines) + 2}, in k\n    {lines[-1].strip()}'
    with refused(words, place, error=gpuq.ShaderError):
        dispatch(kernel(body, ", ".join(ARRAYS)))


@pytest.mark.parametrize(
    "body",
    [
        "if i < 2:\n    lang.barrier()",
        "if i > 2:\n    return\nlang.barrier()",
        "for j in range(i):\n    lang.barrier()",
        "for j in range(4):\n    lang.barrier()\n    if x[i] > 0:\n        break",
        "for j in range(4):\n    if x[i] > 0:\n        continue\n    lang.barrier()",
        "for j in range(4):\n    if j == i:\n        return\nlang.barrier()",
        "v = 0\nwhile v < 3:\n    lang.barrier()\n    v += i",
        "v = 1\nif i:\n    v = 2\nfor j in range(v):\n    lang.barrier()",
        "v = 0\nfor j in range(i):\n    v += 1\nif v:\n    lang.barrier()",
        "v = w = 0\nfor j in range(3):\n    if w:\n        lang.barrier()\n    w, v = v, i",
        "for j in range(4):\n    if j == 2: return\n    if x[i]: break\nlang.barrier()",
        "x[i] = i and lang.group_sum(1)",
        "if lang.atomic_add(n, 0, 1):\n    lang.barrier()",
        "if lang.local_index():\n    a = lang.shared(4, 'f4')",
    ],
)
def test_a_barrier_that_part_of_a_workgroup_could_miss(gpu, body):
    with refused("Only a part of a workgroup", "    ", "lang.", error=gpuq.ShaderError):
        dispatch(kernel(body, ", ".join(ARRAYS), local_size=4))


def test_a_refusal_in_a_helper_shows_how_it_was_reached(gpu):
    source = "def inner(v):\n    return v + TABLE[0]\ndef k(x, n, u, m):\n    x[0] = inner(1)\n"
    with refused(
        "line 4, in k\n    x[0] = inner(1)",
        "line 2, in inner",
        "Pass it as an argument",
        error=gpuq.ShaderError,
    ):
        dispatch(gpuq.jit(define(source, TABLE=np.ones(3))["k"]))


def nested(depth):
    return (
        "".join(f"{' ' * level}if x[{level % 4}] < 1:\n" for level in range(depth))
        + " " * depth
        + "x[i] = 1"
    )


def test_limits_on_size_and_nesting(gpu):
    names = ", ".join(ARRAYS)
    dispatch(kernel(nested(60), names), 1).result()
    dispatch(kernel("x[i] = " + " + ".join(["x[0]"] * 300), names), 1).result()
    with refused("nested over 100 deep", error=gpuq.ShaderError):
        dispatch(kernel("if i == 0: pass\n" + "elif x[i] > 1: pass\n" * 120, names))
    doubling = "".join(f"def f{n + 1}(v): return f{n}(v) + f{n}(v + 1)\n" for n in range(28))
    source = f"def f0(v): return v\n{doubling}def k({names}): x[0] = f28(x[0])"
    with refused("over the limit of 20,000", error=gpuq.ShaderError):
        dispatch(gpuq.jit(define(source)["k"]))


def test_a_type_that_the_device_lacks_is_named(gpu):
    def narrow(info):
        return dataclasses.replace(info, features=tuple(set(info.features) - {"shaderFloat64"}))

    with open_scheduler(narrow=narrow):
        with refused("lacks float64", "x[i] = np.float64(x[i]) * 2", error=gpuq.UnsupportedError):
            dispatch(kernel("x[i] = np.float64(x[i]) * 2", ", ".join(ARRAYS)))
        with refused("lacks float64", "Use float32", error=gpuq.UnsupportedError):
            gpuq.dispatch(kernel("x[i] = 1"), np.zeros(4), threads=4)


def test_a_function_with_no_source():
    namespace = {}
    exec("def k(x): pass", namespace)
    with pytest.raises(gpuq.ShaderError, match=r"source of k cannot be found.*in a file"):
        gpuq.jit(namespace["k"])


@pytest.mark.parametrize(("edit", "works"), [("# a comment\n\n{}", True), ("{}", False)])
def test_a_file_that_has_changed_is_never_translated_in_place_of_the_function(
    gpu, tmp_path, edit, works
):
    text, file = "def helper(v):\n    return v + 1\n", tmp_path / "helpers.py"
    namespace = {}
    exec(compile(text, str(file), "exec"), namespace)
    file.write_text(edit.format(text if works else text.replace("+ 1", "+ 2")))
    os.utime(file, (time.time() + 1,) * 2)
    k, x = gpuq.jit(define("def k(x): x[0] = helper(1)", **namespace)["k"]), np.zeros(1)
    if works:
        gpuq.dispatch(k, x, threads=1).result()
        assert x[0] == 2
    else:
        with refused("has changed since helper was defined", error=gpuq.ShaderError):
            gpuq.dispatch(k, x, threads=1)


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbfimport gpuq\r\n@gpuq.jit\r\ndef k(x):\r\n\tx[0] = \\\r\n 7",
        (
            b"# coding: latin-1\nimport gpuq\nif 1:\n  @gpuq.jit(\n  )\n  def k(x):\n"
            b"    '''\xe9\n'''\n# \xe9\n    x[0] = 7\n"
        ),
        (
            b"import gpuq\n\x0c\nclass A:\n    k = gpuq.jit(lambda x: put(\n x))\n"
            b"k = A.k\ndef put(x): x[0] = 7"
        ),
    ],
    ids=["a BOM, CRLF and tabs", "Latin-1, indented", "a lambda in a class"],
)
def test_files_as_people_save_them(gpu, tmp_path, data):
    (file := tmp_path / "saved.py").write_bytes(data)
    namespace, x = {}, np.zeros(1, "i4")
    exec(compile(data, str(file), "exec"), namespace)
    gpuq.dispatch(namespace["k"], x, threads=1).result()
    assert x[0] == 7


def test_a_range_cannot_leave_a_loop(gpu):
    source = """
        def some(n):
            while True:
                return range(n[0])

        def k(x, n, u, m):
            for j in some(n):
                x[j] = 1
    """
    with refused("is a range", error=gpuq.ShaderError):
        dispatch(gpuq.jit(define(source)["k"]))
