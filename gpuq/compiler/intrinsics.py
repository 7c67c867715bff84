"""What gpuq's own routines and kernels can call, beyond what a user's kernel can."""

from collections.abc import Sequence
from typing import Any


def wide(x: float) -> bool:
    """Whether it is a float64. That is known at translation."""
    raise NotImplementedError


def high_word(x: float) -> int:
    """The 32 bits that have its sign and exponent, as an int32."""
    raise NotImplementedError


def with_high_word(x: float, word: int) -> float:
    raise NotImplementedError


def series(x: float, coefficients: Sequence[float], terms32: int, terms64: int) -> float:
    """The first terms of a power series: so many for a float32, or so many for a float64."""
    raise NotImplementedError


def device_exp(x: float) -> float:
    """Of a float32. Vulkan has no such function of a float64."""
    raise NotImplementedError


def subgroup_reduce(operation: str, value: Any) -> Any:
    raise NotImplementedError


def subgroup() -> tuple[bool, int, int]:
    """Whether this thread is its subgroup's first, that one's index, and how many there are."""
    raise NotImplementedError


def require(condition: Any, message: str, first: int, second: int) -> None:
    """Fail the job unless it holds, even if unchecked. The message is formatted with two int32."""
    raise NotImplementedError


def scratch(shape: Any, dtype: Any) -> Any:
    """As `lang.shared`, but with no contents in particular, which saves a barrier too."""
    raise NotImplementedError
