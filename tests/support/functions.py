"""Random functions in the kernel language, over all its types and statements.

Floats stay small multiples of 1/4, so that every result is exact, on any device. A few indices,
divisors and Python ints are left unguarded, so that some functions fail.
"""

import random

import numpy as np

THREADS, LENGTH, OUTPUTS = 12, 7, 6
_LOADS = {
    "int32": ["int8", "uint8", "int16", "uint16", "int32"],
    "uint32": ["uint32"],
    "int64": ["int64"],
    "uint64": ["uint64"],
    "float32": ["float16", "float32"],
    "float64": ["float64"],
    "bool": ["bool"],
}


class Generator:
    """A type here is "int" for Python's, or a dtype's name."""

    def __init__(self, seed, wide):
        self.random = random.Random(seed)
        kinds = [each for each in _LOADS if not each.endswith("64")]
        kinds += [each for each in _LOADS if each.endswith("64") and wide and self.chance(0.5)]
        self.types = ["int", *kinds]
        self.dtypes = [dtype for kind in kinds for dtype in _LOADS[kind]]
        self.helpers, self.lines = [], []
        self.scope, self.frozen, self.loops, self.returns, self.count = {}, set(), 0, None, 0
        for number in range(self.random.randrange(3)):
            self.helper(f"helper{number}")
        self.outputs = self.random.sample(self.dtypes, 3)
        self.kernel()
        self.source = "\n".join(self.lines) + "\n"

    def arguments(self):
        rng = np.random.default_rng(self.random.randrange(2**32))
        arrays = []
        for dtype in map(np.dtype, self.dtypes):
            if dtype.kind in "iu":
                info = np.iinfo(dtype)
                some = [
                    info.min,
                    info.max,
                    0,
                    1,
                    2,
                    3,
                    31,
                    33,
                    info.max // 3,
                    info.min // 5,
                    max(info.min, -1),
                    max(info.min, -7),
                ]
                arrays.append(rng.choice(np.array(some, dtype), (LENGTH, 3)))
            else:
                arrays.append(
                    (
                        rng.integers(-200, 200, (LENGTH, 3))
                        // (300 if dtype.kind == "b" else 1)
                        / 4
                    ).astype(dtype)
                )
        outputs = [np.ones((THREADS, OUTPUTS), dtype) for dtype in self.outputs]
        return [
            *arrays,
            *outputs,
            np.zeros(5, "i4"),
            int(rng.integers(-9, 10)),
            np.uint32(rng.integers(2**32)),
        ]

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, *options):
        return self.random.choice(options)

    def name(self):
        self.count += 1
        return f"v{self.count}"

    # Functions and statements

    def helper(self, name):
        parameters = {self.name(): self.pick(*self.types) for _ in range(2)}
        self.scope, self.returns = dict(parameters), self.pick(*self.types)
        self.lines.append(f"def {name}({', '.join([*self.dtypes_(), *parameters])}):")
        self.block(1, 3, False)
        self.lines.append(f"    return {self.of(self.returns, 2)}")
        self.helpers.append((name, list(parameters.values()), self.returns))

    def dtypes_(self):
        return [f"x_{each}" for each in self.dtypes]

    def kernel(self):
        names = [*self.dtypes_(), "out0", "out1", "out2", "counts", "n", "seed"]
        self.lines += [f"def k({', '.join(names)}):", "    i = lang.index()"]
        self.lines += ["    mine = lang.local(4, 'i4')", "    total = 0"]
        self.scope, self.frozen, self.returns = (
            {"i": "int", "n": "int", "seed": "uint32"},
            {"i"},
            None,
        )
        self.block(1, 6, False)
        for name in self.random.sample(sorted(self.scope), 3):
            self.lines.append(f"    {self.output()} = {self.storable(name)}")
        self.lines += [
            f"    {self.output()} = mine[i % 4]",
            f"    {self.output()} = np.float32(total)",
        ]

    def output(self):
        return f"out{self.random.randrange(3)}[i, {self.random.randrange(-OUTPUTS, OUTPUTS)}]"

    def storable(self, name):
        return f"np.int32({name})" if self.scope[name] == "int" else name

    def block(self, depth, count, scoped=True):
        outer = dict(self.scope)
        for _ in range(self.random.randint(1, count)):
            self.statement(depth)
        if scoped:
            self.scope = outer

    def statement(self, depth):
        def line(text, more=0):
            self.lines.append("    " * (depth + more) + text)

        kinds = ["new"] * 3 + ["assign", "update", "swap", "leave"]
        kinds += ["if", "if", "for", "for", "while"] if depth < 4 else []
        kinds += [] if self.returns else ["store", "store", "count", "local", "promote", "assert"]
        kind, type_ = self.pick(*kinds), self.pick(*self.types)
        free = sorted(self.scope.keys() - self.frozen)
        name = self.pick(*free)
        if kind == "new":
            name = self.name()
            line(f"{name} = {self.of(type_, 3)}")
            self.scope[name] = type_
        elif kind == "update" and "int" in self.scope[name] and self.scope[name] != "int":
            line(
                f"{name} {self.pick('+', '-', '*', '^', '|', '>>')}= {self.of(self.scope[name], 2)}"
            )
        elif kind in ("assign", "update"):
            line(f"{name} = {self.of(self.scope[name], 3)}")
        elif kind == "swap":
            other = self.pick(*[each for each in free if self.scope[each] == self.scope[name]])
            line(f"{name}, {other} = {other}, {self.of(self.scope[name], 1)}")
        elif kind == "store":
            line(f"{self.output()} = {self.of(self.pick(*self.types[1:]), 3)}")
        elif kind == "count":
            line(f"counts[{self.index(5)}] {self.pick('+', '-')}= {self.of('int32', 1)}")
        elif kind == "local":
            line(f"mine[{self.index(4)}] {self.pick('', '+', '*')}= {self.of('int32', 1)}")
        elif kind == "promote":
            line(f"total += {self.of('float32', 1)}")
        elif kind == "assert":
            line(f"assert {self.of('bool', 1)} or i < {THREADS - self.chance(0.2)}")
        elif kind == "leave":
            line(f"if {self.of('bool', 2)}:")
            leaving = f"return {self.of(self.returns, 1)}" if self.returns else "return"
            line(self.pick("break", "continue", leaving) if self.loops else leaving, 1)
        elif kind == "if":
            for opening in ["if", "elif", "else"][: self.random.randint(1, 3)]:
                line(
                    "else:"
                    if opening == "else"
                    else f"{opening} {self.of(self.pick('bool', 'bool', type_), 2)}:"
                )
                self.block(depth + 1, 3)
        else:
            self.loop(kind, depth, line)

    def loop(self, kind, depth, line):
        name, outer = self.name(), dict(self.scope)
        if kind == "for":
            ends = [
                self.pick(f"{self.of('int', 1)} % 9 - 3", str(self.random.randint(-3, 5)))
                for _ in range(2)
            ]
            step = self.pick("1", "-1", "2", "-3", f"{self.of('int', 1)} % 4 * 2 - 3")
            items = self.pick(
                f"range({ends[0]})",
                f"range({ends[0]}, {ends[1]}, {step})",
                f"range({ends[0]}, {ends[1]})",
                "(2, -1, 5)",
            )
            line(f"for {name} in {items}:")
        else:
            line(f"{name} = 0")
            line(f"while {name} < 4 and {self.of('bool', 1)}:")
            line(f"{name} += 1", 1)
        self.scope[name] = "int"
        self.frozen.add(name)
        self.loops += 1
        self.block(depth + 1, 3)
        self.scope, self.loops = outer, self.loops - 1

    # Expressions

    def index(self, length):
        if self.chance(0.01):
            return f"({self.of('int', 1)} % {3 * length} - {length + 2})"
        kind = self.pick(*[each for each in self.types if "int" in each])
        below = f" - {length}" if kind[0] == "i" and self.chance(0.4) else ""
        return f"({self.of(kind, 0)} % {length}{below})"

    def of(self, type_, depth):
        if depth == 0 or self.chance(0.1):
            return self.leaf(type_)
        helpers = [each for each in self.helpers if each[2] == type_]
        if helpers and self.chance(0.15):
            name, parameters, _ = self.pick(*helpers)
            return (
                f"{name}({', '.join(self.dtypes_() + [self.of(p, depth - 1) for p in parameters])})"
            )
        a, b = self.of(type_, depth - 1), self.of(type_, depth - 1)
        if self.chance(0.15):
            test = self.of("bool", depth - 1)
            return self.pick(
                f"({a} if {test} else {b})",
                f"({a} or {b})",
                f"({a} and {b})",
                f"({a}, {b})[{self.index(2)}]",
            )
        compute = {"bool": self.truth, "int": self.python}.get(type_) or (
            self.real if "float" in type_ else self.integer
        )
        return compute(type_, a, b, depth - 1)

    def leaf(self, type_):
        names = [name for name, kind in self.scope.items() if kind == type_]
        if names and self.chance(0.6):
            return self.pick(*names)
        if type_ == "int":
            return self.pick(
                f"({self.random.randint(-9, 40)})",
                f"len(x_{self.dtypes[0]})",
                f"x_{self.dtypes[1]}.size",
            )
        array = f"x_{self.pick(*_LOADS[type_])}"
        row = self.pick(
            *[f"{n} % {LENGTH}" for n, k in self.scope.items() if k == "int"], "-1", "2"
        )
        column = self.random.randrange(-3, 3)
        return self.pick(f"{array}[{row}, {column}]", f"{array}[{row}][{column}]")

    def truth(self, _, a, b, depth):
        kind = self.pick(*self.types[:-1] if self.types[-1] == "bool" else self.types)
        x, y, z = (self.of(kind, depth) for _ in range(3))
        compare = self.pick("<", "<=", ">", ">=", "==", "!=")
        return self.pick(
            f"({x} {compare} {y})",
            f"({x} {compare} {y} < {z})",
            f"({self.of('int', depth)} {compare} {x})",
            f"({a} {self.pick('&', '|', '^')} {b})",
            f"(np.uint32({self.of('int32', 0)}) {compare} {self.pick(3, 100)})",
            f"(not {x})",
            f"({x} in ({y}, {z}))",
        )

    def python(self, _, a, b, depth):
        small = "" if self.chance(0.1) else " % 1000"
        divisor = b if self.chance(0.02) else f"({b} or 3)"
        return self.pick(
            f"({a} {self.pick('+', '-', '&', '|', '^')} {b})",
            f"({a}{small} * ({b}{small} - 500))",
            f"({a} {self.pick('//', '%')} {divisor})",
            f"({a} {self.pick('//', '%')} {self.pick(1, 4, 7, -3, -4)})",
            f"({a}{small} << {b} % {self.pick(8, 20, 22)})",
            f"({a} >> {b} % 40)",
            f"(({a} % 19 - 9) ** ({b} % 10))",
            f"{self.pick('min', 'max')}({a}, {b})",
            f"{self.pick('abs', '-', '~')}({a})",
            f"{self.pick('int', 'round', 'math.floor', 'math.ceil')}({self.of('float32', depth)})",
            f"int({self.of('bool', depth)})",
        )

    def integer(self, type_, a, b, depth):
        weak = self.of("int", depth) + (" % 77" if type_[0] == "u" and self.chance(0.98) else "")
        divisor = b if self.chance(0.02) else f"({b} | 1)"
        narrow = self.pick(*_LOADS[type_])
        return self.pick(
            f"({a} {self.pick('+', '-', '*', '&', '|', '^', '<<', '>>')} {b})",
            f"({a} {self.pick('+', '-', '*', '&', '^')} ({weak}))",
            f"({a} {self.pick('<<', '>>')} {b} % 70)",
            f"({a} {self.pick('//', '%')} {divisor})",
            f"({a} {self.pick('//', '%', '**', '<<', '>>')} {self.pick(1, 2, 3, 8, 31, 40)})",
            f"({a} ** ({b} % 11))",
            f"divmod({a}, {divisor})[{self.pick(0, 1)}]",
            f"{self.pick('min', 'max', 'np.minimum', 'np.maximum')}({a}, {b})",
            f"{self.pick('abs', '-', '~', 'int', 'np.sign')}({a})",
            f"np.{narrow}({self.of(self.pick(*self.types[1:]), depth)})",
        )

    def real(self, type_, a, b, depth):
        other = self.of(self.pick(*self.types), depth)
        exact = self.pick(
            f"{a} {self.pick('+', '-', '*')} {b}",
            f"{a} * {b} {self.pick('+', '-')} {self.of(type_, 0)}",
            f"{a} {self.pick('/', '//', '%')} ({b} or np.{type_}(3))",
            f"{a} / {self.pick(3, 8, -7, 0.75)}",
            f"{a} * 0.5 + {self.of('int', depth)} % 50",
            f"{self.pick('min', 'max', 'np.fmin', 'np.copysign')}({a}, {b} + 0.125)",
            f"{self.pick('abs', '-', 'np.rint', 'np.trunc', 'np.square')}({a})",
            f"np.sqrt(abs({a}))",
            f"np.{type_}({other})",
            f"{a} ** 2",
        )
        return f"(np.floor(np.clip({exact}, -200, 200) * 4) / 4)"
