"""Seeded random graphs of every primitive that the scheduler lowers.

Data are small whole numbers and the arithmetic is exact, so no comparison can go differently in
the interpreter and in compiled code.
"""

import math
import random

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, build_graph, emit, inline
from tracejit.ops.control import Cond, While, counted_loop
from tracejit.ops.indexing import Slice, Update
from tracejit.transforms.autodiff.reverse import Tape

LENGTHS = 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 31, 32, 50, 64, 67, 130, 300
LARGEST = 30_000


class Generator:
    def __init__(self, rng, lengths, values, depth=0):
        self.rng, self.lengths, self.values, self.depth = rng, lengths, list(values), depth

    def grow(self, count):
        names = [name for name in dir(self) if name.startswith("make_")]
        names += ["make_map"] * 6 + ["make_reduce", "make_contract", "make_update"] * 2
        for _ in range(count):
            x = self.pick()
            result = getattr(self, self.rng.choice(names))(x)
            if result is not None and result.size <= LARGEST:
                self.values.append(result)

    def pick(self):
        return self.rng.choice(self.values[-3:] if self.rng.random() < 0.6 else self.values)

    def shaped(self, shape):
        """Some value, bent into this shape."""
        same = [x for x in self.values if x.shape == tuple(shape)]
        if same and self.rng.random() < 0.7:
            return self.rng.choice(same)
        x = self.pick()
        if x.size == 0:
            return ops.full(shape, 1, x.dtype)
        while x.ndim > len(shape):
            x = ops.reshape(ops.slice_axis(x, 0, self.rng.randrange(x.shape[0]), 1), x.shape[1:])
        x = ops.reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
        for axis, (have, want) in enumerate(zip(x.shape, shape, strict=True)):
            count = want if have >= want else 1
            x = ops.slice_axis(x, axis, self.rng.choice([0, have - count]), count)
        return ops.broadcast(x, shape)

    def bounded(self, x):
        return ops.apply("maximum", ops.apply("minimum", x, 9), -9)

    def index(self, shape, n):
        if self.rng.random() < 0.3 and len(shape) == 1:
            return ops.apply("add", ops.iota(shape[0]), self.rng.choice([0, 0, 1, -2]))
        return ops.apply("add", ops.convert(self.shaped(shape), np.int64), self.rng.randint(0, n))

    def region(self, x):
        starts, steps, shape = [], [], []
        for n in x.shape:
            step = self.rng.choice([1, 1, 1, 1, -1, 2, 3, -5])
            low, high = self.rng.choice([(0, n), (1, n), (0, n - 1), (n // 2, n), (n // 3, n // 2)])
            picked = range(low, high)[::step] or range(n)
            starts.append(picked.start), steps.append(picked.step), shape.append(len(picked))
        return Slice(tuple(starts), tuple(steps), tuple(shape))

    def make_map(self, x):
        y = self.shaped([n if self.rng.random() < 0.8 else 1 for n in x.shape])
        name = self.rng.choice(["add", "subtract", "multiply", "maximum", "where"])
        if name == "where":
            return ops.apply("where", ops.apply("less", x, y), x, self.shaped(x.shape))
        return self.bounded(ops.apply(name, x, y)) if name == "multiply" else ops.apply(name, x, y)

    def make_outer(self, x):
        y = self.shaped([self.rng.choice(self.lengths)])
        return ops.apply("subtract", ops.reshape(x, (*x.shape, 1)), y) if x.ndim < 4 else None

    def make_reduce(self, x):
        axes = [axis for axis in range(x.ndim) if self.rng.random() < 0.5]
        total = self.bounded(ops.reduce(self.rng.choice(["add", "add", "maximum"]), x, axes))
        kept = ops.reshape(total, [1 if axis in axes else n for axis, n in enumerate(x.shape)])
        return self.rng.choice([total, kept, ops.apply("subtract", x, kept)])

    def make_product(self, x):
        signs = ops.apply("where", ops.apply("less", x, 0), ops.full(x.shape, -1, x.dtype), 1)
        return ops.reduce("multiply", signs, [k for k in range(x.ndim) if self.rng.random() < 0.6])

    def make_cumulative(self, x):
        if x.ndim:
            axis, reverse = self.rng.randrange(x.ndim), self.rng.random() < 0.5
            return self.bounded(ops.cumulative("add", x, axis, reverse))

    def make_contract(self, x):
        summed = [k for k in range(x.ndim) if self.rng.random() < 0.4]
        shared = [k for k in range(x.ndim) if k not in summed and self.rng.random() < 0.2]
        own = [9] * (self.rng.random() < 0.8)
        right = summed + shared + own
        result = [k for k in range(x.ndim) if k not in summed] + own
        for labels in (right, result):
            if self.rng.random() < 0.4:
                self.rng.shuffle(labels)
        shape = [self.rng.choice(self.lengths) if k == 9 else x.shape[k] for k in right]
        if math.prod(shape) <= LARGEST and len(result) <= 4:
            return self.bounded(ops.contract(x, range(x.ndim), self.shaped(shape), right, result))

    def make_transpose(self, x):
        return ops.transpose(x, self.rng.sample(range(x.ndim), x.ndim))

    def make_reshape(self, x):
        k = self.rng.randint(0, x.ndim)
        merged = math.prod(x.shape[:k]), math.prod(x.shape[k:])
        return ops.reshape(x, self.rng.choice([merged, x.shape[::-1], (x.size,)]))

    def make_slice(self, x):
        return self.region(x)(x)

    def make_update(self, x):
        region = self.region(x)
        new = self.shaped(region.shape)
        if self.rng.random() < 0.4:
            new = ops.apply("subtract", region(x), new)
        return Update(region.starts, region.steps, self.rng.choice([None, "add"]))(x, new)

    def make_concatenate(self, x):
        if x.ndim:
            axis = self.rng.randrange(x.ndim)
            counts = [self.rng.choice([1, 2, x.shape[axis]]) for _ in range(self.rng.randint(1, 3))]
            parts = [self.shaped((*x.shape[:axis], n, *x.shape[axis + 1 :])) for n in counts]
            return ops.concatenate(self.rng.sample([x, *parts], len(parts) + 1), axis)

    def make_indexed(self, x):
        axes = [axis for axis in range(x.ndim) if self.rng.random() < 0.5]
        if axes:
            shape = [self.rng.choice(self.lengths) for _ in range(self.rng.choice([0, 1, 1, 2]))]
            if math.prod(shape) > LARGEST:
                return None
            indices = [self.index(shape, x.shape[axis]) for axis in axes]
            read = ops.gather(x, axes, indices)
            if read.size > LARGEST or self.rng.random() < 0.5:
                return read
            combine = self.rng.choice([None, "add"])
            return self.bounded(ops.scatter(x, axes, indices, self.shaped(read.shape), combine))

    def counted(self, body, carries, rows, other, reverse):
        """By its length, a loop with a static count, a bounded one or an unbounded one."""
        length = rows.shape[0]
        stop = ops.reduce("add", ops.convert(ops.apply("less", rows, 0), int), range(rows.ndim))
        stop = ops.apply("subtract", ops.apply("remainder", stop, length + 2), 1)

        def step(k, state, _):
            *state, _ = inline(body, [*state, ops.gather(rows, [0], [k]), other])
            return state, []

        def scanned(k, state, own):
            *state, row = inline(body, [*state, *own, other])
            return state, [row]

        if length == 3:
            return counted_loop(0, stop, step, carries, reverse=reverse)[0]
        stop = stop if length + len(carries) & 1 else length
        last, stacked = counted_loop(0, stop, scanned, carries, [rows], length, reverse)
        return [*last, *stacked]

    def subgraph(self, operands, shapes):
        def body(*inputs):
            inner = Generator(self.rng, self.lengths, inputs, self.depth + 1)
            inner.grow(self.rng.randint(0, 5))
            results = [inner.shaped(shape) for shape in shapes]
            return [x if self.rng.random() < 0.6 else inner.bounded(x) for x in results]

        return build_graph(body, [x.type for x in operands])

    def make_control(self, x):
        if self.depth > 1:
            return None
        carries, other = (
            [x, self.shaped(x.shape), self.pick()][: self.rng.randint(1, 3)],
            self.pick(),
        )
        shapes, kind = (
            [c.shape for c in carries],
            self.rng.choice(["scan", "scan", "cond", "while"]),
        )
        if kind == "cond":
            arms = [self.subgraph([*carries, other], shapes) for _ in range(2)]
            results = emit(Cond(*arms), ops.apply("less", self.shaped(()), 0), *carries, other)
        elif kind == "scan":
            length, row = self.rng.randint(1, 4), self.shaped(self.pick().shape[1:])
            body = self.subgraph([*carries, row, other], [*shapes, row.shape])
            reverse, rows = self.rng.random() < 0.5, self.shaped((length, *row.shape))
            results = self.counted(body, carries, rows, other, reverse)
        else:
            step, count = self.subgraph([*carries, other], shapes), ops.constant(0)

            def counted(count, *inputs):
                go = ops.apply("less", count, 2)
                return [go, ops.apply("add", count, 1), *inline(step, inputs)]

            body = build_graph(counted, [v.type for v in (count, *carries, other)])
            results = emit(While(body), ops.constant(True), count, *carries, other)[1:]
        self.values.extend(result for result in results[1:] if result.size <= LARGEST)
        return self.bounded(results[0]) if self.rng.random() < 0.5 else results[0]


class _Steady(random.Random):
    """Takes one draw for each choice, however many options it has."""

    def random(self):
        return super().random()


def stretched_cases(seed):
    """One program, as a rule, at several lengths: one axis grows, and then two."""
    for growth in ((0, 0, 0), (3, 0, 0), (1, 0, 0), (6, 0, 0), (4, 5, 0), (2, 1, 0), (21, 2, 0)):
        yield random_case(seed, growth)


def random_case(seed, growth=None):
    """A graph, with its gradient half of the time, and inputs in assorted layouts."""
    rng, numbers = (_Steady if growth else random.Random)(seed), np.random.default_rng(seed)
    lengths, dtype = rng.sample(LENGTHS, 3), np.dtype(rng.choice(["f8", "f8", "f4"]))
    if growth:
        lengths = [n + more for n, more in zip(sorted(lengths)[::-1], growth, strict=True)]
    arrays = []
    while len(arrays) < 3:
        shape = [rng.choice(lengths) for _ in range(rng.choice([0, 1, 2, 2, 2, 3]))]
        if math.prod(shape) <= LARGEST:
            x = np.asarray(numbers.integers(-3, 4, shape), dtype)
            strided = np.flip(np.stack([x, x], -1))[..., 0]
            arrays.append(rng.choice([x, x, x, np.array(x, order="F"), strided]))

    def forward(*inputs):
        generator = Generator(rng, lengths, inputs)
        generator.grow(rng.randint(3, 16))
        return [generator.values[-1], generator.pick(), generator.pick()]

    types = [ArrayType(x.shape, dtype) for x in arrays]
    graph = build_graph(forward, types)

    def with_gradient(*inputs):
        tape = Tape(graph, inputs, [True] * len(inputs))
        gradients = tape.backward([tape.outputs[0], None, None])
        return [tape.outputs[1], *filter(None, gradients)]

    return build_graph(with_gradient, types) if seed % 2 else graph, arrays
