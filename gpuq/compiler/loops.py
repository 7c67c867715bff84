"""`while`, and `for` over a range."""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import NamedTuple

from gpuq.compiler import flow
from gpuq.compiler.arithmetic import compare, extreme
from gpuq.compiler.builder import ZERO, Builder, Region, Value, known
from gpuq.compiler.flow import Carried, Join, Names
from gpuq.compiler.types import BOOL, INT, Refusal
from gpuq.kernel.opcodes import Op

_FEW_TURNS = 1 << 16
# In gpuq's own kernels, a loop of so many turns is unrolled, to keep local arrays in registers.
_MOST_UNROLLED = 16


class Range(NamedTuple):
    start: Value
    stop: Value
    step: Value
    typed: bool = False
    """Whether an end was no Python int, and so is likely to have come from an array."""


class Counter:
    """Goes through a range. Its test holds even where the last step overflows."""

    def __init__(self, b: Builder, range_: Range) -> None:
        self.b = b
        start, stop, step, typed = range_
        if step.lo <= 0 <= step.hi:
            b.check(compare(b, "!=", step, ZERO), "The step of a range is zero.")
        # One that data can make long must end at a failed check. Others are quicker with no test.
        self.open_ended = typed and max(stop.hi - start.lo, start.hi - stop.lo) > _FEW_TURNS
        self.uniform = start.uniform and stop.uniform and step.uniform
        if (
            stop.constant is None
            and b.reports.failures
            and b.checked
            and not (b.cooperates and self.uniform)
        ):
            # After a failed check its end could be anything, and keep the device for minutes.
            sound = Value(BOOL, b.reports.sound(), self.uniform)
            stop = b.select(sound, stop, start).but(lo=stop.lo, hi=stop.hi)
        self.start, self.stop, self.step = start, stop, step
        brief = start.constant == 0 and 0 < (stop.constant or 0) <= _MOST_UNROLLED
        self.unrolled = brief and b.frames[-1].function.own
        # Drivers unroll only a plain signed test. Where the last step could overflow, it counts
        # one step behind. That is second best: the test no longer shows an index to be in range.
        roomy = step.lo > 0 and stop.hi + step.hi - 1 <= INT.bounds[1] and stop.sure and step.sure
        self.behind = start.lo >= 0 and step.lo > 0 and step.constant != 1 and not roomy
        self.simple = roomy or self.behind or step.constant in (1, -1)
        self.variables = [b.writer.variable(b.type(INT)) for _ in range(1 if self.simple else 2)]
        if self.behind:
            self.stop_behind = b.op(Op.I_SUB, INT, extreme(b, ">", stop, ZERO), step)
        first = b.op(Op.I_SUB, INT, start, step) if self.behind else start
        b.writer.do(Op.STORE, self.variables[0], b.id(first))
        if not self.simple:
            # The other counts down the distance that is left, which has no sign and so cannot wrap.
            up = compare(b, ">", step, ZERO)
            low, high = b.select(up, start, stop), b.select(up, stop, start)
            self.stride = b.select(up, step, b.op(Op.S_NEGATE, INT, step))
            some = b.both(b.op(Op.S_LESS, BOOL, low, high), compare(b, "!=", step, ZERO))
            left = b.select(some, b.op(Op.I_SUB, INT, high, low), ZERO)
            b.writer.do(Op.STORE, self.variables[1], b.id(left))

    def test(self) -> tuple[Value, Value]:
        """Whether there is another turn, and its number."""
        b, (start, stop, step) = self.b, (self.start, self.stop, self.step)
        self.now = [
            Value(INT, b.writer.emit(Op.LOAD, b.type(INT), v), self.uniform) for v in self.variables
        ]
        number = b.op(Op.I_ADD, INT, self.now[0], step) if self.behind else self.now[0]
        lo = start.lo if step.lo >= 0 else min(stop.lo + 1, start.lo)
        hi = start.hi if step.hi <= 0 else max(stop.hi - 1, start.hi if step.lo < 0 else lo)
        bounded = number.but(lo=lo, hi=hi, sure=start.sure and stop.sure and step.sure)
        if not self.simple:
            return b.op(Op.I_NOT_EQUAL, BOOL, self.now[1], ZERO), bounded
        if self.behind:
            return b.op(Op.S_LESS, BOOL, self.now[0], self.stop_behind), bounded
        pair = (number, stop) if step.lo > 0 else (stop, number)
        return b.op(Op.S_LESS, BOOL, *pair), bounded

    def advance(self) -> None:
        b = self.b
        b.writer.do(Op.STORE, self.variables[0], b.op(Op.I_ADD, INT, self.now[0], self.step).id)
        if not self.simple:
            left = self.now[1]
            more = b.op(Op.U_LESS, BOOL, self.stride, left)
            left = b.select(more, b.op(Op.I_SUB, INT, left, self.stride), known(INT, 0))
            b.writer.do(Op.STORE, self.variables[1], left.id)


class Loop:
    """One attempt at a loop."""

    def __init__(self, b: Builder, assigned: Set[str]) -> None:
        self.b = b
        self.assigned = assigned
        self.exit = Join(b, indirect=True)
        self.region = Region()
        b.regions.append(self.region)
        self.next = Join(b)
        self.returns = False  # whether a `return` leaves by way of its exit

    def jump(self, to: Join, names: Names) -> None:
        flow.leave(self.b, to.depth)
        to.arrive({name: names[name] for name in self.assigned if name in names})


def loop(
    b: Builder,
    names: Names,
    assigned: Set[str],
    turn: Callable[[Loop, Names], Names | None],
    counter: Counter | None,
) -> tuple[Loop, Names | None]:
    """`turn` translates the test and the body. Gives the variables behind it, if it can end."""
    w, undo, misfits = b.writer, b.writer.checkpoint(), len(b.misfits)
    known, guarded = w.known, b.checked and (counter is None or counter.open_ended)
    carried = Carried(b, {name: names[name] for name in names if name in assigned}, b.cooperates)
    while True:
        carried.enter()
        header, first, this = w.new_id(), w.new_id(), Loop(b, assigned)
        if b.checked and b.cooperates:
            this.region.agreed = w.variable(b.type(BOOL))
            w.do(Op.STORE, this.region.agreed, w.constant(BOOL, True))
        w.do(Op.BRANCH, header)
        w.start(header)
        w.do(
            Op.LOOP_MERGE,
            this.exit.label,
            this.next.label,
            int(counter is not None and counter.unrolled),
        )
        w.do(Op.BRANCH, first)
        w.start(first)
        w.known = dict(known)
        b.regions.append(Region())
        inside = turn(this, names | carried.load())
        if inside is not None:
            this.jump(this.next, inside)
        del b.regions[this.exit.depth :]
        ended = this.next.close(known)
        if ended is None or carried.admits(ended):
            break
        undo()
        del b.misfits[misfits:]
    if this.region.divergent and this.region.barrier:
        raise Refusal(partial_barrier("the loop around it", this.region.barrier))
    if ended is not None:
        carried.store(ended)
        if counter is not None:
            counter.advance()
    # Python would have stopped at a failed check, and this loop may count on that to end. But where
    # a workgroup goes round together, and may meet at a barrier, it must leave together.
    together = this.region.agreed and not this.region.divergent
    if guarded and ended is not None and b.reports.failures:
        sound = w.emit(Op.LOAD, b.type(BOOL), this.region.agreed) if together else b.reports.sound()
        w.do(Op.BRANCH_CONDITIONAL, sound, header, this.exit.label)
    else:
        w.do(Op.BRANCH, header)
    behind = this.exit.close(known)
    if together:
        b.agree(w.emit(Op.LOAD, b.type(BOOL), this.region.agreed))
    w.known = known
    return this, None if behind is None else names | behind


def partial_barrier(cause: str, where: str = "") -> str:
    return (
        f"Only a part of a workgroup could reach this barrier or group function, since {cause} "
        "depends on the thread. Move it to where every thread comes, and put the condition on "
        f"the loads and stores.{where}"
    )
