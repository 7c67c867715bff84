"""Runs a kernel's function in plain Python, with the differences that docs/python.md states."""

import ast
import itertools
import linecache
import math
import textwrap
import types

import numpy as np
import pytest

import gpuq
from gpuq import lang

_numbers = itertools.count()
# What Python raises where a kernel fails its job.
ERRORS = (
    IndexError,
    ZeroDivisionError,
    OverflowError,
    AssertionError,
    FloatingPointError,
    ValueError,
)


def define(source, **names):
    """Runs the source as a notebook would, and gives its namespace."""
    source, file = textwrap.dedent(source), f"<cell {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    namespace = {"np": np, "math": math, "lang": lang, "gpuq": gpuq, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def kernel(body, parameters="x", **options):
    """A kernel with `i` for its index."""
    lines = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return gpuq.jit(**options)(
        define(f"def k({parameters}):\n    i = lang.index()\n{lines}\n")["k"]
    )


def needs(device, *dtypes):
    for dtype in map(np.dtype, dtypes):
        if dtype.itemsize == 8 and dtype.name.lstrip("u") not in device.info.types:
            pytest.skip(f"the device lacks {dtype}")


def astype(value, dtype):
    """As ops.astype."""
    dtype = np.dtype(dtype)
    if dtype.kind not in "iu":
        return dtype.type(value)
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    if isinstance(value, float | np.floating):
        return dtype.type(0 if math.isnan(value) else int(min(max(float(value), least), most)))
    if type(value) is int and dtype.itemsize >= 4:
        return dtype.type(value)
    return dtype.type((int(value) - least) % (most - least + 1) + least)


def loaded(value):
    if value.dtype.itemsize >= 4 or value.dtype.kind == "b":
        return value
    return np.float32(value) if value.dtype.kind == "f" else np.int32(value)


class Array:
    def __init__(self, array):
        self.array = array
        self.shape, self.size, self.ndim, self.dtype = (
            array.shape,
            array.size,
            array.ndim,
            array.dtype,
        )

    def __len__(self):
        return len(self.array)

    def __getitem__(self, key):
        item = self.array[key]
        return Array(item) if isinstance(item, np.ndarray) else loaded(item)

    def __setitem__(self, key, value):
        self.array[key] = astype(value, self.dtype)


def _int32(value):
    if type(value) is int and not -(2**31) <= value < 2**31:
        raise OverflowError
    return value


class _Checked(ast.NodeTransformer):
    """Overflow between Python's ints is an error."""

    def visit_BinOp(self, node):
        return ast.Call(ast.Name("_int32", ast.Load()), [self.generic_visit(node)], [])

    visit_UnaryOp = visit_Call = visit_BinOp

    def visit_AugAssign(self, node):
        if not isinstance(node.target, ast.Name):
            return self.generic_visit(node)
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.Assign([node.target], self.visit(value))


def run(source, name, args, threads):
    """Changes the arrays among `args`, or raises one of `ERRORS`."""
    now = []
    casts = {
        kind: lambda value, kind=kind: loaded(astype(value, kind))
        for kind in (*[f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)], "float16")
    }
    namespace = {
        "np": types.SimpleNamespace(**vars(np) | casts),
        "math": math,
        "lang": types.SimpleNamespace(
            index=lambda: now[-1], local=lambda *form: Array(np.zeros(*form))
        ),
        "int": lambda value: value if isinstance(value, np.integer) else int(value),
        "_int32": _int32,
    }
    tree = ast.fix_missing_locations(_Checked().visit(ast.parse(source)))
    exec(compile(tree, "<oracle>", "exec"), namespace)
    given = [Array(each) if isinstance(each, np.ndarray) else each for each in args]
    with np.errstate(all="ignore", divide="raise"):
        for index in range(threads):
            now.append(index)
            namespace[name](*given)
