"""A Variable becomes a plain number only where the code says so."""

import array
import builtins
import cmath
import json
import logging
import math
import statistics
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import integrate, stats

from tracejit import Parameter, Variable, no_grad

NAMES = {"np": np, "log": math.log, "tools": SimpleNamespace(number=float, log=math.log)}
NAMES |= {x.__name__: x for x in (array, builtins, cmath, json, logging, math, statistics)}
NAMES |= {"integrate": integrate, "stats": stats}

SILENT = [
    "math.log(v)",
    "log(v)",
    "tools.log(v)",
    "math.pow(2, v)",
    "math.hypot(*[v, v])",
    "math.fsum([v, v])",
    "math.fsum(x for x in [v])",
    "math.log(float(v) * v)",
    "float(math.log(v))",
    "[math.exp(x) for x in [v]]",
    "sum(map(math.sqrt, [v]))",
    "sum(map(math.sqrt, map(abs, [v])), *map(float, [v]))",
    "max([v, v], key=math.log)",
    "(math.log if v > 0 else float)(v)",
    "(lambda float: float(v))(math.log)",
    "'%.3f' % math.exp(v)",
    "cmath.exp(v)",
    "complex(v)",
    "complex(1, v)",
    "a.fill(v)",
    "a[0] = v",
    "a[:] = v",
    "a[[0]] = [v]",
    "(a * 1j)[0] = v",
    "a.astype('f')[0] = v",
    "a.put(0, v)",
    "a += v",
    "np.float64(v)",
    "np.float32(v)",
    "np.complex128(v)",
    "np.array([v, v])",
    "np.array([v, 1.0], float)",
    "np.fromiter([v], float)",
    "np.full(2, v)",
    "np.copyto(a, v)",
    "np.putmask(a, a > 0, v)",
    "np.cumsum(a * v, 0, None, a)",
    "np.dot(np.eye(2), a * v, a)",
    "(a * v).clip(0, 9, a)",
    "np.vectorize(math.log)(v)",
    "np.random.default_rng(0).normal(v)",
    "array.array('d', [v])",
    "statistics.fmean([v])",
    "statistics.NormalDist(v).cdf(1)",
    "stats.norm.logpdf(1, v)",
    "integrate.quad(lambda x: x * v, 0, 1)",
]
EXPLICIT = [
    "float(v)",
    "float(v * 1 + 0)",
    "float(v if len(a) else -v)",
    "float(len(a) and v)",
    "float(max([x for x in [v]]))",
    "float(*[v])",
    "float([v][0].sum(axis=None))",
    "builtins.float(v)",
    "tools.number(v)",
    "(lambda number: number(v))(float)",
    "(lambda number, x: number(x))(float, v)",
    "[float(x) for x in [v]][0]",
    "next(float(x) for x in [v])",
    "math.fabs(float(v))",
    "sum(map(float, [v]))",
    "[*map(float, [v])][0]",
    "[x for x in map(float, [v])][0]",
    "(lambda numbers: next(numbers))(map(float, [v]))",
    "max([v, v], key=float).item()",
    "v.item()",
    "v.tolist()",
    "v.__float__()",
    "round(v, 3)",
    "float('%.3f' % v)",
    "float('%d %g' % (v, v) and f'{v:.3f}')",
    "float('{:e}'.format(v))",
    "float(logging.LogRecord('', 0, '', 0, '%f', (v,), None).getMessage())",
    "json.loads(json.dumps(v, default=float))",
    "float(np.format_float_positional(v))",
    "0.5 + math.floor(v) + math.isnan(v) + cmath.isinf(v)",
    "2.5 * math.isclose(v, 2.5, rel_tol=0)",
]
# Each place has other bytecode. A loop lets the interpreter specialise its instructions.
PLACES = [
    "{}",
    "def f(v, a):\n  for _ in range(n):\n    {}\nf(v, a)",
    "def f():\n  try:\n    1 / 0\n  except Exception:\n    with open(file):\n      {}\nf()",
    "def f():\n  yield\n  {}\nlist(f())",
    "class C:\n  {}",
]


def run(statement, place, v, n=1):
    names = {**NAMES, "v": v, "a": np.ones(2), "n": n, "file": __file__, "found": []}
    exec(place.format(statement), names)
    return names["found"]


@pytest.mark.parametrize("statement", SILENT)
def test_a_hidden_conversion_raises(statement):
    for place in PLACES[: 2 if "+=" in statement else None]:
        for v in (Parameter(2.5), Variable([2.5])[0]):
            with pytest.raises(TypeError, match=r"lose its gradient\. \w+"):
                run(statement, place, v)


def test_a_hidden_conversion_raises_in_code_that_is_hot():
    for function in (math.log, math.fabs, np.ones(2).fill):
        with pytest.raises(TypeError, match="gradient"):
            for x in [*[1.0] * 200, Variable(1.0)]:
                function(x)


@pytest.mark.parametrize("expression", EXPLICIT)
def test_an_explicit_conversion_gives_the_number(expression):
    for place in PLACES:
        found = run(f"found.append({expression})", place, Variable(2.5), n=20)
        assert {(type(x), x) for x in found} == {(float, 2.5)}


def test_what_needs_no_gradient_converts_anywhere():
    v, plain = Variable([1.0, 4.0]), np.zeros(2)
    with no_grad():
        plain.fill(v[1])
        constant = v[1] * 1
    assert (math.sqrt(constant), math.exp(np.argmin(v)), plain.tolist()) == (2, 1, [4, 4])


def test_a_subclass_refuses_and_is_indexed_like_its_base():
    class Logged(Parameter):
        def __getitem__(self, key):
            return super().__getitem__(key)

        def __float__(self):
            return super().__float__()

    with pytest.raises(TypeError, match="gradient"):
        np.ones(2).fill(Logged(1.0))
    assert [float(x) for x in (Logged(3.0), *reversed(Logged([1.0, 2.0])))] == [3, 2, 1]
