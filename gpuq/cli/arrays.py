"""Reading and saving .npy files. Nothing is ever unpickled."""

from __future__ import annotations

import functools
import os
import tokenize
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuq import ArgumentError
from gpuq.cli import files

# numpy parses the header as a Python literal, and lets the parser's errors through.
_DAMAGE = (ValueError, TypeError, OverflowError, SyntaxError, RecursionError, tokenize.TokenError)


def load(name: str, path: str) -> NDArray[Any]:
    magic = np.lib.format.MAGIC_PREFIX
    try:
        with open(os.path.expanduser(path), "rb") as file:
            if file.read(len(magic)) != magic:
                raise ValueError("it is not a .npy file. Write it with numpy.save")
            file.seek(0)
            array: NDArray[Any] = np.load(file, allow_pickle=False)
            return array
    except (OSError, MemoryError, *_DAMAGE) as error:
        reason = files.reason(error)
        if "allow_pickle" in reason:
            reason = "it holds Python objects, which are never unpickled. Save numbers instead"
        raise ArgumentError(f"Cannot read {name!r} from {path!r}: {reason}.") from None


def save(results: Mapping[Path, NDArray[Any]]) -> None:
    files.save(
        {
            target: functools.partial(np.save, arr=array, allow_pickle=False)
            for target, array in results.items()
        }
    )
