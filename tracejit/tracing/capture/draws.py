"""Random numbers. The script makes each draw again, and what it draws is an input of the graph.

A generator's state is saved before its first draw, and put back if the call is then traced afresh,
so a call consumes exactly the numbers that the function itself would.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from tracejit import ops
from tracejit.tracing.array import NumberTracer, Tracer, as_array, call as trace_call, static
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.foreign import PROXIES, Foreign
from tracejit.tracing.capture.libraries import is_random
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.refusal import refuse
from tracejit.tracing.state import Dependence

if TYPE_CHECKING:
    from tracejit.tracing.capture.mirrors import Capture

Draw = Callable[..., Any]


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
    if generator is None and name in ("ranf", "sample", "seed", "set_state"):
        generator = np.random.rand.__self__  # type: ignore[attr-defined]
    place = owner._place if owner is not None and owner._place else script.fixed(generator)
    if isinstance(generator, np.random.Generator | np.random.RandomState | random.Random):
        if id(generator) not in capture.generators and not isinstance(
            generator, random.SystemRandom
        ):
            capture.generators[id(generator)] = save(generator)
            script.before.append(f"saved.append({script.call(save, place.code)})")

    def draw(method: str, *args: Any, **kwargs: Any) -> Any:
        if owner is None and method == name:
            callee, real = script.constant(function), function
        else:
            callee, real = (
                f"getattr({place.code}, {script.constant(method)})",
                getattr(generator, method),
            )
        code, result = replay(capture, callee, real, args, kwargs)
        if isinstance(result, list | tuple) or not is_random(result):
            return capture.mirror(result, Place(code, f"the draw of {method}", Role.ARGUMENT))
        capture.generators[id(result)] = None  # made anew by each call, so never rewound
        return Foreign.of(capture, result, Place(code, method, Role.ARGUMENT))

    table = _PYTHON_FORMS if isinstance(generator, random.Random) else _NUMPY_FORMS
    has_tracer = any(isinstance(x, Tracer) for x in (*args, *kwargs.values()))
    if name in table and (
        has_tracer or name == "shuffle" or table is _PYTHON_FORMS and name in ("choice", "sample")
    ):
        return table[name](draw, *args, **kwargs)
    return draw(name, *args, **kwargs)


def replay(capture: Capture, callee: str, function: Any, args: Any, kwargs: Any) -> tuple[str, Any]:
    """Call `function` now, and have the script call it too. Gives its variable and its result."""
    positional = [_argument(capture, x) for x in args]
    named = {name: _argument(capture, x) for name, x in kwargs.items()}
    result = function(*[x for _, x in positional], **{name: x for name, (_, x) in named.items()})
    codes = [code for code, _ in positional]
    codes += [f"**{{{capture.script.constant(name)}: {code}}}" for name, (code, _) in named.items()]
    return capture.script.read(f"{callee}({', '.join(codes)})", result), result


def _argument(capture: Capture, item: Any) -> tuple[str, Any]:
    """How the script names an argument before the graph has run, and what it is now."""
    origin = capture.origins.get(id(item))
    if isinstance(item, Tracer):
        trace = capture.trace
        varies = trace.dependence(item.value) is Dependence.ARGUMENT
        if origin and item.value.node is None and not (varies and item.dtype.kind in "fc"):
            return origin.code, origin.original
        if varies and not (type(item) is NumberTracer and item.dtype.kind == "i"):
            refuse(
                "draws from a distribution whose parameters are traced values",
                "Draw from a fixed distribution, such as a uniform one, and transform the draws.",
            )
        item = item.concrete()
    elif type(item) in PROXIES:
        place = item._place
        return place.code if place else capture.script.constant(item._original), item._original
    elif isinstance(item, list | tuple) and not is_constant(item):
        parts = [_argument(capture, x) for x in item]
        opening, closing = "[]" if isinstance(item, list) else "()"
        listed = "".join(f"{code}, " for code, _ in parts)
        return f"{opening}{listed}{closing}", (list if opening == "[" else tuple)(
            x for _, x in parts
        )
    elif origin:
        return origin.code, origin.original
    return capture.script.constant(item), item


def _size(size: Any, *parameters: Any) -> Any:
    """What `size` to draw, so that there is one number for each element of the result."""
    shape = np.broadcast_shapes(*[as_array(x).shape for x in parameters])
    if size is None:
        return shape or None
    np.broadcast_to(np.broadcast_to(0, shape), static(size))
    return size


def _double(x: Any) -> Any:
    return as_array(x, np.float64)[()]


def _scale(scale: Any) -> Any:
    scale = _double(scale)
    ops.check((~(scale < 0)).value, ValueError, "scale < 0")
    return scale


def _normal(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _double(loc) + _scale(scale) * draw("standard_normal", _size(size, loc, scale))


def _lognormal(draw: Draw, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return trace_call(np.exp, _normal(draw, mean, sigma, size))


def _uniform(draw: Draw, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    return _double(low) + (_double(high) - _double(low)) * draw("random", _size(size, low, high))


def _exponential(draw: Draw, scale: Any = 1.0, size: Any = None) -> Any:
    return _scale(scale) * draw("standard_exponential", _size(size, scale))


def _laplace(draw: Draw, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
    return _double(loc) + _scale(scale) * draw("laplace", size=_size(size, loc, scale))


def _permutation(draw: Draw, x: Any, axis: int = 0) -> Any:
    if not as_array(x).ndim:
        return draw("permutation", x)
    return trace_call(np.take, x, draw("permutation", x.shape[axis]), axis=axis)


def _shuffle(draw: Draw, x: Any) -> None:
    order = draw("permutation", len(x))
    x[:] = x[order] if isinstance(x, Tracer) else _picked(x, order)


def _choice(draw: Draw, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Any:
    if not isinstance(a, Tracer) or not a.ndim:
        return draw("choice", a, size, replace, p)
    return a[draw("choice", len(a), size, replace, p)]


def _picked(items: Any, order: Any) -> list[Any]:
    return [items[k] for k in order]


def _python_shuffle(draw: Draw, x: Any) -> None:
    refuse("calls random.shuffle", "Index with the result of np.random.permutation.")


def _python_choice(draw: Draw, seq: Any) -> Any:
    if isinstance(seq, Tracer) or not all(map(is_constant, seq)):
        return seq[draw("choice", range(len(seq)))]
    return draw("choice", seq)


def _python_sample(draw: Draw, population: Any, k: Any, **options: Any) -> Any:
    if all(map(is_constant, population)):
        return draw("sample", population, k, **options)
    return _picked(population, draw("sample", range(len(population)), k, **options))


def _gauss(draw: Draw, mu: Any = 0.0, sigma: Any = 1.0) -> Any:
    return mu + draw("gauss", 0.0, 1.0) * sigma


# NumPy and Python compute these from a standard draw in just this way, so the numbers are the same,
# and the parameters may be differentiated.
_NUMPY_FORMS: dict[str, Callable[..., Any]] = {
    "normal": _normal,
    "lognormal": _lognormal,
    "uniform": _uniform,
    "exponential": _exponential,
    "laplace": _laplace,
    "permutation": _permutation,
    "shuffle": _shuffle,
    "choice": _choice,
}
_PYTHON_FORMS: dict[str, Callable[..., Any]] = {
    "gauss": _gauss,
    "uniform": lambda draw, a, b: a + (b - a) * draw("random"),
    "shuffle": _python_shuffle,
    "choice": _python_choice,
    "sample": _python_sample,
}
