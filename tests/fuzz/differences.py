"""Runs a program plainly and on each back end, and raises `Difference` where they disagree.

Results must have NumPy's bits, unless noise in the steps that may round differently moves them:
then they must be about as close as the noisy runs are.

Only `cpu-small`, `cuda` and programs with loops use private modules, so the rest can test any
release.
"""

import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np

import tracejit as tj
from tests.fuzz.findings import Difference
from tests.fuzz.loops import checks as loop_checks
from tests.fuzz.loops.scripts import LoopScript
from tests.fuzz.objects import checks as object_checks
from tests.fuzz.objects.scripts import Script
from tests.fuzz.programs import NoAnswer
from tests.fuzz.slopes import measure_slope
from tests.fuzz.thresholds import thresholds

CALLS = 4  # with other data each time; branches are merged from a function's third path on
_NOISY_RUNS = 8
# A chain of tests on near ties takes its rarest path in few runs. These never widen a tolerance.
_CONFIRMING_RUNS = 100
_UNJUDGED = "too sensitive to judge in full"


@contextmanager
def _tiny_caches(program):
    """Puts tiles, threads, packing and compensated sums into programs with small arrays."""
    from tracejit.runtime.cpu.host import Processor

    usual = Processor.target
    sizes = {"near_cache_bytes": 512, "far_cache_bytes": 4096, "tiled_elements": 40}
    sizes |= {"threaded_cost": 50, "plain_additions": 3, "threads": 3, "stack_bytes": 16}
    with mock.patch.object(Processor, "target", lambda self: replace(usual(self), **sizes)):
        yield


@contextmanager
def _small_gpu(program):
    from tests.cuda.simulator import stand_in
    from tests.cuda.targets import small_target
    from tracejit.runtime import cuda

    target = small_target(program.seed)
    with stand_in.installed(), mock.patch.object(cuda, "_current_target", lambda: target):
        yield


# A label, the `backend=` option, and the context in which to compile and run a given program.
BACKENDS = {
    "numpy": ("numpy", nullcontext),
    "cpu": ("cpu", nullcontext),
    "cpu-small": ("cpu", _tiny_caches),
    "numba": ("numba", nullcontext),
    "numba-small": ("numba", _tiny_caches),
    "cuda": ("cuda", _small_gpu),
}


def compare(program, labels):
    """Counts what was compared on each back end, how closely, and what tracejit refused."""
    counts = Counter()
    checks = {"values": _values, "derivatives": _derivatives}
    if isinstance(program, Script):
        module = loop_checks if isinstance(program, LoopScript) else object_checks
        checks = {"state": module.values, "gradients": module.derivatives}
    with warnings.catch_warnings(), thresholds(getattr(program, "thresholds", "default")):
        warnings.simplefilter("ignore")
        for name, prepare in list(checks.items())[: 1 + program.smooth]:
            check = prepare(program)
            for label in labels if check else ():
                backend, context = BACKENDS[label]
                try:
                    with context(program):
                        counts.update(list(check(backend)))
                    counts[f"{name} on {label}"] += 1
                except tj.TraceError as error:
                    cause = str(error).partition("\n")[0].partition(" ")[2]
                    counts[f"{name} refused on {label}: {cause:.50}"] += 1
                    break
                except Exception as error:
                    is_difference = isinstance(error, Difference)
                    text = str(error) if is_difference else repr(error)
                    symptom = error.symptom if is_difference else type(error).__name__
                    message = f"{name} on {label}: {text:.600}"
                    raise Difference(message, [label], f"{name}: {symptom or 'wrong'}") from error
    return counts


def require_agreement(program, labels):
    """`compare` for a test, whose failure shows the program and how to run it again."""
    try:
        return compare(program, labels)
    except Difference as difference:
        difference.add_note(program.report(difference))
        raise


def _outcome(function, arguments):
    """The results and then the arguments, which may have been written to; or the exception."""
    try:
        return [*function(*arguments), *arguments]
    except Exception as error:
        return error


def _values(program):
    wanted = [_outcome(program.plain(), program.make_arguments(call)) for call in range(CALLS)]

    @cache
    def noisy(call, runs):
        functions = (program.noisy(np.random.default_rng(k)) for k in range(runs))
        return [_outcome(function, program.make_arguments(call)) for function in functions]

    def check(backend):
        compiled = tj.jit(program.traceable(), backend=backend)
        for call, want in enumerate(wanted):
            got = _outcome(compiled, program.make_arguments(call))
            if isinstance(got, tj.TraceError):
                raise got
            yield "calls " + _verdict(got, want, partial(noisy, call))

    return check


def _verdict(got, want, noisy):
    """How well two outcomes agree. `noisy(n)` gives the outcomes of that many noisy runs."""
    if _is_excused(got, want):
        return "with an excused error"
    if _outline(got) != _outline(want):
        if not _is_steady(want, noisy(_CONFIRMING_RUNS)):
            return _UNJUDGED
        cause = got if isinstance(got, Exception) else None
        raise Difference(f"{_outline(got)} for {_outline(want)}: {cause or ''}") from cause
    if isinstance(want, Exception):
        return "that raised alike"
    unequal = [k for k, pair in enumerate(zip(got, want, strict=True)) if not _same(*pair).all()]
    verdict = "within rounding" if unequal else "equal"
    for k in unequal:
        tolerance = _tolerance(want, noisy(_NOISY_RUNS), k)
        if tolerance is not None and _is_close(got, want, noisy(_NOISY_RUNS), k, tolerance):
            continue
        if tolerance is not None and _tolerance(want, noisy(_CONFIRMING_RUNS), k) is not None:
            raise Difference(f"result {k}: {_first_difference(got[k], want[k])}")
        verdict = _UNJUDGED
    return verdict


def _is_excused(got, want):
    """Errors on one side that are no fault."""
    is_stated_limit = isinstance(got, OverflowError) and "64 bits" in str(got)
    is_either = {type(got), type(want)} == {IndexError, ValueError}  # one write has both faults
    # NumPy overlooks that an empty mask does not fit the array.
    is_empty_mask = isinstance(got, IndexError) and str(got).endswith("boolean axis is 0")
    return is_stated_limit or is_either or is_empty_mask or isinstance(want, NoAnswer)


def _outline(outcome):
    if isinstance(outcome, Exception):
        return next(kind for kind in type(outcome).__mro__ if "._" not in kind.__module__)
    return [f"{np.asarray(x).dtype.name}{np.shape(x)}" for x in outcome]


def _is_steady(want, noisy):
    return all(_outline(run) == _outline(want) for run in noisy)


def _tolerance(want, noisy, k):
    """For result `k`. None where the noise leaves hardly a digit of it standing."""
    if not _is_steady(want, noisy):
        return None
    want, noisy = np.asarray(want[k], complex), np.asarray([run[k] for run in noisy], complex)
    is_finite = np.isfinite(want)
    if (np.isfinite(noisy) != is_finite).any():
        return None
    spread = np.abs(noisy - want).max(where=is_finite, initial=0)
    return None if spread > 1e-2 * np.abs(want).max(where=is_finite, initial=0) else 30 * spread


def _is_close(got, want, noisy, k, tolerance):
    got, want, *noisy = (np.asarray(outcome[k], complex) for outcome in (got, want, *noisy))
    is_open = ~np.isfinite(got) & ~np.isfinite(want) & ~_same(np.array(noisy), want).all(axis=0)
    return (_same(got, want) | is_open | (np.abs(got - want) <= tolerance)).all()


def _same(x, y):
    return (x == y) | (np.isnan(x) & np.isnan(y))


def _first_difference(got, want):
    got, want = np.asarray(got), np.asarray(want)
    places = np.argwhere(~_same(got, want))
    place = tuple(places[0].tolist())
    return f"{len(places)} of {want.size} differ, at {place} {got[place]} for {want[place]}"


def _as_loss(function, moving, fixed):
    """A real number from all the results, as a function of the arguments that are not `fixed`."""

    def loss(*values):
        arguments = [np.copy(x)[()] for x in fixed]
        for k, x in zip(moving, values, strict=True):
            arguments[k] = np.copy(x)[()]
        total = 0.0
        for x in function(*arguments):
            weights = np.cos(np.arange(np.size(x))).reshape(np.shape(x))
            total = total + np.sum((np.real(x) + 0.5 * np.imag(x * 1)) * weights)
        return total

    return loss


def _derivatives(program):
    """None where the program is not smooth, so that finite differences tell nothing."""
    fixed, rng = program.make_arguments(0), np.random.default_rng(program.seed)
    moving = [k for k, x in enumerate(fixed) if np.result_type(x).kind in "fc"]
    plain = _as_loss(program.plain(), moving, fixed)
    noisy = _as_loss(program.noisy(rng), moving, fixed)  # so that lost digits show as a kink
    points = []
    for call in range(2):
        arguments = program.make_arguments(call)
        primals = [np.asarray(arguments[k]) + rng.normal(size=np.shape(fixed[k])) for k in moving]
        tangents = [rng.normal(size=x.shape) + (x - x.real) for x in primals]
        measured, shaken = (measure_slope(loss, primals, tangents) for loss in (plain, noisy))
        if measured and shaken and abs(measured[0] - shaken[0]) < measured[1]:
            points.append((tuple(primals), tuple(tangents), *measured))

    def check(backend):
        loss = _as_loss(program.traceable(), moving, fixed)
        mode = _MODES[program.seed % len(_MODES)]
        slope = tj.jit(lambda x, v: mode(loss, x, v), backend=backend)
        for call, (primals, tangents, want, tolerance) in enumerate(points):
            try:
                got = slope(primals, tangents)
            except Exception as error:
                if not _is_excused(error, want):
                    raise
                yield "slopes with an excused error"
                continue
            if not abs(got - want) <= tolerance:
                raise Difference(f"{mode.__name__}, call {call}: the slope is {got} for {want}")
            yield "slopes within the error of finite differences"

    return check if points else None


def _reverse(loss, x, v):
    gradient = tj.grad(loss, tuple(range(len(x))))(*x)
    return sum(np.vdot(*pair).real for pair in zip(gradient, v, strict=True))


def _forward(loss, x, v):
    return tj.jvp(loss, x, v)[1]


def _reverse_of_reverse(loss, x, v):
    return tj.grad(lambda weight: _reverse(lambda *x: weight * loss(*x), x, v))(1.0)


def _reverse_of_forward(loss, x, v):
    return _reverse(lambda *v: _forward(loss, x, v), v, v)


def _reverse_of_batch(loss, x, v):
    return _reverse(lambda *x: tj.vmap(loss)(*[np.stack([y, y]) for y in x]).mean(), x, v)


# Ways to get the one slope that finite differences give.
_MODES = (*[_reverse] * 3, _forward, _reverse_of_reverse, _reverse_of_forward, _reverse_of_batch)
