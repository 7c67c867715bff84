"""Descriptor arrays, which take lists."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

from gpuq._errors import ArgumentError, UnsupportedError
from gpuq.data.checks import misplaced
from gpuq.device.support import MOST_BOUND
from gpuq.kernel.signature import Binding, Signature


def elements(label: str, binding: Binding, value: Any) -> Sequence[Any]:
    """One value for each of the binding's descriptors."""
    listed = binding._listed and isinstance(value, list | tuple)
    if binding.count == 1 and not listed:
        return (value,)
    if binding.access == "none":
        return (None,) if binding.count == 1 else ()
    if not listed and value is not None:
        raise misplaced(f"{label}, an array of descriptors,", value, "a list")
    if listed and (not value or len(value) != (binding.count or len(value))):
        raise ArgumentError(
            f"{label} has {len(value)} items, but the shader takes "
            f"{binding.count or 'at least 1'}. Give None for any that it does not reach."
        )
    length = len(value) if listed else binding.count or 1
    if length > MOST_BOUND:
        raise UnsupportedError(
            f"{label} has {length} descriptors, but gpuq binds {MOST_BOUND} at most. Use fewer."
        )
    return value if listed else [None] * length


def sized(signature: Signature, lengths: tuple[int, ...]) -> Signature:
    """The signature with a length for each unsized array. Each length needs its own pipeline."""
    if all(binding.count for binding in signature.bindings):
        return signature
    bindings = [
        dataclasses.replace(binding, count=binding.count or length)
        for binding, length in zip(signature.bindings, lengths, strict=True)
    ]
    key = signature.key + repr(lengths).encode()
    return dataclasses.replace(signature, bindings=tuple(bindings), key=key)
