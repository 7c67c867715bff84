"""Show a kernel's bindings, push constants and specialization constants.

This needs no GPU and no Vulkan. Arguments are listed in the order that
dispatch() takes them. Access is what the code does, not what it declares.

examples:
  gpuq inspect saxpy.comp
  gpuq inspect matmul.comp -D TILE=16 -I lib --json
"""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np

from gpuq import Kernel
from gpuq.cli import options, output

_TABLES = {
    "bindings": ("name", "set", "binding", "kind", "count", "dtype", "access"),
    "push_constants": ("name", "offset", "size", "dtype"),
    "constants": ("name", "id", "dtype", "default", "value"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_kernel(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def execute(args: argparse.Namespace) -> None:
    kernel = options.load_kernel(args)
    facts = describe(kernel)
    if args.json:
        output.show_json(facts)
        return
    output.show(
        f"{kernel.name}: workgroups of {' x '.join(map(str, kernel.local_size))} threads, "
        f"{facts['shared_bytes']} bytes of shared memory, SPIR-V {facts['spirv_version']}"
    )
    for table, columns in _TABLES.items():
        if facts[table]:
            output.show()
            output.show(f"{table.replace('_', ' ')}:")
            cells = ([_cell(row[column]) for column in columns] for row in facts[table])
            output.show_table(["", *columns], (["", *row] for row in cells))


def describe(kernel: Kernel) -> dict[str, Any]:
    signature = kernel._signature
    tables = {
        table: [
            {column: _plain(getattr(row, column)) for column in columns}
            for row in getattr(kernel, table)
        ]
        for table, columns in _TABLES.items()
    }
    return {
        "name": kernel.name,
        "entry": signature.entry,
        "spirv_version": ".".join(map(str, signature.version)),
        "local_size": kernel.local_size,
        "shared_bytes": signature.shared_bytes,
        **tables,
    }


def dtype_text(dtype: np.dtype[Any]) -> str:
    """Such as "float32[4]" or "{mass: float32 @0, id: uint32 @4}"."""
    if dtype.subdtype is not None:
        return dtype_text(dtype.base) + "".join(f"[{n}]" for n in dtype.shape)
    if dtype.fields is not None:
        fields = (f"{name}: {dtype_text(f[0])} @{f[1]}" for name, f in dtype.fields.items())
        return f"{{{', '.join(fields)}}}"
    return str(dtype)


def _plain(value: object) -> object:
    """`value` as JSON can hold it."""
    if isinstance(value, np.dtype):
        return dtype_text(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: object) -> object:
    return "-" if value is None or value == "" else value
