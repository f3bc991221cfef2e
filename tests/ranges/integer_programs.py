"""Seeded random graphs of integer arithmetic, checks, indexing, loops and branches."""

import random

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, build_graph
from tracejit.ops.control import cond, counted_loop, while_loop

SIZE = 7
INT = np.dtype(np.int64)
TYPES = [ArrayType((), INT)] * 3 + [ArrayType((SIZE,), INT)]
EDGES = [2**63 - 1, 2**63 - 2, -(2**63), 1 - 2**63, 2**62, -(2**62), 2**32, 2**31]
BINARY = ["add", "subtract"] * 5 + ["minimum", "maximum", "multiply", "remainder"] * 2
BINARY += ["floor_divide", "fmod", "bitwise_and", "bitwise_or", "bitwise_xor", "truncate_divide"]
BINARY += ["left_shift", "right_shift"]
TESTS = ["less", "less_equal", "greater", "greater_equal", "equal", "not_equal"]


class Program:
    def __init__(self, rng, numbers, array, depth=0):
        self.rng, self.numbers, self.array, self.depth = rng, list(numbers), array, depth

    def grow(self, count):
        kinds = [self.arithmetic] * 6 + [self.choose, self.read, self.write, self.index] * 2
        kinds += [self.unary, self.narrow, self.check, self.overflow, self.window]
        kinds += [self.loop, self.loop, self.branch, self.repeat] * (self.depth < 3)
        for _ in range(count):
            self.numbers += self.rng.choice(kinds)()
        return self

    def inner(self, numbers, array):
        program = Program(self.rng, [*self.numbers, *numbers], array, self.depth + 1)
        return program.grow(self.rng.randint(1, 6))

    def pick(self):
        return self.rng.choice(self.numbers[-4:] if self.rng.random() < 0.7 else self.numbers)

    def operand(self):
        if self.rng.random() < 0.5:
            return self.pick()
        return ops.constant(number(self.rng, 0.05), INT)

    def small(self):
        """A loop's end. Clipping is half of the time hidden from the analysis."""
        x = self.operand()
        if self.rng.random() < 0.5:
            return ops.apply("clip", x, -1, 5)
        return ops.convert(ops.apply("clip", ops.convert(x, float), -1, 5), INT)

    def test(self):
        test = ops.apply(self.rng.choice(TESTS), self.pick(), self.operand())
        if self.rng.random() < 0.3:
            test = ops.apply(self.rng.choice(["bitwise_and", "bitwise_or"]), test, self.test())
        return ops.apply("invert", test) if self.rng.random() < 0.15 else test

    def arithmetic(self):
        pair = self.rng.sample([self.pick(), self.operand()], 2)
        return [ops.apply(self.rng.choice(BINARY), *pair)]

    def unary(self):
        name = self.rng.choice(["negative", "absolute", "invert", "square", "sign"])
        return [ops.apply(name, self.pick()), ops.convert(self.test(), INT)]

    def narrow(self):
        x = ops.convert(self.pick(), self.rng.choice([np.int8, np.uint8, np.int32, np.uint64]))
        name = self.rng.choice(["add", "subtract", "multiply", "maximum", "remainder"])
        return [ops.convert(ops.apply(name, x, self.rng.choice([1, 3, 100])), INT)]

    def choose(self):
        return [ops.apply("where", self.test(), self.pick(), self.operand())]

    def check(self):
        ok = ops.apply("bitwise_or", self.test(), self.test())
        ops.check(ok, ValueError, f"check {self.rng.random()} of {{}}", self.pick())
        return []

    def overflow(self):
        name, x, y = self.rng.choice(["add", "subtract", "multiply"]), self.pick(), self.operand()
        ops.check(ops.apply(f"{name}_fits", x, y), OverflowError, name)
        return [ops.apply(name, x, y)]

    def index(self):
        x = self.pick()
        ok = ops.apply("bitwise_and", ops.apply("less", x, SIZE), ops.apply("less_equal", -SIZE, x))
        ops.check(ok, IndexError, f"index {{}} at {self.rng.random()}", x)
        x = ops.apply("where", ops.apply("less", x, 0), ops.apply("add", x, SIZE), x)
        return [x, ops.gather(self.array, [0], [x])]

    def read(self):
        table = self.array if self.rng.random() < 0.5 else ops.constant([3, 1, 2, 6, 4])
        return [ops.gather(table, [0], [self.pick()])]

    def write(self):
        self.array = ops.scatter(self.array, [0], [self.pick()], self.pick())
        return []

    def window(self):
        places = ops.apply("add", ops.iota(3), self.pick())
        gaps = ops.apply("subtract", ops.reshape(places, (3, 1)), places)
        gaps = ops.apply("where", ops.apply("less", gaps, self.operand()), gaps, self.pick())
        combine = self.rng.choice(["add", "minimum", "maximum"])
        read = ops.gather(self.array, [0], [places])
        return [ops.reduce("add", read, [0]), ops.reduce(combine, gaps, [0, 1])]

    def moved(self, carry):
        ahead = ops.apply("add", carry, self.operand())
        return self.rng.choice([ahead, ops.apply("where", self.test(), ahead, carry), self.pick()])

    def loop(self):
        rng = self.rng

        def step(k, carries, rows):
            body = self.inner([*carries[1:], *rows, k], carries[0])
            return [body.array, *map(body.moved, carries[1:])], [body.pick()][: bound is not None]

        ends = [rng.choice([rng.randint(-1, 5), self.small()]) for _ in range(2)]
        is_static = all(isinstance(end, int) for end in ends)
        bound = None if is_static or rng.random() < 0.7 else 4
        rows = [ops.apply("add", ops.iota(4), self.pick())] if bound else []
        starts = [self.array, self.operand(), self.operand()]
        last, stacks = counted_loop(*ends, step, starts, rows, bound, rng.random() < 0.3)
        self.array = last[0]
        return [*last[1:], *(ops.reduce("add", x, [0]) for x in stacks)]

    def repeat(self):
        def step(carries):
            body = self.inner(carries[1:], carries[0])
            left = ops.apply("subtract", carries[1], self.rng.choice([1, 2]))
            go = ops.apply("bitwise_and", ops.apply("less", 0, left), body.test())
            return go, [body.array, left, body.moved(carries[2])]

        starts = [self.array, self.small(), self.operand()]
        self.array, *last = while_loop(self.test(), step, starts)
        return last

    def branch(self):
        def arm():
            body = self.inner([], self.array)
            return [body.array, body.pick(), body.moved(base)]

        base = self.pick()
        self.array, *results = cond(self.test(), arm, arm)
        return results


def number(rng, edges):
    return rng.choice(EDGES) if rng.random() < edges else rng.randint(-3, 8)


def random_program(seed):
    """A graph, and some sets of inputs for it."""
    rng = random.Random(seed)

    def body(*inputs):
        program = Program(rng, inputs[:3], inputs[3]).grow(rng.randint(0, 4))
        program.numbers += program.loop()
        program.grow(rng.randint(0, 4))
        return [program.array, *program.numbers[3:]]

    def inputs(edges):
        numbers = [np.array(number(rng, edges)) for _ in range(3)]
        return [*numbers, np.array([number(rng, edges) for _ in range(SIZE)])]

    return build_graph(body, TYPES), [inputs(edges) for edges in (0, 0, 0, 0, 0.2, 0.5)]
