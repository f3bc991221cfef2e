"""The checks of a program with loops, in the form of `objects.checks`.

Floats must have Python's bits, unless the program has a step that may round differently.
"""

import math
import re
from contextlib import contextmanager
from functools import partial
from itertools import zip_longest
from unittest import mock

import numpy as np

import tracejit as tj
from tests.fuzz.findings import Difference
from tests.fuzz.objects.checks import NOTHING, difference, history
from tests.fuzz.slopes import measure_curvature, measure_slope

CALLS = 2
TRACED_ONCE = "programs with loops that had one traced once"
DISSOLVED = "programs with loops where the optimiser removed one"
_ROUGH = re.compile(r"sum|sin|cos|tanh|exp|log\(|@|np\.dot|mean|var|add\.at|normal|uniform")
_FLOAT = re.compile(r"-?(?:\d+\.\d+(?:e[-+]\d+)?|\d+e[-+]\d+|inf|nan)")
_SHAKEN_RUNS = 12


def _loops_in(graph):
    from tracejit.ops.control import Scan, While

    operations = [node.operation for node in graph.nodes]
    own = sum(isinstance(x, Scan | While) for x in operations)
    return own + sum(_loops_in(inner) for x in operations for inner in x.subgraphs)


@contextmanager
def _counting_loops():
    """Those of each graph as it was traced, and so before re-rolling, and once it is optimised."""
    from tracejit.dispatch import lowering

    counts, prepare = [], lowering.prepare_to_finish

    def counting(graph, *options):
        prepared, notes = prepare(graph, *options)
        counts.append((_loops_in(graph), _loops_in(prepared)))
        return prepared, notes

    with mock.patch.object(lowering, "prepare_to_finish", counting):
        yield counts


def _is_close(fact, right, tolerance):
    if fact[:2] != right[:2] or fact.aspect != "value":
        return False
    if _FLOAT.sub("", fact.content) != _FLOAT.sub("", right.content):
        return False
    got, want = (np.array(_FLOAT.findall(x.content), float) for x in (fact, right))
    scale = np.abs(want).max(where=np.isfinite(want), initial=1)
    return np.allclose(got, want, rtol=0, atol=tolerance * scale, equal_nan=True)


def _disagreement(call, got, want, tolerance):
    (ending, message, facts), (due, _, wanted) = got, want
    if ending != due:
        return Difference(f"call {call}: {ending} for {due}: {message}", (), f"{ending} for {due}")
    for fact, right in zip_longest(facts, wanted, fillvalue=NOTHING):
        if fact != right and not _is_close(fact, right, tolerance):
            return difference(call, fact, right)
    return None


def _plain_history(script, noise=None):
    calls = [script.data(call) for call in range(CALLS)]
    for array in (y for data in calls for y in data[:2]) if noise else ():
        array += 1e-14 * noise.normal(size=array.shape)
    instance = script.load()
    return list(history(instance, instance.program, calls))


def values(script):
    wanted = _plain_history(script)
    tolerance = 0 if not _ROUGH.search(script.source()) else 1e-9
    tolerance *= 1e4 if "float32" in script.source() else 1

    def is_sensitive(call):
        runs = (_plain_history(script, np.random.default_rng(k)) for k in range(_SHAKEN_RUNS))
        return any(_disagreement(call, x[call], wanted[call], tolerance / 10) for x in runs)

    def check(backend):
        instance = script.load(is_traced=True)
        compiled = tj.jit(instance.program, backend=backend)
        with _counting_loops() as counts:
            for call, got in enumerate(history(instance, compiled, map(script.data, range(CALLS)))):
                if found := _disagreement(call, got, wanted[call], tolerance):
                    if not (tolerance and is_sensitive(call)):
                        raise found
                    yield "calls too sensitive to judge in full"
                    break
                yield "calls with equal state" if got[0] == "result" else "calls that raised alike"
        if any(traced for traced, _ in counts):
            yield f"{TRACED_ONCE}, on {backend}"
        if backend == "numpy" and any(traced > left for traced, left in counts):
            yield DISSOLVED

    return check


def _weighed(result):
    if isinstance(result, list | tuple):
        return sum(_weighed(part) for part in result)
    if not np.ndim(result):
        return result * 0.7
    return np.sum(result * np.cos(np.arange(result.size)).reshape(result.shape))


def _as_loss(instance):
    program, arguments = instance.program, instance.arguments

    def loss(x, m, p, *rest):
        x, m = x * 1, m * 1
        return _weighed(program(x, m, p, *rest, *arguments)) + x[1] * m[1, 2]

    return loss


def _along(gradient, v):
    return sum(np.sum(part * step) for part, step in zip(gradient, v, strict=True))


def _reverse(loss, backend):
    """With no `jit` around it, since only the last transform gets long logs."""
    gradient = tj.grad(loss, (0, 1, 2), backend=backend)
    return lambda x, v, rest: _along(gradient(*x, *rest), v)


def _forward(loss, x, v, rest):
    return tj.jvp(lambda *x: loss(*x, *rest), x, v)[1]


def _inner_reverse(loss, x, v, rest):
    return _along(tj.grad(loss, (0, 1, 2))(*x, *rest), v)


def _forward_of_reverse(loss, x, v, rest):
    return tj.jvp(lambda *x: _inner_reverse(loss, x, v, rest), x, v)[1]


def _reverse_of_reverse(loss, x, v, rest):
    return _along(tj.grad(lambda *x: _inner_reverse(loss, x, v, rest), (0, 1, 2))(*x), v)


def _compiled(mode, loss, backend):
    return tj.jit(lambda x, v, rest: mode(loss, x, v, rest), backend=backend)


_MODES = (
    *[("reverse slopes", _reverse, measure_slope)] * 17,
    *[("forward slopes", partial(_compiled, _forward), measure_slope)] * 2,
    ("curvatures", partial(_compiled, _forward_of_reverse), measure_curvature),
    ("curvatures", partial(_compiled, _reverse_of_reverse), measure_curvature),
)


def derivatives(script):
    """In `x`, `m` and `p`, on two calls in a row. None if the first is not smooth."""
    name, make, measure = _MODES[script.seed % len(_MODES)]
    rng, points = np.random.default_rng(script.seed), []

    def height(call, *primals):
        loss = _as_loss(script.load())
        for earlier in range(call):
            loss(*script.data(earlier))
        return loss(*primals[:2], float(primals[2]), *script.data(call)[3:])

    for call in range(2 - script.has_ties(1)):  # two kinks may hide each other from differences
        x, m, p = script.data(call)[:3]
        direction = rng.normal(size=x.shape), rng.normal(size=m.shape), rng.normal()
        measured = measure(partial(height, call), (x, m, p), direction)
        if not (measured and math.isfinite(measured[0])):
            break
        points.append((direction, *measured))

    def check(backend):
        derivative = make(_as_loss(script.load(is_traced=True)), backend)
        for call, (direction, want, tolerance) in enumerate(points):
            data = script.data(call)
            got = derivative(tuple(data[:3]), direction, data[3:])
            if not abs(got - want) <= tolerance:
                raise Difference(f"call {call}: {name} are {got} for {want}", symptom=name)
            yield f"{name} within the error of finite differences"

    return check if points else None
