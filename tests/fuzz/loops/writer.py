"""Writes a program with one or two nests of loops, which work on one to three themes."""

import random
import re
from functools import cache
from textwrap import dedent
from typing import NamedTuple

from tests.fuzz.choices import Choices
from tests.fuzz.loops.scripts import LoopScript
from tests.fuzz.loops.themes import THEMES

_HOLE = re.compile(r"<<(.*?)>>|\$(\w)")
_PARAMETERS = "x, m, p, n, k, start"

# `I` is the counter, `V` an item, `J` a second counter and `O` an outer one. Each head comes with
# the room between its counter's largest value and `N - 1`.
_HEADS = (
    *[("for I in range(N):", 0)] * 6,
    *[("for I in range(1, N - 1):", 1)] * 4,
    *[("for I in range(<<n|n|1, n>>):", 0)] * 3,
    ("for I in range(<<N - 2|2, N - 2|n - 2>>):", 2),
    ("for I in range(<<0|1|n % 2>>, <<N|n>>, <<2|3|n + 1>>):", 0),
    ("for I in range(<<N|n>> - 1, <<-1|0>>, <<-1|-1|-2|-1 - n % 3>>):", 0),
    ("for I in reversed(range(<<N|n|1, N, 2>>)):", 0),
    ("for I in range(<<k[$i]|k[0], k[1]|start[$I], start[$I + 1]>>):", 0),
    ("for I, V in enumerate(<<$r|$r|reversed($r)|$r[:n]|$r[::2]|x.tolist()>>):", 0),
    ("for I, V in enumerate($r[1:], <<1|start=1>>):", 0),
    ("for I, V in zip(<<range(n)|k|k[::-1]>>, $r):", 0),
    ("for I, (V, _) in enumerate(<<zip($r, $r[1:])|itertools.pairwise($r)|m[:, :2]>>):", 0),
    ("for I in <<k|k[:n]|np.arange(N)|np.argsort(x, stable=True)|list(range(N))>>:", 0),
    ("for V in <<$r|$r[1:]|reversed($r)>>:", 0),
    ("turn_I = -1\nwhile turn_I < <<N|n>> - 1<<|| and $t>>:\n    turn_I += 1\n    I = turn_I", 0),
)
_INNER_HEADS = (
    *[("for I in range(<<O|O + 1|O + 1, N|O, N|O, n>>):", 0)] * 4,
    ("for I in range(<<O - 1, -1, -1|O % 2, N, 2|max(0, O - 2), min(N, O + 2)>>):", 0),
    ("for I in range(start[O], start[O + 1]):", 0),
    ("for I, V in enumerate($r[<<:O|O:>>]):", 0),
)
_DOUBLE_HEADS = (
    ("for I, J in itertools.product(range(<<N|n|1, N>>), range(<<3|1, 4|n % 4>>)):", 0),
    ("for I, J in np.ndindex(<<N, 3|(2, N)|n, 2>>):", 0),
    ("for (I, J), V in np.ndenumerate(m[:, :2]):", 0),
)
_FEW_PASSES = (
    ("for I in range(<<2|3|n % 4|k[$i] % 3>>):", 1),
    ("turn_I = abs(x[$i])\nwhile turn_I > 0.4:\n    turn_I = turn_I * 0.5\n    I = $i % N", 0),
)
_NUMBERS = "x[$o]", "x[$o]", "$r[$o]", "$r[$i]", "m[$o, $o]", "<<p|p|s|0.5|2|$o>>"
_EXACT_FORMS = (
    *["$a"] * 4,
    *["$a * $a"] * 3,
    "($a <<+|->> $a) * 0.5",
    "$a / (1 + abs($a))",
    "<<max|min>>($a, $a)",
    "($a if $t else $a)",
)
_ROUGH_FORMS = "np.<<sin|tanh>>($a) * $a", "math.cos($a)", "np.exp(-abs($a))", "np.sum($r * $r) / N"
_TESTS = (
    *["$a <<>|<>> <<0|0.3|p|$a>>"] * 4,
    "x[$o] > <<0|-0.7|0.8>>",
    "$o <<% 2 == 0|> 1|< n|== 3|!= $o|< N - 2>>",
    "k[$o] > 2",
    "(x[$o] > 0 <<and|or>> $a < 0.5)",
)
_INDICES = (
    *["$o"] * 4,
    "<<k[$o]|(N - 1 - $c)|($c // 2)|(-$c)>>",
    "((<<$c + 1|2 * $c|$c + $c|$c + n|$c * $c>>) % N)",
    "<<min($c + 1, N - 1)|max($c - 1, 0)|abs($c - $c)>>",
    "<<0|1|2|(-1)|(n - 1)>>",
)


class _Counter(NamedTuple):
    name: str
    room: int


def from_seed(seed, themes=THEMES):
    return _Writer(random.Random(seed).randrange).script(themes)


@cache
def _alternatives(text):
    found = re.split(r"\n(?! )", dedent(text).strip()) if text else ()
    return tuple(x.replace("\n    ", "\n") for x in found)


def _indented(lines):
    return [f"    {line}" for line in lines]


class _Writer(Choices):
    def script(self, themes):
        weighted = [x for x in themes for _ in range(x.weight)]
        self.themes = list(dict.fromkeys(self.picks(weighted, self.pick(1, 1, 1, 1, 1, 2, 2, 3))))
        limits = self.pick("default", *["short loops"] * 15, *["little room"] * 9)
        self.size = self.pick(50, 53) if limits == "default" else self.pick(5, 5, 6, 6, 7)
        self.forms = _EXACT_FORMS + _ROUGH_FORMS * self.chance(0.5)
        self.counters, self.items, self.fixed, self.nesting, self.passes = [], [], {}, 0, 1
        self.is_plain = self.chance(0.4)  # no branches, so that passes may be independent
        arguments = [x.argument for x in self.themes if x.argument]
        names = [x.split()[0] for x in arguments]
        parameters = ", ".join([_PARAMETERS, *names])
        body = ["N = len(x)", "i = -1", self.fill("s = <<0|0.0|p|x[0]|np.float64(0)>>")]
        body += [line for x in self.themes for line in self.lines(dedent(x.setup).strip())]
        results = [part for x in self.themes for part in x.results.split("; ") if part]
        self.results = ["s", *map(self.fill, results), *["i"] * self.chance(0.1)]
        for _ in range(1 + self.chance(0.12)):
            body += self.loop()
            body += self.simple() if self.chance(0.2) else []
        body += ["return [", *_indented(f"{x}," for x in self.results), "]"]
        make = [*arguments, f"def program({parameters}):", *_indented(body)]
        make += [f"return program, lambda *_: None, [{', '.join(names)}]"]
        lines = [f"SIZE = {self.size}"]
        lines += [line for x in self.themes for line in self.lines(dedent(x.definitions).strip())]
        names = tuple(sorted(x.name for x in self.themes))
        smooth = self.chance(0.4) and "narrow types" not in names
        lines = (*lines, "def make():", *_indented(make))
        return LoopScript(self.below(10**6), self.size, lines, names, smooth, thresholds=limits)

    def loop(self):
        outer = self.counters[:], self.items[:], self.passes
        lines = self.head()
        parts = [self.statement() for _ in range(self.pick(1, 1, 1, 2, 2, 3))]
        if self.nesting < 3 and self.chance(0.3 if self.nesting == 1 else 0.08):
            inner = self.helper() if self.chance(0.2) else self.loop()
            parts = parts[: self.below(len(parts) + 1)]
            parts.insert(self.below(len(parts) + 1), inner)
        lines += _indented(line for part in parts for line in part)
        self.counters, self.items, self.passes = outer
        self.nesting -= 1
        return lines + (["else:", *_indented(self.simple())] if self.chance(0.04) else [])

    def head(self):
        options = [*_HEADS, *(_INNER_HEADS * 2 if self.counters else _DOUBLE_HEADS)]
        options += [(f"for I, V in zip(range(N), {x}):", 0) for x in self.offered("iterables")]
        is_few = self.passes > 20 or self.chance(0.08)
        text, room = self.pick(*_FEW_PASSES if is_few else options)
        self.passes *= 3 if is_few else self.size * (3 if "J" in text else 1)
        own = "ijl"[self.nesting]
        names = {"I": own, "J": f"{own}2", "V": f"{own}_item"}
        names["O"] = self.pick(*self.counters).name if self.counters else ""
        lines = self.lines(re.sub(r"(?<![$A-Z])[IJVO]\b", lambda x: names[x[0]], text))
        self.counters += [_Counter(names[x], room) for x in "JI" if re.search(rf"[ (]{x}\b", text)]
        self.items += [names["V"]] * ("V" in text)
        self.nesting += 1
        return lines

    def helper(self):
        """The inner loop in a function of its own, which may return early."""
        variables = " ".join(["s", *(x.variables for x in self.themes)]).split()
        name, outer = f"inner{self.nesting}", self.results
        self.results = None
        body = [f"nonlocal {', '.join(variables)}", *self.loop(), self.fill("return $e")]
        self.results = outer
        return [f"def {name}():", *_indented(body), f"gain = {name}()", "s += gain"]

    def statement(self):
        if self.is_plain or self.chance(0.55):
            return self.simple()
        lines = self.lines("if $t:")
        if self.chance(0.35):
            value = f"[{', '.join(self.results)}]" if self.results else self.fill("$e")
            leave = self.pick("break", "break", "continue", "continue", f"return {value}")
            return lines + _indented([*self.simple() * self.chance(0.4), leave])
        lines += _indented(self.statement() if self.chance(0.2) else self.simple())
        if self.chance(0.1):
            lines += [*self.lines("elif $t:"), *_indented(self.simple())]
        return lines + (["else:", *_indented(self.simple())] if self.chance(0.35) else [])

    def simple(self):
        if self.chance(0.2):
            return self.lines("s <<+=|+=|= s * 0.5 +>> $e")
        return self.lines(self.pick(*self.offered("statements")))

    def offered(self, field):
        return [text for x in self.themes for text in _alternatives(getattr(x, field))]

    def lines(self, text):
        self.fixed = {}
        return self.fill(text).split("\n") if text else []

    def fill(self, text, depth=0):
        return _HOLE.sub(lambda hole: self.hole(*hole.groups(), depth + 1), text)

    def hole(self, listed, name, depth):
        if name in ("I", "J"):
            self.fixed.setdefault(name, self.fill("<<$o|$o|$i>>", depth))
            return self.fixed[name]
        if name in ("E", "T"):
            self.counters.append(_Counter("a", 0))
            text = self.fill(f"${name.lower()}", depth + 3)
            self.counters.pop()
            self.fixed = {}
            return text
        options = listed.split("|") if name is None else self.options(name, depth)
        return self.fill(self.pick(*options), depth)

    def options(self, name, depth):
        """Deep holes get the simplest, so that the text ends."""
        is_deep = depth > 5
        if name == "e":
            forms = [x for x in self.forms if not (self.is_plain and "$t" in x)]
            return ["$a"] if depth > 3 else forms
        if name == "a":
            own = self.offered("numbers") if not is_deep and self.chance(0.45) else ()
            return own or [*_NUMBERS, *self.items * 3]
        if name == "r":
            return ["x", *(self.offered("vectors") * 2 or ["x", "m[$o]"])]
        if name == "f":
            return ["for a in range(<<N|n|$i|1, N, 2>>)" if self.passes < 20 else "for a in k[:3]"]
        if name in ("c", "o"):
            return [self.counter(may_shift=name == "o")]
        return {"t": _TESTS, "i": _INDICES}[name]

    def counter(self, may_shift):
        if not self.counters:
            return self.pick("0", "1", "2")
        name, room = self.pick(*self.counters, self.counters[-1])
        shift = self.pick(0, 0, 0, 0, -1, -1, -2, 1, 1, 2) if may_shift else 0
        shift = shift if self.chance(0.01) else min(shift, room)
        return f"({name} {'+' if shift > 0 else '-'} {abs(shift)})" if shift else name
