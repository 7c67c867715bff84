"""Statements, and the body of one function."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from gpuq.compiler import arrays, atomics, flow, loops
from gpuq.compiler.arrays import Array
from gpuq.compiler.builder import (
    ONE,
    ZERO,
    Builder,
    Frame,
    Region,
    Value,
    as_number,
    kind_of,
    known,
)
from gpuq.compiler.expressions import SYMBOLS, Expressions, absent
from gpuq.compiler.flow import Join, Names, is_tuple
from gpuq.compiler.grid import GridForm
from gpuq.compiler.loops import Counter, Loop, Range
from gpuq.compiler.source import Function, Watch
from gpuq.compiler.types import BOOL, INT, Refusal
from gpuq.kernel.opcodes import Op


class Body:
    """An inlined function. If it may return early, it is in a `switch`, which a branch can leave.

    SPIR-V lets a branch leave only one loop. So a `return` in a loop sets `returned`, which is
    tested behind each loop on the way out.
    """

    def __init__(self, exit: Join | None) -> None:
        self.exit = exit
        self.result: Any = None
        self.loops: list[Loop] = []
        self.returned = 0

    def way_out(self) -> int:
        assert self.exit is not None
        for loop in self.loops[-1:]:
            loop.returns = True
            return loop.exit.label
        return self.exit.label


class Statements(Expressions):
    """Each statement's method gives whether control can go on behind it."""

    def __init__(self, b: Builder, watch: Watch, form: GridForm, aliased: bool) -> None:
        super().__init__(b, watch)
        self.form = form
        self.aliased = aliased
        self.bodies: list[Body] = []

    def inline(self, function: Function, arguments: Names) -> Any:
        b, w, outer = self.b, self.b.writer, self.names
        b.frames.append(Frame(function))
        returns = [each for each in _walk(function.body) if isinstance(each, ast.Return)]
        early = any(each is not function.body[-1] for each in returns)
        body = Body(Join(b) if early else None)
        self.bodies.append(body)
        self.names, known = {name: _rounded(each) for name, each in arguments.items()}, w.known
        if body.exit is None:
            self.block(function.body)
        else:
            body.returned, first = w.variable(b.type(BOOL)), w.new_id()
            w.do(Op.STORE, body.returned, w.constant(BOOL, False))
            w.do(Op.SELECTION_MERGE, body.exit.label, 0)
            w.do(Op.SWITCH, w.word(0), first)
            w.start(first)
            w.known = dict(known)
            b.regions.append(Region())
            if self.block(function.body):
                body.exit.arrive({"": None})
            b.regions.pop()
            merged = body.exit.close(known)
            assert merged is not None
            body.result = merged[""]
        self.names = outer
        del self.bodies[-1], b.frames[-1]
        return _rounded(body.result)

    def block(self, statements: Sequence[ast.stmt]) -> bool:
        b = self.b
        for statement in statements:
            function = b.frames[-1].function
            if not function.own:
                b.writer.line(function.source.file, statement.lineno)
            if not self.visit(statement):
                return False
        return True

    def whole_element(self, element: Array) -> Array:
        if element.shape:
            raise Refusal(
                f"This is a whole row of {element.storage}, which has {len(element.storage.shape)} "
                "axes, but a kernel writes elements. Give an index for each axis."
            )
        return element

    def _bind(self, target: ast.expr, thing: Any) -> None:
        if isinstance(target, ast.Name):
            if isinstance(thing, Array):
                thing.storage.name = thing.storage.name or target.id
            self.names[target.id] = _rounded(thing)
        elif isinstance(target, ast.Subscript):
            element = self.whole_element(self.element(self.visit(target.value), target.slice))
            arrays.store(self.b, element, as_number(thing, "An element"))
        elif isinstance(target, ast.Tuple | ast.List):
            for each, member in zip(target.elts, self._unpacked(thing, target.elts), strict=True):
                self._bind(each.value if isinstance(each, ast.Starred) else each, member)
        else:
            raise Refusal("A kernel assigns only to its variables, and to elements of arrays.")

    def _unpacked(self, thing: Any, targets: list[ast.expr]) -> Sequence[Any]:
        count, b = len(targets), self.b
        stars = [at for at, each in enumerate(targets) if isinstance(each, ast.Starred)]
        if isinstance(thing, Array) and thing.shape and not stars:
            fits = self._comparison(ast.Eq(), thing.shape[0], known(INT, count))
            b.check(fits, f"A row of {thing.storage} does not have the {count} members to unpack.")
            return [self.item(thing, known(INT, position)) for position in range(count)]
        if is_tuple(thing) and stars and len(thing) >= count - 1:
            stop = len(thing) - (count - 1 - stars[0])
            return [*thing[: stars[0]], thing[stars[0] : stop], *thing[stop:]]
        if not is_tuple(thing) or len(thing) != count:
            raise Refusal(
                f"This unpacks {count} values, but has {kind_of(thing)}. lang.index() is an int "
                "for an int threads=, and else has a member for each of its axes, as a shape has."
            )
        return list(thing)

    def _side(self, statements: Sequence[ast.stmt], names: Names) -> Names | None:
        self.names = names
        return self.names if self.block(statements) else None

    def _go_on(self, names: Names | None) -> bool:
        self.names = names or {}
        return names is not None

    def _repeat(
        self,
        node: ast.For | ast.While,
        test: Callable[[], tuple[Value, Any]],
        counter: Counter | None,
    ) -> bool:
        """`test` gives whether there is another turn, and for a `for`, its item's position."""
        if node.orelse:
            raise Refusal("A kernel's loops have no else. Set a flag before the break.")
        b, w, body, nodes = self.b, self.b.writer, self.bodies[-1], self.nodes
        returns = len(body.exit.edges) if body.exit else 0

        def turn(loop: Loop, names: Names) -> Names | None:
            self.names, self.nodes = names, nodes
            if body.exit is not None:
                del body.exit.edges[returns:]  # those of an earlier attempt
            body.loops.append(loop)
            more, item = test()
            inside = flow.branch(b, more, names, lambda same: same, partial(loop.jump, loop.exit))
            if inside is not None:
                self.names = inside
                if isinstance(node, ast.For):
                    self._bind(node.target, item())
                inside = self._side(node.body, self.names)
            body.loops.pop()
            return inside

        assigned = {
            n.id for n in _walk([node]) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
        }
        loop, names = loops.loop(
            b, self.names, dict.fromkeys(sorted(assigned)).keys(), turn, counter
        )
        if body.exit is not None and loop.returns and loop.region.divergent:
            body.exit.divergent = True  # even if each `return` came before what parts the threads
            for region in b.regions[body.exit.depth :]:
                region.divergent = True
        if names is None and not loop.returns:
            raise Refusal("This loop never ends. Give it a condition, a break or a return.")
        if names is None:
            w.do(Op.BRANCH, body.way_out())
        elif loop.returns:
            onward, returned = w.new_id(), w.emit(Op.LOAD, b.type(BOOL), body.returned)
            w.do(Op.SELECTION_MERGE, onward, 0)
            w.do(Op.BRANCH_CONDITIONAL, returned, body.way_out(), onward)
            w.start(onward)
        return self._go_on(names)

    # One for each kind of node

    def _pass(self, _: ast.Pass) -> bool:
        return True

    def _expr(self, node: ast.Expr) -> bool:
        if not isinstance(node.value, ast.Constant):
            self.visit(node.value)
        return True

    def _assign(self, node: ast.Assign) -> bool:
        thing = self.visit(node.value)
        for target in node.targets:
            self._bind(target, thing)
        return True

    def _annassign(self, node: ast.AnnAssign) -> bool:
        if node.value is not None:
            self._bind(node.target, self.visit(node.value))
        return True

    def _augassign(self, node: ast.AugAssign) -> bool:
        b, target = self.b, node.target
        if not isinstance(target, ast.Subscript):
            self._bind(target, self.operate(node.op, self.visit(target), self.visit(node.value)))
            return True
        if type(node.op) not in SYMBOLS:
            raise absent(node.op)
        element = self.whole_element(self.element(self.visit(target.value), target.slice))
        if atomics.is_contended(element, self.form.rank, self.aliased):
            atomics.update(b, element, SYMBOLS[type(node.op)], self.number(node.value, "An update"))
        else:
            old = arrays.load(b, element)
            arrays.store(b, element, self.operate(node.op, old, self.visit(node.value)))
        return True

    def _assert(self, node: ast.Assert) -> bool:
        if self.b.checked:
            plain = isinstance(node.msg, ast.Constant)
            message = f": {ast.literal_eval(node.msg)}" if node.msg and plain else "."
            self.b.check(self.condition(node.test), f"An assertion failed{message}")
        return True

    def _if(self, node: ast.If) -> bool:
        sides = partial(self._side, node.body), partial(self._side, node.orelse)
        return self._go_on(flow.branch(self.b, self.condition(node.test), self.names, *sides))

    def _while(self, node: ast.While) -> bool:
        return self._repeat(node, lambda: (self.condition(node.test), None), None)

    def _for(self, node: ast.For) -> bool:
        items = range_ = self.visit(node.iter)
        if is_tuple(items) and not items:
            return True
        if is_tuple(items) or (isinstance(items, Array) and items.shape):
            range_ = Range(ZERO, known(INT, len(items)) if is_tuple(items) else items.shape[0], ONE)
        elif not isinstance(items, Range):
            raise Refusal(f"`for` needs a range, a tuple or an array, but has {kind_of(items)}.")
        counter = Counter(self.b, range_)

        def test() -> tuple[Value, Any]:
            more, number = counter.test()
            return more, lambda: number if items is range_ else self.item(items, number)

        return self._repeat(node, test, counter)

    def _break(self, _: ast.Break) -> bool:
        loop = self.bodies[-1].loops[-1]
        loop.jump(loop.exit, self.names)
        return False

    def _continue(self, _: ast.Continue) -> bool:
        loop = self.bodies[-1].loops[-1]
        loop.jump(loop.next, self.names)
        return False

    def _return(self, node: ast.Return) -> bool:
        b, body = self.b, self.bodies[-1]
        result = node.value and self.visit(node.value)
        if len(self.bodies) == 1 and result is not None and len(b.frames) == 1:
            raise Refusal("A kernel returns nothing. Write its result to an array.")
        if body.exit is None:
            body.result = result
            return False
        if body.loops:
            body.exit.indirect = True
            b.writer.do(Op.STORE, body.returned, b.writer.constant(BOOL, True))
        flow.leave(b, body.exit.depth)
        body.exit.arrive({"": result}, body.way_out())
        return False


def _rounded(thing: Any) -> Any:
    """A product that has a name, or passes through a call, is not fused with a later sum."""
    if isinstance(thing, Value) and thing.origin is not None:
        return thing.but(origin=None)
    return tuple(map(_rounded, thing)) if is_tuple(thing) else thing


def _walk(statements: Sequence[ast.stmt]) -> Iterator[ast.AST]:
    for statement in statements:
        yield from ast.walk(statement)
