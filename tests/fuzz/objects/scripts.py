"""A generated program with objects: the source of a module, and the data of its calls.

The module's `make()` gives the function to compile, a function that the caller runs between calls,
and the arguments that follow the data. Each `load()` runs the module afresh, so that plain Python
and tracejit work on copies that share nothing.
"""

import hashlib
import importlib
import linecache
import types
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

import tracejit as tj

CALLS = 4
_FILE = "generated.py"
_LIBRARIES = "array collections contextlib copy dataclasses enum functools heapq itertools math"
_GLOBALS = {name: importlib.import_module(name) for name in f"{_LIBRARIES} operator types".split()}
_PLAIN = types.ModuleType("tj")
_PLAIN.jit = lambda function: function
_CLAUSES = ("elif ", "else:", "except", "finally:")
# These keep the module whole, and its loops finite.
_KEPT = ("pass", "def make", "def program", "return program", "i += 1", "left = left")
_KEPT += ("if self.left", "raise StopIteration", "self.left -= 1", "return [", "total,")
_KEPT += ("turn_", "place = ", "guess = ", "s += stack.pop()")


class Instance(NamedTuple):
    program: object
    between: object
    arguments: list
    variables: dict  # the module's


@dataclass(frozen=True)
class Script:
    seed: int
    length: int  # of `x`
    lines: tuple
    features: tuple = ()
    smooth: bool = False  # whether to check its gradient
    numpy_numbers: bool = False  # whether a Python number may come back as a NumPy scalar
    thresholds: str = "default"  # a key of `THRESHOLDS`

    def data(self, call):
        """`x`, `m`, `p` and `n`, in halves, so with ties and zeros. In two of the calls `x` has one
        sign, so that some arms are never taken. Any `y` is `x` again, or a copy."""
        rng = np.random.default_rng([self.seed, call])
        x, m = rng.integers(-6, 7, self.length) / 2, rng.integers(-6, 7, (self.length, 2)) / 2
        sign = (0, -1, 0, 1)[(call + self.seed) % CALLS]
        x = sign * (np.abs(x) + 0.5) if sign else x
        data = [x, m, int(rng.integers(-2, 4)) / 2, int(rng.integers(0, 5))]
        if "def program(x, m, p, n, y" in self.source():
            data.append(x if rng.random() < 0.6 else x.copy())
        return data

    def source(self):
        return "".join(f"{line}\n" for line in self.lines)

    def load(self, is_traced=False):
        source = self.source()
        if is_traced:  # merging a Python `if` needs its source
            linecache.cache[_FILE] = len(source), None, source.splitlines(True), _FILE
        variables = _GLOBALS | {
            "__name__": "generated",
            "np": np,
            "tj": tj if is_traced else _PLAIN,
        }
        exec(_compiled(source), variables)
        return Instance(*variables["make"](), variables)

    def digest(self):
        return hashlib.sha256(self.source().encode()).hexdigest()[:16]

    def smaller(self):
        """It less a statement, or less the head of one, where plain Python raises nothing new."""
        known = self.errors()
        for lines in _shortened(self.lines):
            smaller = replace(self, lines=lines)
            try:
                is_sound = smaller.errors() <= known
            except Exception:
                continue
            if is_sound:
                yield smaller

    def errors(self):
        """The type and text of each exception that plain Python raises."""
        instance, errors = self.load(), set()
        for call in range(CALLS):
            for function in instance.program, instance.between:
                try:
                    function(*self.data(call), *instance.arguments)
                except Exception as error:
                    errors.add((type(error).__name__, str(error)))
        return errors

    def report(self, finding):
        """A Python file that fails for as long as the fault is there."""
        fields = f"{self.seed}, {self.length}, tuple(SOURCE.splitlines()), smooth={self.smooth}"
        fields += ", numpy_numbers=True" * self.numpy_numbers
        fields += f", thresholds={self.thresholds!r}"
        kind = type(self)
        return (
            f"# {', '.join(self.features)}: {finding}\n"
            "from tests.fuzz.differences import compare\n"
            f"from {kind.__module__} import {kind.__name__}\n\n"
            f"SOURCE = '''\\\n{self.source()}'''\n"
            f"compare({kind.__name__}({fields}), {list(finding.labels)})\n"
        )


@lru_cache(maxsize=4)
def _compiled(source):
    return compile(source, _FILE, "exec")


def _shortened(lines):
    """Outer statements come first, since they take the most with them."""
    depths = [len(line) - len(line.lstrip()) for line in lines]
    for start in sorted(range(len(lines)), key=lambda k: (depths[k], -k)):
        text, stop = lines[start].lstrip(), start + 1
        if text.startswith(_KEPT):
            continue
        while stop < len(lines) and depths[stop] > depths[start]:
            stop += 1
        body, end = tuple(line[4:] for line in lines[start + 1 : stop]), stop
        while end < len(lines) and (
            depths[end] > depths[start] or lines[end][depths[start] :].startswith(_CLAUSES)
        ):
            end += 1
        first = start - lines[start - 1].lstrip().startswith("@")
        if not text.startswith("@"):
            yield lines[:first] + lines[end:]
            if lines[first - 1].endswith(":") and (
                end == len(lines) or depths[end] < depths[start]
            ):
                yield (*lines[:first], " " * depths[start] + "pass", *lines[end:])
        if text.startswith(("if ", "for ", "with ", "try:")):
            yield lines[:start] + body + lines[end:]
