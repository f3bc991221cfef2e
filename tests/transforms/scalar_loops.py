"""Random recurrences over the elements of arrays, with nested branches that may raise."""

import linecache
import math
import random

import numpy as np

SIZE = 80
_LOOPS = ("range(2, 40)", "range(40, 1, -1)", "range(2, n)", "range(n, 1, -1)", "range(2, 70, 2)")
_PLACES = ("j", "j", "j - 1", "j + 1", "j - 2", "i", "i + 45", "79 - j", "where[j]", "j % 7", "n")
_FORMS = (
    "math.sin({0} + {1})",
    "math.exp(-{0} * {0}) * {1}",
    "({0} + {1}) / 2",
    "{0} / (1.5 + {1} ** 2)",
    "math.sqrt(1 + {0} ** 2) - 1",
    "math.log({0} + 0.9) / 4",
    "(math.cos({0}) if {1} > 0.1 else 0.5 * {0})",
    "np.where({0} < 0.2, np.tanh({1}), 0.3)",
)


class _Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.places = self.random.sample(_PLACES, self.random.randint(1, 4))

    def element(self):
        pick = self.random.choice
        return pick(
            [f"a[{pick(self.places)}]"] * 3 + [f"b[{pick(['i', 'i + 1'])}, {pick(self.places)}]"]
        )

    def number(self, depth=1):
        if depth and self.random.random() < 0.7:
            operands = self.number(depth - 1), self.number(depth - 1)
            return f"({self.random.choice(_FORMS).format(*operands)})"
        return self.random.choice(["s", "t", "x[j]", self.element(), self.element()])

    def statements(self, depth):
        lines, pick = [], self.random.choice
        for _ in range(self.random.randint(1, 3)):
            if depth and self.random.random() < 0.4:
                level = round(self.random.uniform(-0.3, 0.5), 3) + 1e-4
                lines.append(
                    f"if {pick([f'{self.number(0)} > {level}', 'j % 3 == 1', 'x[j] > 0'])}:"
                )
                lines += ["    " + line for line in self.statements(depth - 1)]
                if self.random.random() < 0.4:
                    lines += ["else:", *("    " + line for line in self.statements(depth - 1))]
            else:
                target = pick(["s", "t", self.element(), self.element()])
                lines.append(f"{target} {pick(['=', '+= 0.1 *', '-= 0.1 *'])} {self.number(2)}")
        return lines


def scalar_loop(seed):
    """A loss, its source and its arguments."""
    writer = _Writer(seed)
    lines = [
        "def loss(x, where, n):",
        "    a, b, s, t = 0.5 * x, np.outer(x[:13], x), x[0], x[1]",
        "    for i in range(12):",
        f"        for j in {writer.random.choice(_LOOPS)}:",
        *(" " * 12 + line for line in writer.statements(writer.random.choice([0, 1, 2, 2]))),
        "    return s + t + np.sum(a * x) + np.sum(b * b)",
    ]
    source, file = "\n".join(lines) + "\n", f"scalar_loop_{seed}.py"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    names = {"math": math, "np": np}
    exec(compile(source, file, "exec"), names)
    rng = np.random.default_rng(seed)
    where = rng.integers(-SIZE, SIZE + 2 * (seed % 4 == 0), SIZE)
    return (
        names["loss"],
        source,
        (rng.uniform(-1, 1, SIZE), where, int(rng.choice([0, 30, 60, 79]))),
    )
