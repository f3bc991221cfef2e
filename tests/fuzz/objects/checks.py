"""The checks of a program with objects: each call's outcome and all state, and its gradient.

A check is prepared once with plain Python's answers. It then runs on each back end, yields what it
compared, and raises `Difference`.
"""

import re
from contextlib import suppress
from itertools import zip_longest

import numpy as np

import tracejit as tj
from tests.fuzz.findings import Difference
from tests.fuzz.objects.scripts import CALLS
from tests.fuzz.objects.states import Fact, State
from tests.fuzz.slopes import measure_slope

# Looking for a merge takes one more trace, so only some programs are examined.
EXAMINE_EVERY = 5
EXAMINED = "programs with objects that were examined for merges"
MERGED = "programs with objects that were examined, and had a merged branch"
_GRADIENT_CALLS = 3
_NUMPY_NAMES = {"bool": "np.bool", "int": "np.int64", "float": "np.float64"}
NOTHING = Fact("nothing", "value", "nothing")
# The programs call nothing else that puts these into a graph.
_MERGES = re.compile(r"\b(where|cond|while|loop)[(\[]")


def _outcome(function, arguments):
    """An exception is dropped here, so that its traceback keeps no generator open."""
    try:
        return "result", function(*arguments)
    except tj.TraceError:
        raise
    except Exception as error:
        is_own = error.args == ("bad",)  # Python's messages are not promised
        return f"raised {type(error).__name__}", [vars(error).get("value")] if is_own else str(
            error
        )


def history(instance, function, calls):
    """Yields how each call ended and the state after it. The caller keeps every result, and writes
    to the arrays in it."""
    kept = {}
    for call, data in enumerate(calls):
        ending, result = _outcome(function, [*data, *instance.arguments])
        kept |= {f"data{call}[{k}]": x for k, x in enumerate(data) if np.ndim(x)}
        message = result if isinstance(result, str) else ""
        kept[f"result{call}"] = result = None if message else result
        names = {k: x for k, x in instance.variables.items() if not k.startswith("__")}
        roots = {k: x for k, x in names.items() if not isinstance(x, type(np))}
        roots |= {"program": instance.program, "arguments": instance.arguments}
        yield ending, message, State(roots | kept).facts
        for _, array in State({"": result}).arrays:
            array += 0.5 if array.dtype.kind == "f" else True
        _outcome(instance.between, [*data, *instance.arguments])


def _agreements(script, outcomes, wanted):
    for call, ((ending, message, got), (due, _, want)) in enumerate(
        zip(outcomes, wanted, strict=True)
    ):
        if "64 bits" in message:
            return
        if ending != due:
            raise Difference(
                f"call {call}: {ending} for {due}: {message}", symptom=f"{ending} for {due}"
            )
        has_drifted = False
        for fact, right in zip_longest(got, want, fillvalue=NOTHING) if got != want else ():
            if fact == right:
                continue
            if script.numpy_numbers and fact.content == _NUMPY_NAMES.get(right.content):
                has_drifted |= not fact.path.startswith("result")
                continue
            raise difference(call, fact, right)
        yield "calls with equal state" if due == "result" else "calls that raised alike"
        if has_drifted:  # the next call would start from other types
            return


def difference(call, fact, right):
    if fact[:2] == right[:2]:
        message = f"the {fact.aspect} of {fact.path} is {fact.content} for {right.content}"
    elif right.aspect == "memory":
        fact, message = right, f"{right.path} is not {right.content}"
    else:
        message = f"{fact.path} is wrongly {fact.content}"
    return Difference(f"call {call}: {message}", symptom=fact.aspect)


def values(script):
    plain = script.load()
    wanted = list(history(plain, plain.program, map(script.data, range(CALLS))))

    def check(backend):
        instance = script.load(is_traced=True)
        compiled = tj.jit(instance.program, backend=backend)
        outcomes = history(instance, compiled, map(script.data, range(CALLS)))
        yield from _agreements(script, outcomes, wanted)
        if backend == "numpy" and script.seed % EXAMINE_EVERY == 0:
            yield EXAMINED
            if _has_merged(compiled, [*script.data(0), *instance.arguments]):
                yield MERGED

    return check


def _has_merged(compiled, arguments):
    """An underestimate: it sees one path, and not a merge whose result nothing uses."""
    with suppress(Exception):
        return bool(_MERGES.search(compiled.explain(*arguments).graph))


def _as_loss(program):
    def loss(x, m, p, *rest):
        return program(x, m * 1, p, *rest)[0]

    return loss


def derivatives(script):
    """The slope of each call's `total` in its `x` and `m`, given the state that the earlier calls
    left. None if no call is smooth."""
    rng = np.random.default_rng(script.seed)
    calls = [script.data(call) for call in range(_GRADIENT_CALLS)]
    for array in (y for data in calls for y in data[:2]):
        array += rng.normal(size=array.shape) / 5  # away from the ties
    directions = [[rng.normal(size=y.shape) for y in data[:2]] for data in calls]

    def height(call, x, m):
        instance = script.load()
        loss = _as_loss(instance.program)
        for data in calls[:call]:
            loss(*data, *instance.arguments)
        rest = [x if y is calls[call][0] else y for y in calls[call][2:]]
        return loss(x, m, *rest, *instance.arguments)

    points = []
    for call, (data, direction) in enumerate(zip(calls, directions, strict=True)):
        slope = measure_slope(lambda x, m, call=call: height(call, x, m), data[:2], direction)
        if not slope:
            break
        points.append((data, direction, height(call, *data[:2]), *slope))

    def check(backend):
        instance = script.load(is_traced=True)
        both = tj.value_and_grad(_as_loss(instance.program), (0, 1), backend=backend)
        for call, (data, direction, total, want, tolerance) in enumerate(points):
            value, gradient = both(*data, *instance.arguments)
            got = sum(np.vdot(*pair) for pair in zip(gradient, direction, strict=True))
            if not np.isclose(value, total, rtol=1e-9):
                raise Difference(f"call {call}: the total is {value} for {total}", symptom="value")
            if not abs(got - want) <= tolerance:
                raise Difference(f"call {call}: the slope is {got} for {want}", symptom="slope")
            yield "slopes within the error of finite differences"

    return check if points else None
