"""`print` in a kernel. The device records the numbers, and the host makes the text."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuq.compiler.arrays import Array
from gpuq.compiler.builder import Builder, Value, as_number, signed
from gpuq.compiler.flow import is_tuple
from gpuq.compiler.types import Refusal, Type


class Field(NamedTuple):
    value: Value
    spec: str


class Text(NamedTuple):
    """An f-string."""

    pieces: list[str | Field]


def pieces(thing: Any, spec: str = "") -> Iterator[str | Field]:
    if isinstance(thing, Text):
        yield from thing.pieces
    elif is_tuple(thing):
        yield "("
        for position, each in enumerate(thing):
            yield ", " * bool(position)
            yield from pieces(each)
        yield ",)" if len(thing) == 1 else ")"
    elif isinstance(thing, Value | Array):
        value = as_number(thing, "print")
        try:
            _text(value.type, spec, [0, 0] if value.constant is None else value.constant)
        except ValueError as error:
            raise Refusal(f"The format {spec!r} does not suit a {value.type}: {error}.") from None
        yield (
            Field(value, spec)
            if value.constant is None
            else _text(value.type, spec, value.constant)
        )
    else:
        yield str(thing)


def print_(b: Builder, index: list[Value], things: Sequence[Any], sep: Any, end: Any) -> None:
    """The lines of a job come in the order of their threads' `index`."""
    if not isinstance(sep, str) or not isinstance(end, str):
        raise Refusal("print's sep and end must be plain strings.")
    parts = [*[part for thing in things for part in (sep, *pieces(thing))][1:], end]
    words = list(index)
    layout: list[str | tuple[Type, str, slice]] = []
    for part in parts:
        if isinstance(part, str):
            layout.append(part)
            continue
        type_, more = part.value.type, b.words(part.value)
        if part.value.words is not None:
            type_ = Type("i" if part.value.lo < 0 else "u", 64)
        layout.append((type_, part.spec, slice(len(words), len(words) + len(more))))
        words += more
    rank = len(index)

    def render(record: Sequence[int]) -> tuple[object, str]:
        texts = [p if isinstance(p, str) else _text(p[0], p[1], list(record[p[2]])) for p in layout]
        return tuple(record[:rank]), "".join(texts)

    b.reports.print(render, [b.id(each) for each in words])


def _text(type_: Type, spec: str, number: Any) -> str:
    """Of a number, or of its words."""
    if isinstance(number, list) and type_.kind == "f":
        data = struct.pack(f"<{len(number)}I", *number)
        number = np.frombuffer(data, f"<f{type_.bits // 8}")[0]
    elif isinstance(number, list):
        number = bool(number[0]) if type_.kind == "b" else signed(number, type_)
    return format(number, spec) if spec else str(number)
