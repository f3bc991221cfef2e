"""Random numbers. The script makes each draw again, and what it draws is an input of the graph.

Draws go through a `DrawLog`, so a call that takes several attempts consumes exactly the numbers
that the function itself would.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace, TracePart
from tracejit.tracing.effects.distributions import NUMPY_FORMS, PYTHON_FORMS, multivariate_normal
from tracejit.tracing.effects.draw_log import STATEFUL, DrawLog, open_log, rewind
from tracejit.tracing.effects.late_draws import LateDraws, parameters_of
from tracejit.tracing.effects.repeats import repeat
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.policy import is_random, package_of
from tracejit.tracing.libraries.proxies import PROXIES, Foreign, was_made_here

__all__ = ["Generators", "Request", "call", "is_draw", "rewind"]

_OUT_POSITIONS = {"random": 2, "standard_normal": 2, "standard_exponential": 3, "standard_gamma": 3}


class Request(NamedTuple):
    """A call of a generator's method. `code` names the generator in the script."""

    generator: Any
    code: str
    is_kept: bool
    method: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class Generators(TracePart):
    """`states` tells, by id, whether each source of random numbers outlives the call."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.states: dict[int, bool] = {}
        self._log: DrawLog | None = None

    def saved(self) -> DrawLog | None:
        return self._log

    def keep(self, generator: Any, code: str) -> bool:
        """Have each call save the state of a generator. Gives whether it outlives the call."""
        if id(generator) not in self.states:
            self.states[id(generator)] = True
            self._log = self._log or open_log()
            self._log.keep(generator)
            Capture.of(self.trace).script.before.append(f"log.keep({code})")
        return self.states[id(generator)]

    def note_new(self, generator: Any) -> None:
        """Each call makes it anew, so it is rewound only if it draws on one that is kept."""
        holder = getattr(generator, "bit_generator", generator)
        self.states.setdefault(id(generator), bool(self._log and id(holder) in self._log.states))

    def logged(self, callee: str, function: Any) -> tuple[str, Any]:
        """A function that advances what is kept, as the script and as this trace must call it."""
        assert self._log
        code = Capture.of(self.trace).script.call(MethodType, "log.draw", callee)
        return code, MethodType(self._log.draw, function)


def is_draw(function: Any, owner: Foreign | None = None) -> bool:
    """Whether this is of `numpy.random` or `random`, or is a distribution's `rvs`."""
    if is_random(function if owner is None else owner._original):
        return True
    if getattr(function, "__name__", "") != "rvs" or package_of(function) != "scipy":
        return False
    # A multivariate one that was frozen while tracing may have a generator of its own.
    return owner is None or not was_made_here(owner) or hasattr(owner._original, "dist")


def call(
    capture: Capture,
    function: Any,
    owner: Foreign | None,
    args: Any,
    kwargs: Any,
    in_loops: Callable[[Request], Any] | None = None,
) -> Any:
    """Call a function for which `is_draw` holds. In a loop's body, `in_loops` makes each draw."""
    trace, script, name = capture.trace, capture.script, function.__name__
    generator = getattr(function, "__self__", None)
    if generator is None and name in ("ranf", "sample", "seed"):
        generator = np.random.rand.__self__  # type: ignore[attr-defined]
    if kwargs.get("out") is not None or len(args) > _OUT_POSITIONS.get(name, len(args)):
        refuse(f"has {name} write into its argument", "Use the result of a call that returns one.")
    place = owner._place if owner is not None and owner._place else script.fixed(generator)
    is_kept = _keep_states(capture, name, generator, place.code, args, kwargs)

    def draw(method: str, /, *args: Any, **kwargs: Any) -> Any:
        is_numpys = isinstance(generator, np.random.Generator | np.random.RandomState)
        if is_numpys and (LateDraws.has(trace, generator) or parameters_of(method, args, kwargs)):
            return _late(trace, Request(generator, place.code, is_kept, method, args, kwargs))
        if capture.trace.speculative:
            if not (in_loops and _has_state(generator) and hasattr(generator, method)):
                refuse(
                    "draws random numbers in a function that may run any number of times",
                    "Draw them all beforehand, and pass them in.",
                )
            return in_loops(Request(generator, place.code, is_kept, method, args, kwargs))
        if method == "order":
            callee = script.call(MethodType, script.constant(_order), place.code)
            real: Any = MethodType(_order, generator)
        elif owner is None and method == name:
            callee, real = script.constant(function), function
        else:
            callee = f"getattr({place.code}, {script.constant(method)})"
            real = getattr(generator, method)
        if is_kept:
            callee, real = Generators.of(capture.trace).logged(callee, real)
        code, result = repeat(capture, callee, real, args, kwargs)
        return _mirror(capture, result, Place(code, f"the draw of {method}", Role.ARGUMENT))

    forms = PYTHON_FORMS if isinstance(generator, random.Random) else NUMPY_FORMS
    if name == "multivariate_normal" and LibraryCalls.of(trace).varies([*args, *kwargs.values()]):
        return multivariate_normal(draw, *args, **kwargs)
    if name in forms and (name == "shuffle" or _has_object([*args, *kwargs.values()])):
        return forms[name](draw, *args, **kwargs)
    return draw(name, *args, **kwargs)


def _late(trace: Trace, request: Request) -> Any:
    generator, code, is_kept, method, args, kwargs = request
    if trace.speculative:
        refuse(
            "draws with traced parameters in code that may run any number of times",
            "Draw uniform numbers beforehand, and pass them to the distribution's `ppf`.",
        )
    late = LateDraws.of(trace) if LateDraws in trace.parts else LateDraws(trace)
    if not LateDraws.has(trace, generator):
        late.begin(generator, code, Generators.of(trace).logged if is_kept else lambda *x: x)
    function = _order if method == "order" else getattr(type(generator), method)
    return late.draw(generator, code, method, function, args, kwargs)


def _keep_states(
    capture: Capture, name: str, owner: Any, code: str, args: Any, kwargs: Any
) -> bool:
    """Save each generator that a method of `owner` may advance. Gives whether there is one."""
    given, has_seed = [*args, *kwargs.values()], kwargs.get("random_state") is not None
    steps = {"rvs": ["random_state"], "spawn": ["bit_generator", "seed_seq"]}.get(name, [])
    for step in steps:
        if hasattr(owner, step):
            owner, code = getattr(owner, step), f"{code}.{step}"
    proxies = [item for item in given if type(item) in PROXIES and item._place]
    is_kept = False
    is_own = not steps and isinstance(owner, np.random.Generator | np.random.RandomState)
    is_idle = name == "rvs" and has_seed  # its own generator is left alone
    for item in [*[owner] * (not is_own and not is_idle), *(x._original for x in proxies)]:
        LateDraws.require_early(capture.trace, item)
    for item, at in [(owner, code), *((x._original, x._place.code) for x in proxies)]:
        if _has_state(item) or (name == "spawn" and isinstance(item, np.random.SeedSequence)):
            is_kept |= Generators.of(capture.trace).keep(item, at)
    return is_kept


def _has_state(item: Any) -> bool:
    return isinstance(item, STATEFUL) and type(item) is not random.SystemRandom


def _mirror(capture: Capture, result: Any, place: Place) -> Any:
    if type(result) is np.ndarray and result.dtype.kind in "biufc" and result.flags.c_contiguous:
        return Inputs.of(capture.trace).small(result, place)
    if not is_random(result):
        return capture.mirror(result, place)
    Generators.current().note_new(result)
    return Foreign.of(capture, result, place)


def _order(generator: Any, count: int) -> Any:
    """The permutation that a shuffle of so many items makes."""
    order = list(range(count))
    generator.shuffle(order)
    return np.array(order, np.intp)


def _has_object(items: Any) -> bool:
    """Whether there is more in `items` than constants and lists of them."""
    return any(_has_object(x) if isinstance(x, list | tuple) else not is_constant(x) for x in items)
