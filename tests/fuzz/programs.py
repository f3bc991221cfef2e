"""A generated program: its source and its arguments, and the functions that the source gives.

In the source, `rough(...)` marks each value that may round differently when compiled, and a line
that starts with `#rough ` does the same for an array written in place. `terms(...)` marks what is
about to be summed, since a sum that cancels is only as accurate as its largest term. The marks are
dropped, except in the noisy function, which shows how far rounding can move each result.
"""

import base64
import hashlib
import json
import linecache
import math
import re
import types
import zlib
from dataclasses import astuple, dataclass, replace

import numpy as np

import tracejit as tj

LAYOUTS = ("plain", "plain", "plain", "fortran", "strided", "reversed", "broadcast", "swapped")


class NoAnswer(Exception):
    """The plain function has nothing to hold tracejit to."""


@dataclass(frozen=True)
class Argument:
    shape: tuple
    dtype: str
    layout: str = "plain"  # or "python", for a number, or "shared", for a view of the first
    values: str = "spread"  # or "tied", or "extreme"

    def make(self, rng):
        x = np.asarray(self._contents(rng, np.dtype(self.dtype)))
        if self.layout == "python":
            return x.item()
        if not x.ndim:
            return x[()] if self.layout == "plain" else x
        if self.layout == "fortran":
            return np.asfortranarray(x)
        if self.layout == "strided":
            return np.repeat(x, 2, axis=-1)[..., 1::2]
        if self.layout == "reversed":
            return x[::-1]
        if self.layout == "broadcast":
            return np.broadcast_to(x[:1], x.shape)
        return x.astype(x.dtype.newbyteorder()) if self.layout == "swapped" else x

    def _contents(self, rng, dtype):
        if dtype.kind == "b":
            return rng.random(self.shape) < 0.5
        if dtype.kind in "iu":
            x = rng.integers(-9 if dtype.kind == "i" else 0, 10, self.shape, dtype)
            extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).max // 3]
        else:
            x = rng.normal(size=self.shape)
            x = x + 1j * rng.normal(size=self.shape) if dtype.kind == "c" else x
            x = np.asarray(np.round(2 * x) / 2 if self.values == "tied" else x, dtype)
            extremes = [np.nan, np.inf, -np.inf, 0.0, -0.0]
        if self.values != "extreme" or dtype.kind == "c" or self.layout == "python":
            return x
        chosen = rng.choice(np.array(extremes, dtype), self.shape)
        return np.where(rng.random(self.shape) < 0.15, chosen, x)


@dataclass(frozen=True)
class Program:
    seed: int
    arguments: tuple
    lines: tuple
    results: tuple
    smooth: bool = False  # its floats are 64-bit and spread, so finite differences apply

    def make_arguments(self, call):
        rng = np.random.default_rng([self.seed, call])
        arguments = [argument.make(rng) for argument in self.arguments]
        shared = (argument.layout == "shared" for argument in self.arguments)
        return [arguments[0][::-1] if s else x for x, s in zip(arguments, shared, strict=True)]

    def source(self, noisy=False):
        names = ", ".join(f"a{k}" for k in range(len(self.arguments)))
        lines = [*self.lines, f"return [{', '.join(self.results)}]"]
        if noisy:
            lines = [line.replace("#rough ", "") for line in lines]
        else:
            lines = [
                re.sub(r"(rough|terms)\(", "(", line) for line in lines if "#rough " not in line
            ]
        return "".join([f"def program({names}):\n", *(f"    {line}\n" for line in lines)])

    def traceable(self):
        """Its source can be found by name, as merging a Python `if` needs."""
        source = self.source()
        linecache.cache["generated.py"] = len(source), None, source.splitlines(True), "generated.py"
        return _function(source, plain_namespace() | {"tj": tj})

    def plain(self):
        return _function(self.source(), plain_namespace())

    def noisy(self, rng):
        noise = _Noise(rng)
        marks = {"rough": noise.rough, "terms": noise.terms}
        return _function(self.source(noisy=True), plain_namespace() | marks)

    def digest(self):
        return hashlib.sha256(self.source().encode()).hexdigest()[:16]

    def smaller(self):
        """The program less a result or a statement, where plain NumPy still runs it."""
        lines, results = self.lines, self.results
        options = [{"results": (name,)} for name in results if len(results) > 1]
        for start in reversed(range(len(lines))):
            depth = len(lines[start]) - len(lines[start].lstrip())
            stop = start + 1
            while stop < len(lines) and lines[stop][depth:].startswith((" ", "#rough")):
                stop += 1
            rest = lines[:start] + lines[stop:]
            if not lines[start].endswith(("pass", "+= 1")) and "#rough" not in lines[start]:
                options += [{"lines": rest}, {"lines": rest, "results": ()}][: 1 + len(results)]
        for option in options:
            smaller = replace(self, **option)
            try:
                smaller.plain()(*smaller.make_arguments(0))
            except Exception:
                continue
            yield smaller

    def report(self, finding):
        return f"{self}# {finding}\n# {self.command(finding.labels)}\n"

    def command(self, labels):
        """What runs it again. It holds the whole program, so it outlives changes to the writer."""
        token = base64.b64encode(zlib.compress(json.dumps(astuple(self)).encode())).decode()
        return f'make fuzz ARGS="--backends {" ".join(labels)} --replay {token}"'

    @classmethod
    def from_token(cls, token):
        seed, listed, lines, results, smooth = json.loads(zlib.decompress(base64.b64decode(token)))
        arguments = tuple(Argument(tuple(shape), *rest) for shape, *rest in listed)
        return cls(seed, arguments, tuple(lines), tuple(results), smooth)

    def __str__(self):
        arguments = [f"# a{k}: {argument}\n" for k, argument in enumerate(self.arguments)]
        return "".join([f"# seed {self.seed}\n", *arguments, self.source()])


class _Noise:
    def __init__(self, rng):
        self._rng = rng
        # In another order, a sum of products may be NaN in place of infinite, or the reverse.
        self._not_finite = rng.choice([np.nan, np.inf, -np.inf])

    def rough(self, x):
        return self._moved(x, lambda eps: (1 + np.abs(x)) * eps**0.8, self._not_finite)

    def terms(self, x):
        return self._moved(x, lambda eps: np.abs(x) * eps, x)

    def _moved(self, x, deviation, not_finite):
        dtype = np.result_type(x)
        if dtype.kind not in "fc":
            return x
        noise = self._rng.normal(size=np.shape(x)) * deviation(np.finfo(dtype).eps)
        noise = noise * np.exp(7j * self._rng.random()) if dtype.kind == "c" else noise
        moved = np.empty_like(x)  # its layout decides whether a reshape is a view
        moved[...] = np.where(np.isfinite(x), x + noise, not_finite)
        return moved[()] if isinstance(x, np.ndarray | np.generic) else moved.item()


def plain_namespace():
    """The globals of a program, with plain Python in place of tracejit's loops."""
    loops = types.SimpleNamespace(scan=_scan, vmap=_vmap, fori_loop=_fori_loop, cond=_cond)
    marks = dict.fromkeys(["rough", "terms"], lambda x: x)
    return {"np": np, "math": math, "types": types, "tj": loops, **marks}


def _function(source, namespace):
    exec(compile(source, "generated.py", "exec"), namespace)
    return namespace["program"]


def _scan(step, carry, xs, reverse=False, checkpoint=False):
    ys = [None] * len(xs)
    for k in range(len(xs))[:: -1 if reverse else 1]:
        after, ys[k] = step(_private(carry), _private(xs[k]))
        carry = _in_place_of(carry, after)
    return _private(carry), _stack(ys)


def _vmap(function):
    def mapped(xs):
        if np.ndim(xs) == 0:
            raise ValueError("there is no axis to map over")
        return _stack([function(_private(x)) for x in xs])

    return mapped


def _fori_loop(lower, upper, body, value):
    for k in range(lower, upper):
        value = _in_place_of(value, body(k, _private(value)))
    return _private(value)


def _cond(test, if_true, if_false):
    taken, other = (if_true, if_false) if test else (if_false, if_true)
    result = taken()
    # Both arms are traced, and a length that depends on the data may suit only one of them.
    try:
        is_alike = np.shape(other()) == np.shape(result)
    except Exception as error:
        is_alike = not isinstance(error, ValueError)  # any other is for a taken arm to raise
    if not is_alike:
        raise NoAnswer("the arms differ in shape")
    return _private(result)


def _stack(rows):
    if not rows:
        raise NoAnswer("with no step to run, plain Python cannot tell the shape of a row")
    return np.stack(rows)


def _in_place_of(carry, after):
    if np.shape(after) != np.shape(carry):
        raise TypeError("a carry must keep its shape")
    return after


def _private(x):
    return np.array(x, order="C")[()]
