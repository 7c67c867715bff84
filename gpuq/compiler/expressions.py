"""Expressions. Each gives a number, an array, a tuple, or something fixed at translation."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from gpuq._wording import instead, shown
from gpuq.compiler import arithmetic, arrays, flow, printing
from gpuq.compiler.arrays import Array
from gpuq.compiler.builder import FALSE, ONE, TRUE, Builder, Value, as_number, kind_of, known
from gpuq.compiler.conversions import truth
from gpuq.compiler.flow import Names, Unusable, is_tuple
from gpuq.compiler.snapshot import Namespace
from gpuq.compiler.source import MISSING, Watch, is_fixed
from gpuq.compiler.types import INT, PYTHON_BOOL, Refusal
from gpuq.kernel.opcodes import Op
from gpuq.kernel.scalars import number_kind

# Both count a helper at each of its calls. Drivers take seconds to build a kernel of this size.
MOST_NODES = 20_000
MOST_DEPTH = 100
# A loop is translated again whenever it promotes a variable, and with it the loops inside.
_MOST_ATTEMPTED = 5 * MOST_NODES

SYMBOLS: dict[type, str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%",
    ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|",
    ast.BitXor: "^", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==",
    ast.NotEq: "!=",
}  # fmt: skip
_COMPREHENSION = "comprehensions or generators. Write a for loop"
_ABSENT: dict[type, str] = {
    ast.List: "lists. Use a tuple, or lang.local(shape, dtype) to assign its items",
    ast.Dict: "dicts. Use an array, or if and elif",
    ast.Set: "sets. Use a tuple",
    ast.ListComp: _COMPREHENSION,
    ast.SetComp: _COMPREHENSION,
    ast.DictComp: _COMPREHENSION,
    ast.GeneratorExp: _COMPREHENSION,
    ast.Lambda: "functions of its own. Define the helper outside it",
    ast.FunctionDef: "functions of its own. Define the helper outside it",
    ast.NamedExpr: ":=. Assign on a line of its own",
    ast.Slice: "slices of arrays. Index the elements, in a loop if need be",
    ast.MatMult: "@. Write the loop, or call gpuq.ops.matmul outside it",
    ast.Raise: "raise. Use assert",
    ast.Try: "try. Test beforehand with if",
    ast.Match: "match. Use if and elif",
    ast.Import: "import. Import at the top of the module",
    ast.ImportFrom: "import. Import at the top of the module",
    ast.Global: "way to change a global. Write to an array",
    ast.Nonlocal: "way to change a closure's variable. Write to an array",
}
_MEMBERS: dict[type, tuple[str, ...]] = {
    np.dtype: ("type", "kind", "itemsize", "name"),
    np.finfo: ("bits", "eps", "max", "min", "tiny", "smallest_normal"),
    np.iinfo: ("bits", "max", "min"),
}


def absent(node: ast.AST) -> Refusal:
    what = _ABSENT.get(type(node), f"{type(node).__name__.lower()}. Do that outside the kernel")
    return Refusal(f"A kernel has no {what}.")


class Expressions:
    """`names` has the variables of the function that is being translated."""

    def __init__(self, b: Builder, watch: Watch) -> None:
        self.b = b
        self.watch = watch
        self.names: Names = {}
        self.nodes = self.attempted = self.depth = 0

    def visit(self, node: ast.expr | ast.stmt, handler: Callable[[Any], Any] | None = None) -> Any:
        frame = self.b.frames[-1]
        outer, frame.line = frame.line, node.lineno
        self.count(1)
        self.depth += 1
        if self.depth > MOST_DEPTH:
            raise Refusal(
                f"This is nested over {MOST_DEPTH} deep, counting blocks, each elif, expressions "
                "and calls. Give its parts names, or look it up in a tuple."
            )
        handler = handler or getattr(self, "_" + type(node).__name__.lower(), None)
        if handler is None:
            raise absent(node)
        result = handler(node)
        frame.line = outer
        self.depth -= 1
        return result

    def count(self, nodes: int) -> None:
        self.nodes += nodes
        self.attempted += nodes
        if self.nodes > MOST_NODES or self.attempted > _MOST_ATTEMPTED:
            raise Refusal(
                f"The kernel is over the limit of {MOST_NODES:,} statements and expressions, "
                "counting a helper at each call. Use loops and arrays, or split it in two."
            )

    def number(self, node: ast.expr, role: str) -> Value:
        return as_number(self.visit(node), role)

    def adopt(self, thing: Any, name: str) -> Any:
        """An object from outside the function."""
        if isinstance(thing, np.generic) and number_kind(thing.dtype):
            return self.b.number(thing)
        if isinstance(thing, int | float):
            return self.b.number(thing)
        if isinstance(thing, tuple):
            self.count(len(thing) // 8)
            return tuple([self.adopt(each, name) for each in thing])
        fixed = str | ModuleType | Namespace | np.dtype | np.finfo | np.iinfo
        if thing is None or isinstance(thing, fixed) or callable(thing):
            return thing
        way_out = "Pass it as an argument" if hasattr(thing, "shape") else "Use one of those"
        raise Refusal(
            f"{name} is {shown(thing)}, but what a kernel takes from outside must be a number, a "
            f"tuple of them, a dtype, a module or a function. {way_out}."
        )

    def condition(self, node: ast.expr) -> Value:
        """Where only its truth matters, the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            tests = [partial(self.condition, each) for each in node.values]
            result: Value = self.visit(
                node, lambda _: self._chain(tests, isinstance(node.op, ast.And))
            )
            return result
        return self._truth(self.visit(node))

    def element(self, owner: Any, node: ast.expr) -> Array:
        return self.indexed(owner, self.visit(node))

    def indexed(self, owner: Any, key: Any) -> Array:
        if not isinstance(owner, Array):
            raise Refusal(f"This needs an array, but has {kind_of(owner)}.")
        keys = key if is_tuple(key) else (key,)
        return arrays.index(self.b, owner, [as_number(each, "An index") for each in keys])

    def item(self, owner: Any, key: Any) -> Any:
        if not is_tuple(owner):
            part = self.indexed(owner, key)
            return part if part.shape else arrays.load(self.b, part)
        key = as_number(key, "An index")
        if key.constant is None or key.type.kind == "f":
            return arrays.pick(self.b, owner, key)
        if not -len(owner) <= key.constant < len(owner):
            raise Refusal(
                f"Index {key.constant} is out of range for a tuple of {len(owner)}. An array's "
                "shape has one member for each of its axes, and lang.index() for each of threads=."
            )
        return owner[key.constant]

    def usable(self, name: str, thing: Any) -> Any:
        if isinstance(thing, Unusable):
            raise Refusal(f"{name} {thing.reason}")
        return thing

    def spread(self, nodes: Sequence[ast.expr]) -> list[Any]:
        things: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                things.append(self.visit(node))
            elif is_tuple(members := self.visit(node.value)):
                things += members
                self.count(len(members) // 8)
            else:
                raise Refusal(f"* needs a tuple, but has {kind_of(members)}.")
        return things

    def operate(self, operator: ast.operator, left: Any, right: Any) -> Any:
        if type(operator) not in SYMBOLS:
            raise absent(operator)
        symbol = SYMBOLS[type(operator)]
        if symbol == "+" and is_tuple(left) and is_tuple(right):
            self.count(len(left + right) // 8)
            return left + right
        return arithmetic.binary(self.b, symbol, as_number(left, symbol), as_number(right, symbol))

    def _truth(self, thing: Any) -> Value:
        if isinstance(thing, Value | tuple) and not is_tuple(thing):
            return truth(self.b, as_number(thing, "A condition"))
        return TRUE if thing else FALSE

    def _choose(self, test: Value, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        outer = self.names

        def side(compute: Callable[[], Any], names: Names) -> Names:
            self.names = names
            return {"": compute()}

        merged = flow.branch(self.b, test, outer, partial(side, yes), partial(side, no))
        self.names = outer
        assert merged is not None
        return self.usable("The result", merged[""])

    def _chain(self, tests: Sequence[Callable[[], Value]], every: bool) -> Value:
        """Whether `every` test holds, or else any. Each is made only if it still matters."""
        result = tests[0]()
        for test in tests[1:]:
            before, made = result, list[Value]()

            def go_on(test: Callable[[], Value] = test, made: list[Value] = made) -> Value:
                made.append(test())
                return made[0]

            stop = partial(known, PYTHON_BOOL, not every)
            result = self._choose(before, *((go_on, stop) if every else (stop, go_on)))
            if before.constant is None:
                both = {
                    i: each
                    for v in (before, *made)
                    if v.implies
                    for i, each in v.implies[every].items()
                }
                result = result.but(implies=({}, both) if every else (both, {}))
        return result

    # One for each kind of node

    def _constant(self, node: ast.Constant) -> Any:
        if node.value is ...:
            raise absent(ast.Slice())
        return self.adopt(node.value, "This")

    def _name(self, node: ast.Name) -> Any:
        function = self.b.frames[-1].function
        if node.id in self.names or node.id in function.locals:
            return self.usable(f"'{node.id}'", self.names.get(node.id, flow.UNASSIGNED))
        thing = function.look_up(node.id, self.watch)
        if thing is MISSING:
            raise Refusal(f"The name '{node.id}' is not defined.{instead(node.id, self.names)}")
        return self.adopt(thing, f"'{node.id}'")

    def _tuple(self, node: ast.Tuple) -> tuple[Any, ...]:
        return tuple(self.spread(node.elts))

    def _attribute(self, node: ast.Attribute) -> Any:
        owner, name = self.visit(node.value), node.attr
        users = isinstance(owner, type) and not is_fixed(owner.__module__)  # such as an IntEnum
        if users or isinstance(owner, ModuleType | Namespace):
            thing = self.watch.attribute(owner, name)
            if thing is MISSING:
                raise Refusal(f"{ast.unparse(node)} does not exist.{instead(name, dir(owner))}")
            return self.adopt(thing, ast.unparse(node))
        if isinstance(owner, Array):
            return self._of_array(owner, name)
        if any(isinstance(owner, kind) and name in names for kind, names in _MEMBERS.items()):
            return self.adopt(getattr(owner, name), name)
        way_out = "Index or unpack it" if is_tuple(owner) else "Use a function, as in np.float32(v)"
        raise Refusal(f"In a kernel, {kind_of(owner)} has no .{name}. {way_out}.")

    def _of_array(self, array: Array, name: str) -> Any:
        def times(x: Value, y: Value) -> Value:
            if x.constant is not None and y.constant is not None:
                return known(INT, x.constant * y.constant)
            return self.b.op(
                Op.I_MUL, INT, x, y, bounds=(x.lo * y.lo, min(x.hi * y.hi, INT.bounds[1]))
            )

        if name == "size":
            return reduce(times, array.shape, ONE)
        members = {
            "shape": array.shape,
            "ndim": known(INT, len(array.shape)),
            "dtype": array.storage.dtype,
        }
        if name not in members:
            raise Refusal(
                f"In a kernel, an array has only .shape, .size, .ndim and .dtype, and no .{name}. "
                "Index its elements, in a loop if need be."
            )
        return members[name]

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.visit(node.value), node.slice
        if not (is_tuple(owner) and isinstance(key, ast.Slice)):
            return self.item(owner, self.visit(key))
        ends = [each and self.number(each, "A slice") for each in (key.lower, key.upper, key.step)]
        if any(each and not isinstance(each.constant, int) for each in ends) or (
            ends[2] and not ends[2].constant
        ):
            raise Refusal(
                "A tuple can be sliced only by constant integers, with a step that is not 0."
            )
        return owner[slice(*[each and each.constant for each in ends])]

    def _binop(self, node: ast.BinOp) -> Any:
        chain: list[ast.BinOp] = []  # a long sum is no deep nesting to whoever wrote it
        first: ast.expr = node
        while isinstance(first, ast.BinOp):
            chain.append(first)
            first = first.left
        self.count(len(chain) - 1)
        result = self.visit(first)
        for link in reversed(chain):
            right = self.visit(link.right)
            self.b.frames[-1].line = link.right.lineno
            result = self.operate(link.op, result, right)
        return result

    def _unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return self.b.negation(self.condition(node.operand))
        value = self.number(node.operand, "A sign")
        if isinstance(node.op, ast.Invert):
            return arithmetic.invert(self.b, value)
        if isinstance(node.op, ast.USub) or value.type.kind == "b":
            return arithmetic.negative(self.b, value)
        return value

    def _boolop(self, node: ast.BoolOp) -> Any:
        result = self.visit(node.values[0])
        for later in node.values[1:]:
            sides = partial(self.visit, later), partial(lambda same: same, result)
            result = self._choose(
                self._truth(result), *sides[:: 1 if isinstance(node.op, ast.And) else -1]
            )
        return result

    def _ifexp(self, node: ast.IfExp) -> Any:
        sides = partial(self.visit, node.body), partial(self.visit, node.orelse)
        return self._choose(self.condition(node.test), *sides)

    def _compare(self, node: ast.Compare) -> Value:
        def rest(left: Any, position: int) -> Value:
            right = self.visit(node.comparators[position])
            first = self._comparison(node.ops[position], left, right)
            if position + 1 == len(node.ops):
                return first
            return self._chain([lambda: first, partial(rest, right, position + 1)], True)

        return rest(self.visit(node.left), 0)

    def _comparison(self, operator: ast.cmpop, left: Any, right: Any) -> Value:
        b = self.b
        opposites = {ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In}
        numbers = [isinstance(each, Value | Array) for each in (left, right)]
        if type(operator) in SYMBOLS and all(numbers):
            symbol = SYMBOLS[type(operator)]
            return arithmetic.compare(b, symbol, as_number(left, symbol), as_number(right, symbol))
        if type(operator) in opposites:
            return b.negation(self._comparison(opposites[type(operator)](), left, right))
        if isinstance(operator, ast.In) and is_tuple(right):
            self.count(len(right))
            tests = [self._comparison(ast.Eq(), left, each) for each in right]
            return reduce(partial(arithmetic.binary, b, "|"), tests, FALSE).but(type=PYTHON_BOOL)
        if isinstance(operator, ast.Eq) and is_tuple(left) and is_tuple(right):
            tests = [self._comparison(operator, *pair) for pair in zip(left, right, strict=False)]
            same = b.number(len(left) == len(right))
            return reduce(partial(arithmetic.binary, b, "&"), tests, same).but(type=PYTHON_BOOL)
        fixed = not isinstance(left, Value | tuple) and not isinstance(right, Value | tuple)
        if isinstance(operator, ast.Is | ast.Eq) and (fixed or left is None or right is None):
            return b.number(
                left is right or (fixed and isinstance(operator, ast.Eq) and bool(left == right))
            )
        raise Refusal(
            f"A kernel cannot compare {kind_of(left)} with {kind_of(right)} in this way. Use == "
            "for numbers, `is` for None, `in` with a tuple, and 0 <= i < n for a range."
        )

    def _joinedstr(self, node: ast.JoinedStr) -> printing.Text:
        pieces: list[str | printing.Field] = []
        for part in node.values:
            if not isinstance(part, ast.FormattedValue):
                pieces.append(self.visit(part))
                continue
            spec = self.visit(part.format_spec).pieces if part.format_spec else []
            if not all(isinstance(each, str) for each in spec):
                raise Refusal("A format's width and precision must be constants.")
            pieces += printing.pieces(self.visit(part.value), "".join(spec))
        return printing.Text(pieces)
