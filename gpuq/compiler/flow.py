"""Where paths part and meet, and what becomes of the variables there.

Between those places a variable is just the value last assigned to it, and may change its type.
Where paths meet with different values, each stores its own in a SPIR-V variable.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

from gpuq.compiler.arrays import Array
from gpuq.compiler.builder import Bounds, Builder, Region, Value, kind_of
from gpuq.compiler.conversions import convert
from gpuq.compiler.types import Refusal, promote
from gpuq.compiler.writer import Block
from gpuq.kernel.opcodes import Op

Names = dict[str, Any]


class Unusable(NamedTuple):
    """What a variable holds where its paths do not agree. That is an error only if it is read."""

    reason: str


UNASSIGNED = Unusable("is not assigned on every path to here. Give it a value before they part.")


def is_tuple(thing: object) -> bool:
    return type(thing) is tuple


class Join:
    """A place where paths meet. Regions from `depth` inwards lie between it and where they parted.

    A join is `indirect` if control may also come by a way that brings no values.
    """

    def __init__(self, b: Builder, indirect: bool = False) -> None:
        self.b = b
        self.depth = len(b.regions)
        self.label = b.writer.new_id()
        self.indirect = indirect
        self.edges: list[tuple[Block, Names, int]] = []
        self.divergent = False

    def arrive(self, names: Names, by: int | None = None) -> None:
        """End this block with a branch there, or to `by`, from where it goes on."""
        self.divergent |= any(each.divergent for each in self.b.regions[self.depth :])
        self.edges.append((self.b.writer.block, names, by or self.label))

    def close(self, known: dict[Any, int]) -> Names | None:
        """Start its block. Gives the variables there, or None if no path comes."""
        w = self.b.writer
        w.start(self.label)
        if not self.edges:
            return None
        all_names = {name: None for _, names, _ in self.edges for name in names}
        merged = {
            name: self._merge([names.get(name, UNASSIGNED) for _, names, _ in self.edges])
            for name in all_names
        }
        for block, _, target in self.edges:
            block.append((Op.BRANCH, [target]))
        w.known = dict(known)
        return merged

    def _merge(self, things: list[Any]) -> Any:
        first = things[0]
        if all(each is first for each in things) and (not self.indirect or _is_static(first)):
            return first
        for each in things:
            if isinstance(each, Unusable):
                return each
        if all(isinstance(each, Value) for each in things):
            return self._merge_values(things)
        if all(is_tuple(each) and len(each) == len(first) for each in things):
            return _whole([self._merge(list(column)) for column in zip(*things, strict=True)])
        if all(_is_row(each, first) for each in things):
            ok, *indices = self._merge([(each.ok, *each.indices) for each in things])
            return Array(first.storage, tuple(indices), ok)
        if all(_is_static(each) and _same(each, first) for each in things):
            return first
        return _differing(things)

    def _merge_values(self, values: list[Value]) -> Value | Unusable:
        b, w, first = self.b, self.b.writer, values[0]
        if all(each.type == first.type and _same(each, first) for each in values):
            if first.constant is not None or first.words is not None:
                return first
            if not self.indirect:
                return _spanning(first.but(implies=None, origin=None), values)
        try:
            type_ = reduce(promote, [each.type for each in values])
        except Refusal as refusal:
            return Unusable(f"has types that do not mix, on the paths to here. {refusal}")
        here, variable, stored = w.block, w.variable(b.type(type_)), []
        for (block, _, _), value in zip(self.edges, values, strict=True):
            w.block, w.known = block, {}
            stored.append(convert(b, value, type_))
            w.do(Op.STORE, variable, b.id(stored[-1]))
        w.block = here
        uniform = not self.divergent and all(each.uniform for each in values)
        result = _spanning(Value(type_, w.emit(Op.LOAD, b.type(type_), variable), uniform), stored)
        result.sure &= not self.indirect
        return result


class Carried:
    """The variables that a loop assigns, as they are at the start of each turn.

    It first supposes that they stay as they come in. If a turn ends otherwise, it supposes less,
    and the loop is translated again.
    """

    def __init__(self, b: Builder, names: Names, uniform: bool) -> None:
        self.b = b
        self.entering = names
        self.models = {name: _model(thing, uniform) for name, thing in names.items()}
        self.variables: list[int] = []

    def enter(self) -> None:
        self.variables = [self.b.writer.variable(self.b.type(m.type)) for m in self._numbers()]
        self.store(self.entering)

    def load(self) -> Names:
        w, variables = self.b.writer, iter(self.variables)

        def loaded(model: Any) -> Any:
            if isinstance(model, Value):
                return model.but(id=w.emit(Op.LOAD, self.b.type(model.type), next(variables)))
            return tuple(map(loaded, model)) if is_tuple(model) else model

        return {name: loaded(model) for name, model in self.models.items()}

    def admits(self, names: Names) -> bool:
        """Whether a turn may end with these. If not, it does from now on."""
        old = self.models
        self.models = {name: _widened(model, names[name]) for name, model in old.items()}
        return all(self.models[name] is old[name] for name in old)

    def store(self, names: Names) -> None:
        pairs = [p for name, model in self.models.items() for p in _pairs(model, names[name])]
        for variable, (model, value) in zip(self.variables, pairs, strict=True):
            self.b.writer.do(Op.STORE, variable, self.b.id(convert(self.b, value, model.type)))

    def _numbers(self) -> list[Value]:
        return [each for model in self.models.values() for each, _ in _pairs(model, model)]


def branch(
    b: Builder,
    condition: Value,
    names: Names,
    yes: Callable[[Names], Names | None],
    no: Callable[[Names], Names | None],
) -> Names | None:
    """Each side is given the variables, and gives those at its end, or None if it has left."""
    if condition.constant is not None:
        return (yes if condition.constant else no)(names)
    w, join, known = b.writer, Join(b), b.writer.known
    labels = w.new_id(), w.new_id()
    w.do(Op.SELECTION_MERGE, join.label, 0)
    w.do(Op.BRANCH_CONDITIONAL, b.id(condition), *labels)
    last = known
    for label, side, truth in zip(labels, (yes, no), (True, False), strict=True):
        w.start(label)
        w.known = dict(known)
        b.regions.append(Region(not condition.uniform))
        result = side(narrowed(names, condition, truth))
        if result is not None:
            join.arrive(result)
            last = w.known
        b.regions.pop()
    if len(join.edges) == 1:
        join.divergent, known = False, last  # whoever has left has marked the regions around
    merged = join.close(known)
    if merged is None:
        w.do(Op.UNREACHABLE)
    return merged


def narrowed(names: Names, condition: Value, truth: bool) -> Names:
    """A copy, with the bounds that the condition puts on its integers."""
    bounds: Bounds = condition.implies[truth] if condition.implies else {}
    result = dict(names)
    for name, value in names.items() if bounds else ():
        if isinstance(value, Value) and (value.id, value.type.kind) in bounds:
            lo, hi, sure = bounds[value.id, value.type.kind]
            lo, hi = max(lo, value.lo), min(hi, value.hi)
            if lo <= hi:
                result[name] = value.but(lo=lo, hi=hi, sure=sure and value.sure)
    return result


def leave(b: Builder, depth: int) -> None:
    """This thread jumps out of the regions from `depth` inwards, which others may stay in."""
    regions = b.regions[depth:]
    if any(each.divergent for each in regions):
        for each in regions:
            each.divergent = True


def _is_static(thing: object) -> bool:
    if isinstance(thing, Array):
        return not thing.indices
    return not isinstance(thing, Value | tuple) or isinstance(thing, Unusable)


def _is_row(thing: object, like: object) -> bool:
    if not (isinstance(thing, Array) and isinstance(like, Array)):
        return False
    return thing.storage is like.storage and len(thing.indices) == len(like.indices) > 0


def _whole(members: list[Any]) -> Any:
    return next((each for each in members if isinstance(each, Unusable)), tuple(members))


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Value):
        return bool(a.id == b.id and a.words == b.words and repr(a.constant) == repr(b.constant))
    return a is b or (type(a) is type(b) and bool(a == b))


def _differing(things: list[Any]) -> Unusable:
    if all(isinstance(each, Array) for each in things):
        return Unusable(
            "is one array or another, by the path to here. Index each in its own branch, or keep "
            "the data in one array, and let the variable be the number of a row."
        )
    kinds = " or ".join({kind_of(each): None for each in things})
    return Unusable(f"is {kinds}, by the path to here. Give it numbers, in the same form on each.")


def _spanning(value: Value, parts: list[Value]) -> Value:
    if value.type.integer:
        value.lo, value.hi = min(each.lo for each in parts), max(each.hi for each in parts)
        value.sure = all(each.sure for each in parts)
    return value


def _model(thing: Any, uniform: bool) -> Any:
    """Of its bounds, only that it is not negative is kept, and only for Python's ints."""
    if is_tuple(thing):
        return tuple([_model(each, uniform) for each in thing])
    if not isinstance(thing, Value):
        return thing
    model = Value(thing.type, 0, uniform and thing.uniform)
    if thing.type.weak and thing.type.integer and thing.lo >= 0:
        model.lo, model.sure = 0, False
    return model


def _widened(model: Any, thing: Any) -> Any:
    """`model` itself, if it covers `thing`."""
    if model is thing or isinstance(model, Unusable):
        return model
    if isinstance(thing, Unusable):
        return thing
    if isinstance(model, Value) and isinstance(thing, Value):
        try:
            type_ = promote(model.type, thing.type)
        except Refusal as refusal:
            return Unusable(f"has types that do not mix, from turn to turn. {refusal}")
        negative = type_.integer and thing.lo < model.lo == 0 and type_.kind == "i"
        if type_ == model.type and not negative and model.uniform <= thing.uniform:
            return model
        wider = Value(type_, 0, model.uniform and thing.uniform)
        return model.but(uniform=wider.uniform) if type_ == model.type and not negative else wider
    if is_tuple(model) and is_tuple(thing) and len(model) == len(thing):
        members = [_widened(*pair) for pair in zip(model, thing, strict=True)]
        return (
            model if all(a is b for a, b in zip(model, members, strict=True)) else _whole(members)
        )
    if _is_static(model) and _is_static(thing) and _same(model, thing):
        return model
    return _differing([model, thing])


def _pairs(model: Any, thing: Any) -> Iterator[tuple[Value, Value]]:
    if isinstance(model, Value):
        yield model, thing
    elif is_tuple(model):
        for pair in zip(model, thing, strict=True):
            yield from _pairs(*pair)
