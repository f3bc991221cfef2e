"""Writes a program that uses one to three features under branches on its data.

Most branches stand in a loop of four or more passes, where tracejit merges their arms. A program
is kept small, because one arm that cannot be merged would hide what the others do.
"""

import ast
import random
import re
from functools import cache
from textwrap import dedent

from tests.fuzz.choices import Choices
from tests.fuzz.objects.features import FEATURES
from tests.fuzz.objects.scripts import Script

_DATA_TESTS = (
    *["v > 0"] * 4,
    "v < <<0|1|-1>>",
    "v >= <<p|x[0]|x[i - 1]>>",
    "m[i, $k] > <<0|v>>",
    "<<-1 < v < 2|not v > 0|total < v|v * p > 0|n > i>>",
)
_DATA_NUMBERS = (*["v"] * 5, "<<v * 2|-v|v * p|m[i, $k]|x[0]>>", "<<1|0.5|i|p|n>>")
_LOOPS = (
    *["for i, v in enumerate(x):"] * 4,
    *["for i in range(len(x)):\n    v = x[i]"] * 3,
    "for i, v in enumerate(x.tolist()):",
    "i = -1\nwhile i < len(x) - 1<<| and v < 2.5| and total < 6>>:\n    i += 1\n    v = x[i]",
)
_HOLE = re.compile(r"<<(.*?)>>|\$(\w+)")


def from_seed(seed, features=FEATURES):
    return _Writer(random.Random(seed).randrange).script(features)


@cache
def _alternatives(text):
    text = dedent(text).strip()
    return tuple(re.split(r"\n(?! |except|finally)", text)) if text else ()


def _indented(lines):
    return [f"    {line}" for line in lines]


def _defined(lines):
    """The names that these lines bind."""
    names = []
    for node in ast.parse("\n".join(lines)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.append(node.name)
        for target in getattr(node, "targets", ()):
            names += [x.id for x in ast.walk(target) if isinstance(x, ast.Name)]
    return list(dict.fromkeys(names))


class _Writer(Choices):
    def script(self, features):
        count = self.pick(1, 1, 1, 1, 1, 1, 2, 2, 2, 3)
        self.features = list(dict.fromkeys(self.picks(features, count)))
        self.places = {feature: self.pick(*feature.places) for feature in self.features}
        self.has_local_class = False
        setups, passed = self.setups()
        extra = [name for feature in self.features for name in feature.parameters.split()]
        parameters = ", ".join(["x", "m", "p", "n", *extra, *passed])
        body = [*self.declarations(), "total = np.float64(0)", "i, v = 0, x[0]"]
        body += [*setups["local"], *self.body(), *self.results()]
        make = [*setups["captured"], f"def program({parameters}):", *_indented(body)]
        make += [f"def between({parameters}):", *_indented(self.between_calls())]
        make += [f"return program, between, [{', '.join(passed)}]"]
        lines = (*setups["global"], "def make():", *_indented(make))
        names = tuple(sorted(feature.name for feature in self.places))
        return Script(
            self.below(10**6), self.pick(4, 4, 5, 6), lines, names, smooth=self.chance(0.15)
        )

    def setups(self):
        """The lines for each scope, and the names that are passed as arguments."""
        setups, passed = {"global": [], "captured": [], "local": []}, []
        for feature, place in self.places.items():
            scope = "captured" if place == "argument" else place
            if feature.classes:
                home = scope if self.chance(0.15) else "global"
                self.has_local_class |= home == "local"
                setups[home] += self.lines(dedent(feature.classes).strip())
            text = dedent(feature.setup).strip()
            lines = self.lines(
                text.replace("$outer", "global" if place == "global" else "nonlocal")
            )
            setups[scope] += lines
            passed += _defined(lines) if place == "argument" else []
        return setups, passed

    def declarations(self, is_nested=False):
        """What lets a function assign to the variables of the features."""
        lines = ["nonlocal total"] if is_nested else []
        for feature, place in self.places.items():
            if is_nested or place in ("captured", "global"):
                keyword = "global" if place == "global" else "nonlocal"
                lines += [f"{keyword} {name}" for name in feature.variables.split()]
        return lines

    def body(self):
        if self.chance(0.1):  # merged only once earlier calls have taken other paths
            return self.block(2, exits=("return [total]",))
        iterables = self.offered("iterables")
        loop = self.pick(*_LOOPS)
        if iterables and self.chance(0.5):
            loop = f"for i, v in zip(range(len(x)), {self.pick(*iterables)}):"
        before = self.simple() if self.chance(0.15) else []
        exits = ("continue", "continue", "break", "break", "return [total]")
        after = self.block(1, exits=()) if self.chance(0.25) else []
        return [*before, *self.lines(loop), *_indented(self.block(2, exits)), *after]

    def results(self):
        """`total` comes first, since it is what gets differentiated."""
        numbers = self.offered("numbers")
        lines = (
            [f"total += {self.fill(self.pick(*numbers))}"] if numbers and self.chance(0.7) else []
        )
        # An object of a class that was made in the call cannot be returned.
        options = numbers if self.has_local_class else self.offered("results")
        shown = [self.fill(x) for x in self.picks(options, self.pick(0, 1, 1, 1, 2, 2))]
        return [*lines, "return [", *_indented(f"{x}," for x in ["total", *shown]), "]"]

    def between_calls(self):
        """What the caller does, in plain Python, to the state that outlives a call."""
        self.features = [x for x in self.features if self.places[x] != "local"]
        if not (self.features and self.chance(0.25)):
            return ["pass"]
        return [*self.declarations(), "total, i, v = np.float64(0), 0, x[0]", *self.simple()]

    def block(self, depth, exits):
        """A branch, perhaps with plain statements around it."""
        before, after = (self.simple() if self.chance(0.25) else [] for _ in range(2))
        return [*before, *self.branch(depth, exits), *after]

    def arm(self, depth, exits):
        if depth > 1 and self.chance(0.15):
            return _indented(self.block(depth - 1, exits))
        return _indented(self.simple() + (self.simple() if self.chance(0.2) else []))

    def branch(self, depth, exits):
        forms = [self.if_] * 8 + [self.expression] * 3 + [self.exit] * 2 * bool(exits)
        forms += [self.while_, self.search, self.try_, self.helper, self.unconditional]
        forms += [self.with_] * 6 * bool(self.offered("contexts"))
        return self.pick(*forms)(depth, exits)

    def if_(self, depth, exits):
        lines = [f"if {self.test()}:", *self.arm(depth, exits)]
        if self.chance(0.1):
            lines += [f"elif {self.test()}:", *self.arm(depth, exits)]
        return lines + (["else:", *self.arm(depth, exits)] if self.chance(0.35) else [])

    def expression(self, depth, exits):
        calls = self.offered("calls")
        effect = self.fill(self.pick(*calls)) if calls else self.number()
        forms = [f"total += {self.number()} if {self.test()} else {self.number()}"]
        forms += [f"total += ({self.test()}) {self.pick('and', 'or')} {self.number()}"]
        if calls:
            forms += [f"({self.test()}) {self.pick('and', 'or')} {effect}"]
            forms += [f"{effect} if {self.test()} else None"]
        return [self.pick(*forms), *([] if calls else self.if_(1, exits))]

    def exit(self, depth, exits):
        last = self.simple() if self.chance(0.5) else []
        return [f"if {self.test()}:", *_indented([*last, self.pick(*exits)]), *self.simple()]

    def while_(self, depth, exits):
        body = self.arm(1, ())
        return ["left = v", "while left > 0:", "    left = left - 1", *body]

    def search(self, depth, exits):
        found = [f"if x[k] > {self.pick('v', '1', 'p')}:", *self.arm(1, ())]
        found += [f"    {self.pick('break', 'break', 'continue')}"]
        lines = ["for k in range(4):", *_indented(found + self.simple() * self.chance(0.3))]
        return lines + (["else:", *self.arm(1, ())] if self.chance(0.3) else [])

    def try_(self, depth, exits):
        leave = self.pick('raise ValueError("bad")', 'raise ValueError("bad")', *exits[1::2])
        first = self.simple() if self.chance(0.5) else []
        lines = [
            "try:",
            *_indented([*first, f"if {self.test()}:", f"    {leave}"]),
            *self.arm(1, ()),
        ]
        clauses = [["except ValueError:"], ["except ValueError:", "else:"], ["finally:"]]
        for clause in self.pick(*clauses, ["except ValueError:", "finally:"]):
            lines += [clause, *self.arm(1, ())]
        return lines

    def with_(self, depth, exits):
        context = self.fill(self.pick(*self.offered("contexts")))
        return [f"with {context}:", *_indented(self.branch(1, exits))]

    def helper(self, depth, exits):
        body = [*self.declarations(is_nested=True), *self.exit(1, ("return <<v|1.0>>",))]
        body = [self.fill(line) for line in [*body, "return -v"]]
        return ["def step(i, v):", *_indented(body), "gained = step(i, v)", "total += gained"]

    def unconditional(self, depth, exits):
        """Many features have branches of their own."""
        return self.simple()

    def simple(self):
        options = [*self.offered("statements"), *self.offered("calls")]
        if self.chance(0.25):
            return [f"total += {self.number()}{self.pick('', ' * v')}"]
        return self.lines(self.pick(*options))

    def number(self):
        return self.fill(self.pick(*self.offered("numbers") or _DATA_NUMBERS))

    def test(self):
        test = self.fill(self.pick(*_DATA_TESTS))
        if self.chance(0.7):
            return test
        tests = self.offered("tests")
        own = self.fill(self.pick(*tests)) if tests and self.chance(0.7) else f"{self.number()} > v"
        return self.pick(own, own, f"{test} and {own}", f"{test} or {own}")

    def offered(self, field):
        return [text for x in self.features for text in _alternatives(getattr(x, field))]

    def lines(self, text):
        return self.fill(text).split("\n")

    def fill(self, text):
        return _HOLE.sub(lambda hole: self.fill(self.pick(*self.options(*hole.groups()))), text)

    def options(self, listed, name):
        if listed is not None:
            return listed.split("|")
        strings = ('"up"', '"down"', "None")
        return {"v": _DATA_NUMBERS, "t": _DATA_TESTS, "k": "01", "s": strings}[name]
