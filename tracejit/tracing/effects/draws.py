"""Random numbers. The script makes each draw again, and what it draws is an input of the graph.

A generator's state is saved before its first draw, and put back if the call is then traced afresh,
so a call consumes exactly the numbers that the function itself would.
"""

from __future__ import annotations

import random
from typing import Any

import numpy as np

from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace, TracePart
from tracejit.tracing.effects.distributions import NUMPY_FORMS, PYTHON_FORMS
from tracejit.tracing.effects.repeats import repeat
from tracejit.tracing.libraries.exports import is_random, package_of, was_made_here
from tracejit.tracing.libraries.proxies import PROXIES, Foreign

_STATEFUL = (np.random.Generator, np.random.RandomState, np.random.BitGenerator, random.Random)
_OUT_POSITIONS = {"random": 2, "standard_normal": 2, "standard_exponential": 3, "standard_gamma": 3}


class Generators(TracePart):
    """`states` holds, by id, each source of random numbers with its state before the first draw."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.states: dict[int, tuple[Any, Any] | None] = {}

    def saved(self) -> list[tuple[Any, Any]]:
        return [saved for saved in self.states.values() if saved]


def save(generator: Any) -> tuple[Any, Any]:
    if isinstance(generator, random.Random):
        return generator, generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator, generator.get_state(legacy=False)
    holder = getattr(generator, "bit_generator", generator)
    return holder, holder.state


def rewind(saved: list[tuple[Any, Any]]) -> None:
    for generator, state in reversed(saved):
        if isinstance(generator, random.Random):
            generator.setstate(state)
        elif isinstance(generator, np.random.RandomState):
            generator.set_state(state)
        elif isinstance(generator, np.random.SeedSequence):
            np.random.SeedSequence.__init__(generator, **state)  # its count cannot be set
        else:
            generator.state = state


def is_draw(function: Any, owner: Foreign | None = None) -> bool:
    """Whether this is of `numpy.random` or `random`, or is a distribution's `rvs`."""
    if is_random(function if owner is None else owner._original):
        return True
    if getattr(function, "__name__", "") != "rvs" or package_of(function) != "scipy":
        return False
    # A multivariate one that was frozen while tracing may have a generator of its own.
    return owner is None or not was_made_here(owner) or hasattr(owner._original, "dist")


def call(capture: Capture, function: Any, owner: Foreign | None, args: Any, kwargs: Any) -> Any:
    """Call a function for which `is_draw` holds."""
    if capture.trace.speculative:
        refuse(
            "draws random numbers in a function that may run any number of times",
            "Draw them all beforehand, and pass them in.",
        )
    script, name = capture.script, function.__name__
    generator = getattr(function, "__self__", None)
    if generator is None and name in ("ranf", "sample", "seed"):
        generator = np.random.rand.__self__  # type: ignore[attr-defined]
    if kwargs.get("out") is not None or len(args) > _OUT_POSITIONS.get(name, len(args)):
        refuse(f"has {name} write into its argument", "Use the result of a call that returns one.")
    place = owner._place if owner is not None and owner._place else script.fixed(generator)
    _keep_states(capture, name, generator, place.code, [*args, *kwargs.values()])

    def draw(method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "order":
            count = script.constant(*args)
            order = _order(generator, *args)
            code, result = script.read(script.call(_order, place.code, count), order), order
        elif owner is None and method == name:
            code, result = repeat(capture, script.constant(function), function, args, kwargs)
        else:
            callee = f"getattr({place.code}, {script.constant(method)})"
            code, result = repeat(capture, callee, getattr(generator, method), args, kwargs)
        return _mirror(capture, result, Place(code, f"the draw of {method}", Role.ARGUMENT))

    forms = PYTHON_FORMS if isinstance(generator, random.Random) else NUMPY_FORMS
    if name in forms and (name == "shuffle" or _has_object([*args, *kwargs.values()])):
        return forms[name](draw, *args, **kwargs)
    return draw(name, *args, **kwargs)


def _keep_states(capture: Capture, name: str, owner: Any, code: str, given: list[Any]) -> None:
    """Save each generator that a method of `owner` may advance, unless it is saved already."""
    steps = {"rvs": ["random_state"], "spawn": ["bit_generator", "seed_seq"]}.get(name, [])
    for step in steps:
        if hasattr(owner, step):
            owner, code = getattr(owner, step), f"{code}.{step}"
    proxies = [item for item in given if type(item) in PROXIES and item._place]
    for item, at in [(owner, code), *((x._original, x._place.code) for x in proxies)]:
        has_state = isinstance(item, _STATEFUL) and type(item) is not random.SystemRandom
        is_spawning = name == "spawn" and isinstance(item, np.random.SeedSequence)
        if (has_state or is_spawning) and id(item) not in Generators.of(capture.trace).states:
            Generators.of(capture.trace).states[id(item)] = save(item)
            capture.script.before.append(f"saved.append({capture.script.call(save, at)})")


def _mirror(capture: Capture, result: Any, place: Place) -> Any:
    if type(result) is np.ndarray and result.dtype.kind in "biufc" and result.flags.c_contiguous:
        return Inputs.of(capture.trace).small(result, place)
    if not is_random(result):
        return capture.mirror(result, place)
    # Each call makes it anew, so it is never rewound.
    Generators.current().states.setdefault(id(result), None)
    return Foreign.of(capture, result, place)


def _order(generator: Any, count: int) -> Any:
    """The permutation that a shuffle of so many items makes."""
    order = list(range(count))
    generator.shuffle(order)
    return np.array(order, np.intp)


def _has_object(items: Any) -> bool:
    """Whether there is more in `items` than constants and lists of them."""
    return any(_has_object(x) if isinstance(x, list | tuple) else not is_constant(x) for x in items)
