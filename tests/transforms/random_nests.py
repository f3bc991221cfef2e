"""Random loop nests as graphs, whose passes may or may not depend on each other.

A nest reads and writes single elements of a vector, of a matrix and of a fixed array, at indices
that are linear, periodic or read from data. Some fall outside, and read zero or write nothing.
"""

import numpy as np

from tests.transforms.samples import graph_of
from tracejit import ops
from tracejit.ops.control import cond, counted_loop, while_loop
from tracejit.ops.elementwise import Term, call

SIDE = 14


def random_nest(seed):
    """A graph of `(x, data, n)` that gives the vector, the matrix, a total and a recurrence."""
    rng = np.random.default_rng(seed)
    arguments = [rng.normal(size=(SIDE, SIDE)), rng.integers(SIDE, size=SIDE), rng.integers(-1, 13)]
    arguments = [np.asarray(x) for x in arguments]

    def body(x, data, n):
        state = [ops.gather(x, [0], [ops.constant(1)]), ops.transpose(x, [1, 0])]
        state += [ops.constant(0.5), ops.constant(0.25)]
        return _Nest(rng, x, data, n).loop(state, [])

    return graph_of(body, *arguments), arguments


class _Nest:
    def __init__(self, rng, x, data, n):
        self.rng, self.x, self.data, self.n = rng, x, data, n
        self.wildness = rng.choice([0.05, 0.2, 0.6])

    def chance(self, p):
        return self.rng.random() < p

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def loop(self, state, indices):
        start, stop, bound = self.pick(0, 0, 1), int(self.rng.integers(5, 12)), None
        if self.chance(0.4):
            stop, bound = self.pick(self.n, *(i.value for i in indices)), self.pick(None, 13)
        elif indices and self.chance(0.2):
            start, bound = (indices[-1] + 1).value, self.pick(None, 13)

        def step(k, carries, _):
            return self.block(carries, [*indices, Term(k)]), []

        return counted_loop(start, stop, step, state, bound=bound, reverse=self.chance(0.2))[0]

    def block(self, state, indices):
        for _ in range(self.pick(1, 1, 2, 3)):
            state = self.statement(list(state), indices)
        return state

    def statement(self, state, indices):
        if self.chance((0.45, 0.1, 0)[len(indices) - 1]):
            return self.loop(state, indices)
        if len(indices) < 3 and self.chance(0.12):
            state[2] = (Term(state[2]) + self.iteration(state, indices)).value
            return state
        if self.chance(0.12):
            test = (self.read(state, indices) > 0).value
            other = self.pick(lambda: state, lambda: self.statement(list(state), indices))
            return cond(test, lambda: self.block(state, indices), other)
        if self.chance(0.1):
            self.check(self.read(state, indices), indices)
            return state
        value, which = self.value(state, indices), self.pick(0, 0, 1, 1, 1, 2, 2, 3)
        if which == 2:
            state[2] = self.pick(Term.__add__, Term.__sub__)(Term(state[2]), value).value
        elif which == 3:
            state[3] = (0.5 * Term(state[3]) + value).value
        else:
            self.write(state, which, indices, value)
        return state

    def check(self, value, indices):
        message = f"check {self.rng.integers(1000)}: {{}} {{}}"
        ops.check((value < 1.9).value, ValueError, message, indices[-1].value, value.value)

    def write(self, state, which, indices, value):
        """As the tracer records `=` and `+=`, in the arms of an `if` or in none."""
        axes, place = range(which + 1), self.place(which + 1, indices)
        a, b = (self.read(state, indices) > 0 for _ in range(2))
        arms = self.pick([None], [None], [a], [a, ~a], [a, ~a & b, ~a & ~b], [a, b])
        for test in arms:
            old = Term(ops.gather(state[which], axes, place))
            new = self.pick(value, value, old + value, old - value)
            new = new if test is None else call("where", test, new, old)
            combine = "add" if test is None and self.chance(0.3) else None
            state[which] = ops.scatter(state[which], axes, place, new.value, combine)
            value = self.value(state, indices)

    def iteration(self, state, indices):
        """A recurrence on one number, which the outer passes leave at different times."""
        start, sources = self.read(state, indices), self.pick(state, [self.x, self.x] * 2)

        def advance(k, level):
            level = 0.5 * Term(level) + 0.3 * self.read(sources, [*indices, Term(k)])
            for _ in range(self.pick(0, 0, 1, 2)):
                self.check(level * self.rng.uniform(-2, 2), [Term(k)])
            return level

        def until_small(carries):
            k, level = Term(carries[0]) + 1, advance(*carries)
            return ((abs(level) > 0.2) & (k < 6)).value, [k.value, level.value]

        if self.chance(0.5):
            carries = while_loop((start > -1).value, until_small, [ops.constant(0), start.value])
            return Term(carries[1]) + Term(ops.convert(carries[0], float))
        count = self.pick(5, self.n, indices[-1].value)
        last, _ = counted_loop(
            0, count, lambda k, x, _: ([advance(k, *x).value], []), [start.value]
        )
        return Term(last[0])

    def value(self, state, indices):
        a, b = self.read(state, indices), self.read(state, indices)
        return self.pick(
            lambda: 0.5 * (a - b), lambda: a / (1 + b * b), lambda: call("sqrt", 1 + a * a)
        )()

    def read(self, state, indices):
        source = self.pick(self.x, self.x, *state[:2], *state[: 2 + 2 * self.chance(self.wildness)])
        if not source.shape:
            return Term(source)
        return Term(ops.gather(source, range(source.ndim), self.place(source.ndim, indices)))

    def place(self, rank, indices):
        usual = ([indices[0]] * rank + indices)[-rank:]
        wild = [self.index(indices) if self.chance(self.wildness) else i for i in usual]
        return [i.value for i in wild]

    def index(self, indices):
        i, j, shift = self.pick(*indices), self.pick(*indices), int(self.rng.integers(-2, 4))
        return self.pick(
            lambda: i + shift,
            lambda: i + shift,
            lambda: 2 * i + shift,
            lambda: SIDE - 1 - i,
            lambda: i + j + shift,
            lambda: i - j,
            lambda: i * j,
            lambda: Term(self.n) + shift,
            lambda: Term(self.n) + i,
            lambda: i.like(abs(shift)),
            lambda: call("remainder", i + shift, self.pick(SIDE, 6)),
            lambda: call("floor_divide", i, 2),
            lambda: call("maximum", i - 1, 0),
            lambda: Term(ops.gather(self.data, [0], [i.value])),
        )()
