"""Writes a whole program from choices: assignments, writes, loops, branches and transforms."""

import random
import warnings
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from tests.fuzz.expressions import Expressions, Unsuitable
from tests.fuzz.programs import LAYOUTS, Argument, Program, plain_namespace

REAL = ("float64", "float32", "bool", "int64", "int32", "int16", "int8")
REAL += ("uint64", "uint32", "uint16", "uint8")
EXITS = ("return", "raise")
SMALL = (1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 16, 17, 24, 33)


# The most statements at the top level. Small programs are cheap, and most faults need few lines.
LENGTHS = (1,) * 7 + (2,) * 11 + (3,) * 4 + (4, 5, 9)


def generate(below, exact=False):
    """An `exact` program has no step that may round differently, and no derivative to check."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return Writer(below, exact).program()


def from_seed(seed):
    return generate(random.Random(seed).randrange)


def _require_integers(x):
    if np.result_type(x).kind in "fc":
        raise Unsuitable
    return x


class Writer(Expressions):
    def __init__(self, below, exact):
        super().__init__(below)
        self.seed, self.exact = self.below(10_000), exact
        self.length, self.smooth = self.pick(*LENGTHS), not exact and self.chance(0.4)
        self.dtypes = ["float64"] * 4 + ["int64"] if self.smooth else self.picks(REAL, 3)
        if self.chance(0.15):
            self.dtypes += [
                "complex128" if self.smooth else self.pick("complex64", "complex128")
            ] * 2
        self.sizes = self.picks(SMALL, 3)
        if self.chance(0.15):
            self.sizes[0] = self.pick(65, 130, 257, 1000, 4099, 30_011)
        elif self.chance(0.05):
            self.sizes[0] = 0
        self.arguments = tuple(self.argument(k) for k in range(self.between(2, 4)))
        if self.arguments[0].shape and self.chance(0.1):
            self.arguments += (replace(self.arguments[0], layout="shared"),)
        self.lines, self.indent, self.serial = [], "", 0
        self.homes = ["v{}"]
        if self.chance(0.25):
            self.lines.append("table, cells, holder = {}, [0] * 999, types.SimpleNamespace()")
            self.homes += ["table['v{}']", "cells[{}]", "holder.v{}"]
        self.names = [f"a{k}" for k in range(len(self.arguments))]
        self.replay()

    def argument(self, position):
        shape = tuple(self.picks(self.sizes, self.pick(1, 1, 2, 2, 2, 3, position and 1)))
        shape = () if position > 1 and self.chance(0.3) else shape
        while np.prod(shape) > 200_000:
            shape = shape[1:]
        layout = "python" if not shape and self.chance(0.5) else self.pick(*LAYOUTS)
        if self.smooth:
            return Argument(shape, self.pick(*self.dtypes) if position else "float64", layout)
        values = self.pick("spread", "tied", "spread" if self.has_complex else "extreme")
        return Argument(shape, self.pick(*self.dtypes), layout, values)

    def program(self):
        if self.length > 2 and self.chance(0.4):
            self.attempt(self.simulate)
            self.block(self.between(1, 2))
        else:
            self.block(self.length)
        variables = self.names[len(self.arguments) :] or self.names
        results = [name for name in variables[:-1] if self.chance(0.5)] + variables[-1:]
        return Program(self.seed, self.arguments, tuple(self.lines), tuple(results), self.smooth)

    def replay(self):
        """Run what is written so far, from fresh arguments."""
        arguments = Program(self.seed, self.arguments, (), ()).make_arguments(0)
        self.namespace = plain_namespace() | {f"a{k}": x for k, x in enumerate(arguments)}
        if self.exact:
            self.namespace["rough"] = _require_integers
        self.run("\n".join(line for line in self.lines if not line.lstrip().startswith(EXITS)))

    def run(self, text):
        try:
            exec(text, self.namespace)
        except Exception as error:
            raise Unsuitable from error

    def write(self, line):
        self.run(line)
        self.lines.append(self.indent + line)

    def fresh(self, pattern):
        self.serial += 1
        return pattern.format(self.serial)

    def block(self, count):
        kinds = [self.assign] * 5 + [self.store] * 3 + [self.update, self.scatter]
        kinds += [self.rebind, self.rebind, self.swap] * 2 if self.indent else [self.transform]
        kinds += [] if self.indent else [self.loop, self.allocate]
        kinds += [self.loop, self.branch] if len(self.indent) < 8 else []
        kinds += [self.iterate] if not self.indent and self.chance(0.5) else []
        for _ in range(5 * count):
            count -= self.attempt(self.pick(*kinds))
            if not count:
                return

    def attempt(self, statement):
        """Whether it was written. One that NumPy rejects, in any pass of a loop, is taken back."""
        lines, names = list(self.lines), list(self.names)
        try:
            statement()
            if not self.indent and any(line.startswith(" ") for line in self.lines[len(lines) :]):
                self.replay()
                for name in self.names:
                    self.evaluate(name)
        except Unsuitable:
            self.lines, self.names = lines, names
            if not self.indent:
                self.replay()
            return False
        return True

    @contextmanager
    def inside(self, header, counters=()):
        names, outer = list(self.names), self.counters
        self.lines += [self.indent + header, self.indent + "    pass"]
        self.indent, self.counters = self.indent + "    ", [*outer, *counters]
        try:
            yield
        finally:
            self.indent, self.counters, self.names = self.indent[:-4], outer, names

    def define(self, text):
        name = self.fresh(self.pick(*self.homes))
        self.write(f"{name} = {self.evaluate(text)}")
        self.names.append(name)
        return name

    def assign(self):
        self.define(self.any(self.pick(1, 2, 2, 3), lambda x: x.text not in self.names).text)

    def allocate(self):
        shape = tuple(self.picks(self.sizes, self.pick(0, 1, 1, 2)))
        self.define(f"np.zeros({shape}, np.{self.pick(*self.dtypes)})" if shape else "0.0")

    def rebind(self):
        x = self.variable()
        self.write(f"{x} = {self.like(x, self.pick(1, 2))}")

    def swap(self):
        x = self.variable()
        kind = lambda y: (y.shape, y.dtype, type(y.value))
        y = self.any(0, lambda y: y.text != x.text and kind(y) == kind(x))
        self.write(f"{x}, {y} = {y}, {self.pick(x, self.like(x, 1))}")

    def simulate(self):
        """A loop over a few arrays of one shape, which may trade memory when compiled."""
        x = self.array(0)
        for _ in range(3):
            self.define(self.like(x, 0).text)
        self.pick(self.loop, self.loop, self.iterate)()

    def target(self):
        return self.any(0, lambda x: x.shape and x.value.flags.writeable)

    def source_for(self, place, depth):
        y = self.fitting(place.shape, depth)
        return y if np.can_cast(y.dtype, place.dtype, "same_kind") else self.cast(y, place.dtype)

    def store(self):
        x = self.target()
        key = self.advanced_key(x.shape, 1) if self.chance(0.25) else self.key(x.shape)
        place = self.evaluate(f"{x}[{key}]")
        y = self.source_for(place, self.pick(0, 1, 2))
        for _ in range(6 if self.chance(0.4) else 0):  # a read that overlaps the write
            other = self.evaluate(f"{x}[{self.key(x.shape)}]")
            y = other if other.shape == place.shape else y
        operator = self.pick("=", "=", "=", "+=", "-=", "+=" if self.has_complex else "*=")
        # NumPy promises nothing when an index array or a strided copy overlaps its destination.
        self.write(f"{place} {operator} " + (f"np.copy({y})" if operator == "=" else y.text))

    def update(self):
        x = self.target()
        y = self.source_for(x, self.pick(1, 2))
        forms = "{0} += {1}", "{0} -= {1}", "np.maximum({0}, {1}, out={0})", "{0}[...] = {0}[::-1]"
        forms += "np.subtract({1}, {0}[::-1], out={0})", "np.add({0}, {1}, out={0}, where={0} > 0)"
        self.write(self.pick(*forms, "{0}[1:] = {0}[:-1]", "{0}.sort()").format(x, y))

    def scatter(self):
        x = self.target()
        indices = self.indices(x.shape[0], 1)
        y = self.cast(self.fitting(self.evaluate(f"{x}[{indices}]").shape, 1), x.dtype)
        # A copy of the right shape: NumPy's quick path for `at` misreads some broadcast values.
        y = f"np.broadcast_to({y}, np.shape({x}[{indices}])).copy()"
        self.write(f"np.{self.pick('add', 'add', 'maximum', 'subtract')}.at({x}, {indices}, {y})")
        self.lines.append(f"{self.indent}#rough {x}[...] = {self.evaluate(f'rough({x})')}")

    def loop(self):
        i, end = self.fresh("i{}"), self.pick(*self.sizes, 8, 12, 20)
        end = min(max(end, 1), 5 if self.counters or max(self.sizes) > 1000 else 24)
        steps = self.pick(f"{end}", f"{end}", f"1, {end}", f"{end - 1}, -1, -1", f"0, {end}, 2")
        self.namespace[i], rows = end - 1, self.fresh("rows{}") if self.chance(0.4) else None
        if rows:
            self.write(f"{rows} = []")
        with self.inside(f"for {i} in range({steps}):", [(i, end)]):
            self.block(self.between(1, min(self.length, 3 if self.counters[1:] else 5)))
            if rows:
                self.write(f"{rows}.append({self.any(1)} * 1)")
            inner = self.names[-1]
        if inner not in self.names and self.chance(0.5):
            self.names.append(inner)
        if rows:
            self.define(self.pick("np.array({})", "np.stack({}, -1)", "sum({})").format(rows))

    def test(self):
        x = self.any(1, lambda x: np.size(x.value))
        element = f"np.ravel({x})[{self.position(np.size(x.value))}]" if x.shape else x
        return self.evaluate(f"(np.real({element}) {self.pick('> 0', '< 0.5', '>= 1', '> 2')})")

    def branch(self):
        with self.inside(f"if {self.test()}:"):
            self.block(self.pick(1, 2))
            exits = [f"return [{self.variable()}]", "raise EOFError"]
            exits += ["break", "continue"] * 2 if self.counters else []
            if self.chance(0.2):
                self.lines.append(self.indent + self.pick(*exits))
        if self.chance(0.5):
            with self.inside("else:"):
                self.block(self.pick(1, 2))

    def iterate(self):
        count, limit = self.fresh("n{}"), self.pick(3, 6, 15)
        self.write(f"{count} = 0")
        test = self.pick("{} < {} and {}", "{} < {} - 2 * {}").format(count, limit, self.test())
        with self.inside(f"while {test}:", [(count, limit + 1)]):
            self.write(f"{count} += 1")
            self.block(self.pick(1, 2, 3))
        self.names.append(count)

    def transform(self):
        """A call of one of tracejit's loops. Its result is copied: the layout is not promised."""
        xs = self.any(1, lambda x: x.shape and 0 < x.shape[0] < 300)
        start, names = self.any(1), self.names
        start = self.evaluate(f"np.array({start}, order='C')[()]")
        self.namespace.update(carry=start.value, row=xs.value[0], k=0)
        kind = self.pick("scan", "scan", "vmap", "fori_loop", "cond")
        scope = {"scan": ["carry", "row"], "vmap": ["row"], "fori_loop": ["carry"], "cond": []}
        self.names = [*names, *scope[kind]]
        try:
            if kind == "cond":
                arms = [f"lambda: np.copy({self.like(start, 2)})[()]" for _ in range(2)]
                text = f"tj.cond({self.test()}, {', '.join(arms)})"
            elif kind == "vmap":
                text = f"tj.vmap(lambda row: np.copy({self.any(3)})[()])({xs})"
            else:
                step = self.like(self.evaluate("carry"), 2)
                if kind == "scan":
                    options = f"reverse={self.chance(0.3)}, checkpoint={self.chance(0.2)}"
                    step = f"lambda carry, row: ({step}, np.copy({self.any(2)})[()])"
                    text = f"tj.scan({step}, {start}, {xs}, {options})[{self.pick(0, 1)}]"
                else:
                    end = self.pick("5", f"np.argmax({xs}) % 7")
                    text = f"tj.fori_loop(0, {end}, lambda k, carry: {step}, {start})"
        finally:
            self.names = names
        self.define(f"np.array({text}, order='C')[()]")
