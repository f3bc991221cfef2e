"""Writes random NumPy expressions over the variables in scope, and runs each to learn its type.

An expression is a pair of its text and its value on the first arguments. A recipe need not be
valid for its operands: one that NumPy rejects is dropped and another is drawn.
"""

from typing import Any, NamedTuple

import numpy as np

from tests.fuzz import recipes
from tests.fuzz.choices import Choices

MOST_ELEMENTS = 300_000


class Expression(NamedTuple):
    text: str
    value: Any

    @property
    def shape(self):
        return np.shape(self.value)

    @property
    def dtype(self):
        return np.result_type(self.value)

    def __format__(self, _):
        return self.text


class Unsuitable(Exception):
    pass


class Expressions(Choices):
    def __init__(self, below):
        super().__init__(below)
        self.dtypes, self.namespace, self.names = [], {}, []
        self.counters = []  # the name and the end of each open loop

    @property
    def has_complex(self):
        return any(name.startswith("complex") for name in self.dtypes)

    def evaluate(self, text):
        try:
            value = eval(text, self.namespace)
        except Exception as error:
            raise Unsuitable from error
        dtype = np.asarray(value).dtype
        if np.size(value) > MOST_ELEMENTS or np.ndim(value) > 4 or dtype.char in "eO":
            raise Unsuitable
        if dtype.kind == "c" and not np.isfinite(value).all():
            raise Unsuitable  # which parts of such a number are NaN is left open
        return Expression(text, value)

    def variable(self):
        recent = self.names[-3:] if self.chance(0.5) else self.names
        return self.evaluate(self.pick(*recent))

    def any(self, depth, accept=lambda x: True):
        kinds = [self.unary, self.view, self.view, self.index, self.reduce, self.arrange]
        kinds += [self.binary] * 4 + [self.product, self.select, self.composite, self.composite]
        kinds += [self.row] * 5 if self.counters else []
        for _ in range(8):
            try:
                x = self.pick(*kinds)(depth - 1) if depth and self.chance(0.8) else None
                x = self.variable() if x is None else self.evaluate(x)
                if accept(x):
                    return x
            except Unsuitable:
                continue
        raise Unsuitable

    def array(self, depth):
        return self.any(depth, lambda x: x.shape)

    def number(self):
        if self.counters and self.chance(0.4):
            counter = self.pick(*self.counters)[0]
            return self.evaluate(self.pick("{}", "(0.1 * {})", "({} % 3)").format(counter))
        return self.evaluate(self.pick(*recipes.NUMBERS))

    def fitting(self, shape, depth, grows=False):
        """An expression that broadcasts to `shape`, or with `grows` against it."""
        if self.chance(0.15):
            return self.number()
        for _ in range(5):
            x = self.any(depth)
            if grows and x.shape and self.chance(0.15):
                x = self.evaluate(f"{x}[{self.pick('..., None', ':, None')}]")
            try:
                joint = np.broadcast_shapes(shape, x.shape)
            except ValueError:
                continue
            if joint == shape or (grows and np.prod(joint) <= MOST_ELEMENTS):
                return x
        if np.size(x.value) and self.chance(0.5):
            return self.evaluate(f"np.resize({x}, {shape})")
        return self.evaluate(f"rough(np.sum(terms({x})))")

    def like(self, x, depth):
        """An expression of exactly the shape and dtype of `x`, that often depends on it."""
        y = self.fitting(x.shape, depth)
        y = self.evaluate(self.arithmetic(self.pick(*recipes.RECURRENCES).format(x, y)))
        is_same = (y.shape, y.dtype, type(y.value)) == (x.shape, x.dtype, type(x.value))
        return y if is_same else self.cast(y, x.dtype)

    def cast(self, x, dtype):
        text = f"np.real({x})" if x.dtype.kind == "c" and dtype.kind != "c" else x.text
        if x.dtype.kind in "fc" and dtype.kind in "iu":  # C leaves the rest undefined
            text = f"np.clip(np.nan_to_num({text}), {0 if dtype.kind == 'u' else -99}, 99)"
        return self.evaluate(f"np.asarray({text}).astype(np.{dtype.name})[()]")

    def arithmetic(self, text):
        """NumPy itself fuses the multiplications of complex numbers."""
        return f"rough({text})" if self.has_complex else f"({text})"

    def mask(self, shape, depth):
        x, test = self.fitting(shape, depth), self.pick("> 0", "< 0.5", "!= 0", ">= 1")
        if x.shape == shape:
            return self.evaluate(f"({x} {test})")
        return self.evaluate(f"np.broadcast_to({x} {test}, {shape})")

    def unary(self, depth):
        x = self.any(depth)
        if self.chance(0.2):
            return self.cast(x, np.dtype(self.pick(*self.dtypes))).text
        return self.arithmetic(self.pick(*recipes.UNARY).format(x))

    def binary(self, depth):
        x = self.any(depth)
        y = self.fitting(x.shape, depth, grows=True)
        return self.arithmetic(self.pick(*recipes.BINARY).format(*self.pick((x, y), (y, x))))

    def select(self, depth):
        x = self.any(depth)
        y, mask = self.fitting(x.shape, depth), self.mask(x.shape, depth)
        return self.pick(*recipes.SELECTIONS).format(x, y, mask)

    def view(self, depth):
        x = self.array(depth)
        if self.chance(0.6):
            return f"{x}[{self.key(x.shape)}]"
        return self.pick(*recipes.VIEWS).format(x, axis=self.axis(x))

    def row(self, depth):
        x = self.array(0)
        axis = self.below(len(x.shape))
        return f"{x}[{':, ' * axis}{self.position(x.shape[axis])}]"

    def index(self, depth):
        x = self.array(depth)
        return f"{x}[{self.advanced_key(x.shape, depth)}]"

    def reduce(self, depth):
        x = self.array(depth)
        axis = self.pick(None, self.axis(x), self.axis(x), (0, -1))
        return self.pick(*recipes.REDUCTIONS).format(x, axis=axis, keep=self.chance(0.4))

    def arrange(self, depth):
        return self.fill(self.pick(*recipes.ARRANGEMENTS), depth)

    def composite(self, depth):
        return self.fill(self.pick(*recipes.COMPOSITES), depth)

    def fill(self, text, depth):
        x = self.array(depth)
        y = self.like(x, depth) if "{1}" in text else None
        mask = self.mask(x.shape, 0) if "{2}" in text else None
        return text.format(x, y, mask, axis=self.axis(x), k=self.pick(-2, -1, 1, 2, 3))

    def product(self, depth):
        operands = [self.array(depth) for _ in range(self.pick(1, 2, 2, 2, 3))]
        if len(operands) == 2 and self.chance(0.5):
            x, y = operands
            if np.size(x.value) * np.size(y.value) > 200 * MOST_ELEMENTS:
                raise Unsuitable
            return f"rough({self.pick(*recipes.PRODUCTS).format(f'terms({x})', y)})"
        sizes, terms = {}, []
        for x in operands:
            terms.append("")
            for size in x.shape:
                known = [letter for letter in sizes if sizes[letter] == size]
                is_new = not known or self.chance(0.25)
                letter = "abcdefghijklm"[len(sizes)] if is_new else self.pick(*known)
                sizes[letter], terms[-1] = size, terms[-1] + letter
        if np.prod(list(sizes.values()), dtype=float) > 10 * MOST_ELEMENTS:
            raise Unsuitable
        kept = "->" + "".join(self.some_of(sizes))
        subscripts = ",".join(terms) + (kept if self.chance(0.85) else "")
        factors = ", ".join(f"terms({x})" for x in operands)
        return f"rough(np.einsum({subscripts!r}, {factors}) * 1)"

    def axis(self, x):
        return self.between(-len(x.shape), len(x.shape) - 1)

    def position(self, size):
        """An integer index, which in a loop mostly follows the counter."""
        if self.counters and self.chance(0.85):
            i, end = self.pick(*self.counters)
            if end > size:
                return self.pick(f"{i} % {size}", f"({i} * 3 + 1) % {size}")
            offset = self.between(0, size - end)
            return self.pick(i, i, i, f"{i} - 1", f"{i} + {offset}", f"-1 - {i}", f"{i} // 2")
        if self.chance(0.15):
            return f"np.argmax({self.array(0)}) % {size}"
        return str(self.between(-size, size - 1)) if size else ":"

    def slice(self, size):
        if self.counters and self.chance(0.4):
            i, end = self.pick(*self.counters)
            width = self.between(1, max(1, min(4, size - end + 1)))
            return f"{i}:{i} + {width}"
        if self.chance(0.75):
            return self.pick(":", ":", "1:", ":-1", "1:-1", "::-1", "::2", "1::2", "2:", ":-2")
        ends = (self.pick("", self.between(-size - 1, size + 1)) for _ in range(2))
        return "{}:{}:{}".format(*ends, self.pick(1, 1, -1, 2, -2, 3))

    def key(self, shape):
        parts = [self.position(n) if self.chance(0.3) else self.slice(n) for n in shape]
        if self.chance(0.15):
            return f"..., {parts[-1]}"
        parts = parts[: self.between(1, len(parts))]
        if self.chance(0.1):
            parts.insert(self.between(0, len(parts)), "None")
        return ", ".join(parts)

    def indices(self, size, depth):
        # NumPy overlooks an index that is out of range, if it is broadcast against an empty one.
        if size and self.chance(0.4):
            return self.pick(*recipes.INDICES).format(size)
        x = self.cast(self.any(depth, lambda x: len(x.shape) < 3), np.dtype("int64"))
        # In C order: otherwise NumPy leaves open which of two writes to one place stays.
        return f"np.array({x}, order='C') % {size}" + self.pick("", "", f" - {size}")

    def advanced_key(self, shape, depth):
        if self.chance(0.25):
            start = self.below(len(shape))
            stop = self.between(start + 1, len(shape))
            return ":, " * start + self.mask(shape[start:stop], depth).text
        chosen = self.below(len(shape))
        return ", ".join(
            self.indices(n, depth) if k == chosen or self.chance(0.2) else self.key((n,))
            for k, n in enumerate(shape)
        )
