"""Host memory by address."""

from __future__ import annotations

import ctypes
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray

__all__ = ["Array", "copy", "locate", "native", "view", "window"]

Array: TypeAlias = "NDArray[Any]"

try:
    from gpuq.memory._raw import copy, locate
except ImportError:

    def locate(array: Array, /) -> tuple[int, int, bool, bool]:
        """The first element's address, the bytes, whether C-contiguous, and whether writable."""
        address, read_only = array.__array_interface__["data"]
        return address, array.nbytes, array.flags.c_contiguous, not read_only

    def copy(target: int, source: int, nbytes: int, /) -> None:
        ctypes.memmove(target, source, nbytes)


class _Window:
    """Shows numpy some bytes that it does not own."""

    def __init__(self, address: int, nbytes: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (nbytes,),
            "typestr": "|u1",
        }


def native(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype` in native byte order: the same object, if it is."""
    if dtype.isnative and dtype.kind != "V":  # `isnative` overlooks fields that are arrays
        return dtype
    swapped = dtype.newbyteorder("=")
    return dtype if swapped == dtype else swapped


def window(address: int, nbytes: int) -> Array:
    return np.asarray(_Window(address, nbytes))


def view(address: int, like: Array) -> Array:
    """The bytes at `address` as a C-ordered, native array with the shape and type of `like`."""
    return np.ndarray(like.shape, native(like.dtype), window(address, like.nbytes))
