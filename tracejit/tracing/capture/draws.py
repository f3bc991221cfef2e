"""Random numbers. The script makes each draw again, and what it draws is an input of the graph.

A generator's state is saved before its first draw, and put back if the call is then traced afresh,
so a call consumes exactly the numbers that the function itself would.
"""

from __future__ import annotations

import random
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit.tracing.array import ArrayTracer, NumberTracer, Tracer
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.distributions import NUMPY_FORMS, PYTHON_FORMS
from tracejit.tracing.capture.foreign import PROXIES, Foreign
from tracejit.tracing.capture.libraries import is_random
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import Dependence, outside_trace

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def save(generator: Any) -> tuple[Any, Any]:
    if isinstance(generator, random.Random):
        return generator, generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return generator, generator.get_state(legacy=False)
    return generator, generator.bit_generator.state


def rewind(saved: list[tuple[Any, Any]]) -> None:
    for generator, state in reversed(saved):
        if isinstance(generator, random.Random):
            generator.setstate(state)
        elif isinstance(generator, np.random.RandomState):
            generator.set_state(state)
        else:
            generator.bit_generator.state = state


def call(capture: Capture, function: Any, owner: Foreign | None, args: Any, kwargs: Any) -> Any:
    """Call a function of `numpy.random` or `random`, or a method of the generator `owner`."""
    if capture.trace.speculative:
        refuse(
            "draws random numbers in a function that may run any number of times",
            "Draw them all beforehand, and pass them in.",
        )
    script, name = capture.script, function.__name__
    generator = getattr(function, "__self__", None)
    if generator is None and name in ("ranf", "sample", "seed"):
        generator = np.random.rand.__self__  # type: ignore[attr-defined]
    if "out" in kwargs or (name == "shuffle" and isinstance(generator, random.Random)):
        refuse(f"has {name} write into its argument", "Use the result of a call that returns one.")
    place = owner._place if owner is not None and owner._place else script.fixed(generator)
    has_state = isinstance(generator, _GENERATORS) and type(generator) is not random.SystemRandom
    if has_state and id(generator) not in capture.generators:
        capture.generators[id(generator)] = save(generator)
        script.before.append(f"saved.append({script.call(save, place.code)})")

    def draw(method: str, *args: Any, **kwargs: Any) -> Any:
        if owner is None and method == name:
            code, result = replay(capture, script.constant(function), function, args, kwargs)
        else:
            callee = f"getattr({place.code}, {script.constant(method)})"
            code, result = replay(capture, callee, getattr(generator, method), args, kwargs)
        drawn = Place(code, f"the draw of {method}", Role.ARGUMENT)
        if (
            type(result) is np.ndarray
            and result.dtype.kind in "biufc"
            and result.flags.c_contiguous
        ):
            return capture.inputs.small(result, drawn)
        if not is_random(result):
            return capture.mirror(result, drawn)
        capture.generators[id(result)] = None  # made anew by each call, so never rewound
        return Foreign.of(capture, result, drawn)

    forms = PYTHON_FORMS if isinstance(generator, random.Random) else NUMPY_FORMS
    if name in forms and (name == "shuffle" or _has_object([*args, *kwargs.values()])):
        return forms[name](draw, *args, **kwargs)
    return draw(name, *args, **kwargs)


def _has_object(items: Any) -> bool:
    """Whether there is more in `items` than constants and lists of them."""
    return any(_has_object(x) if isinstance(x, list | tuple) else not is_constant(x) for x in items)


def replay(capture: Capture, callee: str, function: Any, args: Any, kwargs: Any) -> tuple[str, Any]:
    """Call `function` now, and have the script call it too. Gives its variable and its result."""
    positional = [_argument(capture, x) for x in args]
    named = {name: _argument(capture, x) for name, x in kwargs.items()}
    options = {name: x for name, (_, x) in named.items()}
    result = outside_trace(function, *[x for _, x in positional], **options)
    codes = [code for code, _ in positional]
    codes += [f"**{{{capture.script.constant(name)}: {code}}}" for name, (code, _) in named.items()]
    return capture.script.read(f"{callee}({', '.join(codes)})", result), result


def _argument(capture: Capture, item: Any) -> tuple[str, Any]:
    """How the script names an argument before the graph has run, and what it is now."""
    origin = capture.origins.get(id(item))
    if isinstance(item, Tracer):
        trace = capture.trace
        varies = trace.dependence(item.value) is Dependence.ARGUMENT
        is_unchanged = not isinstance(item, ArrayTracer) or item.value.node is None
        if origin and is_unchanged and not (varies and item.dtype.kind in "fc"):
            return origin.code, origin.original
        if varies and not (type(item) is NumberTracer and item.dtype.kind == "i"):
            refuse(
                "draws from a distribution whose parameters are traced values",
                "Draw from a fixed distribution, such as a uniform one, and transform the draws.",
            )
        item = item.concrete()
    elif type(item) in PROXIES:
        place = item._place or capture.script.fixed(item._original)
        return place.code, item._original
    elif isinstance(item, list | tuple) and not is_constant(item):
        parts = [_argument(capture, part) for part in item]
        listed, items = "".join(f"{code}, " for code, _ in parts), [part for _, part in parts]
        return (f"[{listed}]", items) if isinstance(item, list) else (f"({listed})", tuple(items))
    elif origin:
        return origin.code, origin.original
    return capture.script.constant(item), item
