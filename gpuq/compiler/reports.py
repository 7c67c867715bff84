"""The code by which a kernel fills in its report. `gpuq.kernel.report` has the layout.

A thread keeps its first failure in variables, with no branch, and goes on. It reports only as it
ends, so a failed check skips no barrier, and checks do not keep a driver from moving loads.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

from gpuq.compiler.types import BOOL, UINT32
from gpuq.compiler.writer import Writer
from gpuq.kernel import report
from gpuq.kernel.opcodes import Op, Scope, StorageClass
from gpuq.kernel.report import Describe, Printer, Reporter


class Reports:
    """The report is declared at `slot`, a set and a binding, if any code comes to need it."""

    def __init__(self, writer: Writer, slot: tuple[int, int], scope: int = Scope.DEVICE) -> None:
        self.writer = writer
        self.slot = slot
        self.scope = scope
        self.failures: list[Describe] = []
        self.printers: list[Printer] = []
        self.context = 0  # words
        self._functions: dict[tuple[str, int], int] = {}

    def check(self, ok: int, describe: Describe, *details: int) -> None:
        """Unless `ok`, fail with up to two words of details."""
        w = self.writer
        self.failures.append(describe)
        word = w.type(UINT32)
        types = [w.type(BOOL), word, *[word] * len(details)]
        w.call(
            self._function("check", types, self._check), ok, w.word(len(self.failures)), *details
        )

    def sound(self) -> int:
        """Whether this thread has failed no check so far."""
        return self.writer.emit(Op.LOAD, self.writer.type(BOOL), self._state[0])

    def print(
        self, render: Callable[[Sequence[int]], tuple[object, str]], words: list[int]
    ) -> None:
        w = self.writer
        self.printers.append(Printer(len(words), render))
        record = [w.word(len(self.printers)), *words]
        w.call(self._function("print", [w.type(UINT32)] * len(record), self._print), *record)

    def note_nan(self, is_nan: int) -> None:
        w = self.writer
        w.call(self._function("note_nan", [w.type(BOOL)], self._note_nan), is_nan)

    def finish(self, context: Sequence[int]) -> None:
        """Where a thread ends. A failure's description gets its details, and then `context`."""
        if self.failures:
            self.context = len(context)
            types = [self.writer.type(UINT32)] * len(context)
            self.writer.call(self._function("report", types, self._finish), *context)

    def reporter(self) -> Reporter | None:
        used = "_buffer" in vars(self)
        return Reporter(self.failures, self.printers, self.context) if used else None

    @cached_property
    def _buffer(self) -> int:
        return self.writer.buffer("(report)", self.writer.type(UINT32), 4, self.slot)

    @cached_property
    def _state(self) -> list[int]:
        """Whether it is sound, and else the number of the check, and its details."""
        w, private = self.writer, StorageClass.PRIVATE
        sound = w.global_variable(private, w.type(BOOL), w.constant(BOOL, True))
        return [sound, *[w.global_variable(private, w.type(UINT32), w.word(0)) for _ in range(3)]]

    def _function(self, name: str, types: list[int], body: Callable[..., None]) -> int:
        key = name, len(types)
        if key not in self._functions:
            self._functions[key] = self.writer.function(name, types, body)
        return self._functions[key]

    def _at(self, index: int) -> int:
        w = self.writer
        pointer = w.pointer(StorageClass.STORAGE_BUFFER, w.type(UINT32))
        return w.emit(Op.ACCESS_CHAIN, pointer, self._buffer, w.word(0), index)

    def _atomic(self, op: int, position: int, *operands: int) -> int:
        w = self.writer
        pointer = self._at(w.word(position))
        return w.emit(op, w.type(UINT32), pointer, w.word(self.scope), w.word(0), *operands)

    def _check(self, ok: int, *words: int) -> None:
        w, sound = self.writer, self.sound()
        word = w.type(UINT32)
        for variable, new in zip(self._state[1:], words, strict=False):
            w.do(
                Op.STORE,
                variable,
                w.emit(Op.SELECT, word, sound, new, w.emit(Op.LOAD, word, variable)),
            )
        w.do(Op.STORE, self._state[0], w.emit(Op.LOGICAL_AND, w.type(BOOL), sound, ok))

    def _finish(self, *context: int) -> None:
        w = self.writer
        word, truth, zero = w.type(UINT32), w.type(BOOL), w.word(0)
        with w.when(w.emit(Op.LOGICAL_NOT, truth, self.sound())):
            # Millions of threads may fail, and to look is far cheaper than to write across the bus.
            seen = self._atomic(Op.ATOMIC_LOAD, report.FAILURE)
            with w.when(w.emit(Op.I_EQUAL, truth, seen, zero)):
                check, *details = [w.emit(Op.LOAD, word, each) for each in self._state[1:]]
                old = self._atomic(Op.ATOMIC_COMPARE_EXCHANGE, report.FAILURE, zero, check, zero)
                with w.when(w.emit(Op.I_EQUAL, truth, old, zero)):
                    for position, each in enumerate([*details, *context], report.DETAILS):
                        w.do(Op.STORE, self._at(w.word(position)), each)

    def _print(self, *record: int) -> None:
        w = self.writer
        word, truth, mask = w.type(UINT32), w.type(BOOL), w.word(report.NAN - 1)
        room = w.word(report.PRINT_WORDS)
        # Looking first also keeps the count from wrapping round.
        seen = w.emit(Op.BITWISE_AND, word, self._atomic(Op.ATOMIC_LOAD, report.PRINTED), mask)
        with w.when(w.emit(Op.U_LESS_EQUAL, truth, seen, room)):
            length = w.word(len(record))
            old = self._atomic(Op.ATOMIC_I_ADD, report.PRINTED, length)
            start = w.emit(Op.BITWISE_AND, word, old, mask)
            # One that does not fit is cut off, which shows the reader where the whole ones end.
            for offset, each in enumerate(record):
                position = w.emit(Op.I_ADD, word, start, w.word(offset))
                with w.when(w.emit(Op.U_LESS, truth, position, room)):
                    last = w.word(report.PRINT_REPORT_WORDS - 1)
                    w.do(Op.STORE, self._at(w.emit(Op.I_SUB, word, last, position)), each)

    def _note_nan(self, is_nan: int) -> None:
        w = self.writer
        with w.when(is_nan):
            seen = self._atomic(Op.ATOMIC_LOAD, report.PRINTED)
            with w.when(w.emit(Op.U_LESS, w.type(BOOL), seen, w.word(report.NAN))):
                self._atomic(Op.ATOMIC_OR, report.PRINTED, w.word(report.NAN))
