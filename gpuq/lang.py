"""What a `gpuq.jit` kernel can call, beside Python's, `math`'s and numpy's functions of numbers.

    @gpuq.jit
    def scale(x, by):
        i = lang.index()
        x[i] *= by

These mean something only in a kernel and its helpers. Anywhere else they raise an error.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, NoReturn, TypeAlias

from gpuq._errors import ArgumentError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray
    from typing_extensions import TypeVar

    _T = TypeVar("_T", default=Any)
else:
    from typing import TypeVar

    _T = TypeVar("_T")

__all__ = [
    "Const",
    "atomic_add",
    "atomic_compare_exchange",
    "atomic_exchange",
    "atomic_max",
    "atomic_min",
    "barrier",
    "group_count",
    "group_index",
    "group_max",
    "group_min",
    "group_sum",
    "index",
    "local",
    "local_index",
    "shared",
]

Const: TypeAlias = Annotated[_T, "gpuq.lang.Const"]
"""Marks a parameter that is fixed at translation, as `tile: Const` or `tile: Const[int]`."""

_Index: TypeAlias = "int | tuple[int, ...]"


def __dir__() -> list[str]:
    return __all__


def _outside() -> NoReturn:
    raise ArgumentError(
        "The functions of gpuq.lang work only in a kernel. Decorate the function with @gpuq.jit, "
        "and run it with gpuq.dispatch."
    )


def index() -> Any:
    """Which run of the body this is: an int for an int `threads`, and else a tuple like it."""
    _outside()


def local_index() -> Any:
    """The thread's index within its workgroup, in the form of `index()`."""
    _outside()


def group_index() -> Any:
    """The workgroup's index within the grid, in the form of `index()`."""
    _outside()


def group_count() -> Any:
    """How many workgroups the grid has, in the form of `index()`."""
    _outside()


def shared(shape: _Index, dtype: DTypeLike) -> NDArray[Any]:
    """An array of zeros that a workgroup's threads share. Its shape must be a constant."""
    _outside()


def local(shape: _Index, dtype: DTypeLike) -> NDArray[Any]:
    """An array of zeros that is the thread's own. Its shape must be a constant."""
    _outside()


def barrier() -> None:
    """Wait for the whole workgroup. Each thread then sees what the others have written."""
    _outside()


def atomic_add(array: Any, index: _Index, value: Any) -> Any:
    """Add to an element in one step. Gives what it held before."""
    _outside()


def atomic_min(array: Any, index: _Index, value: Any) -> Any:
    """Store `value` if it is less than the element, in one step. Gives what that held before."""
    _outside()


def atomic_max(array: Any, index: _Index, value: Any) -> Any:
    """Store `value` if it is greater than the element, in one step. Gives what that held before."""
    _outside()


def atomic_exchange(array: Any, index: _Index, value: Any) -> Any:
    """Store `value`, and give what the element held before, in one step."""
    _outside()


def atomic_compare_exchange(array: Any, index: _Index, old: Any, new: Any) -> Any:
    """Store `new` if the element has the bits of `old`, in one step. Gives what it held before."""
    _outside()


def group_sum(value: Any) -> Any:
    """The sum of `value` over the workgroup's threads, for each of them."""
    _outside()


def group_min(value: Any) -> Any:
    """The least `value` of the workgroup's threads, for each of them. It passes over NaN."""
    _outside()


def group_max(value: Any) -> Any:
    """The greatest `value` of the workgroup's threads, for each of them. It passes over NaN."""
    _outside()
