"""What solvers share: the user's functions as graphs, and SciPy's own algorithms on those.

Where another algorithm could find another answer, the step calls SciPy's, which calls the compiled
function. No derivative passes through that search. It comes from an equation: see `ops.implicit`.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Graph, Value, emit, inline
from tracejit.ops.calls import Callback
from tracejit.ops.control import close
from tracejit.ops.hosted import Hosted
from tracejit.ops.implicit import Inverter
from tracejit.ops.primitive import INDEX, Array, Values, is_differentiable
from tracejit.tracing.array import Flavour, Tracer, rule, static, to_value, wrap
from tracejit.tracing.array.compounds import Compound
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.control.snapshot import Snapshot
from tracejit.tracing.control.subgraphs import trace_subgraph
from tracejit.tracing.core.facts import GuardedFacts
from tracejit.tracing.core.refusal import attempt, raise_refusal, refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.libraries.calls import LibraryCalls
from tracejit.tracing.libraries.real_calls import plain
from tracejit.tracing.trees import Abstract
from tracejit.transforms.autodiff.jacobians.sparsity import TooDenseError
from tracejit.transforms.autodiff.jacobians.systems import LARGEST_DENSE, inverter_of, system_of
from tracejit.transforms.pipeline import prepare

REAL = ArrayType((), np.dtype(float))
WHOLE = ArrayType((), INDEX)


class Closure(NamedTuple):
    """A graph with one result, and the outer values that it takes after its own inputs."""

    graph: Graph
    outer: Values

    @classmethod
    def of(cls, body: Callable[..., Value], *types: ArrayType) -> Closure:
        return cls(*close(lambda *inputs: [body(*inputs)], types))

    @classmethod
    def traced(cls, function: Callable[[Any], Any], x: Abstract, dtype: Any = None) -> Closure:
        """The function may write to the array that it is given."""
        found = trace_subgraph(lambda x: wrap(to_value(function(x), dtype)), [x])
        return cls(found.graph, found.captured)

    def __call__(self, *own: Value) -> Value:
        return inline(self.graph, [*own, *self.outer])[0]

    @property
    def result(self) -> ArrayType:
        return self.graph.outputs[0].type

    def prepared(self) -> Closure:
        """To be differentiated."""
        wanted = list(map(is_differentiable, self.graph.inputs))
        return Closure(prepare(self.graph, wanted)[0], self.outer)

    def inverter(self) -> Inverter:
        """For the Jacobian in its one own input, by whatever sparsity that has."""
        try:
            return inverter_of(system_of(self.graph, 0, GuardedFacts([None, *self.outer])))
        except TooDenseError:
            return _too_dense


def _too_dense(*_: object) -> NoReturn:
    refuse(
        f"differentiates a solution of over {LARGEST_DENSE:,} unknowns whose Jacobian may be dense",
        "Make each equation depend on few unknowns, or give the solve a tracejit.custom_vjp rule.",
    )


def fixed(x: Value) -> Value:
    return ops.apply("stop_gradient", x) if is_differentiable(x) else x


def hosted(
    name: str, search: Callable[..., Sequence[Any]], given: Any, results: Sequence[ArrayType]
) -> Values:
    """The results of `search(given)`, where `given` is made real on each call.

    It is a tree of constants, tracers and values. Each `Closure` in it becomes a function.
    """
    operands: list[Value] = []
    make = _maker(name, given, operands)

    def run(*arrays: Array) -> list[Array]:
        pairs = zip(search(make(arrays)), results, strict=True)
        return [np.asarray(x, dtype).reshape(shape) for x, (shape, dtype) in pairs]

    return emit(Callback(run, tuple(results), name), *map(fixed, operands))


def _maker(name: str, item: Any, operands: list[Value]) -> Callable[[Sequence[Array]], Any]:
    start, item = len(operands), plain(item)
    if type(item) is Closure:
        function, count = Hosted(item.graph), len(item.outer)
        operands += item.outer
        return lambda arrays: function.bound(arrays[start : start + count])
    if isinstance(item, Tracer | Value):
        flavour = item.flavour if isinstance(item, Tracer) else Flavour.ARRAY
        operands.append(item.value if isinstance(item, Tracer) else item)
        if flavour is Flavour.PYTHON:
            return lambda arrays: arrays[start].item()
        return lambda arrays: arrays[start][... if flavour is Flavour.ARRAY else ()]
    if isinstance(item, dict):
        named = {key: _maker(name, x, operands) for key, x in item.items()}
        return lambda arrays: {key: make(arrays) for key, make in named.items()}
    if isinstance(item, list | tuple):
        parts, kind = (
            [_maker(name, x, operands) for x in item],
            list if type(item) is list else tuple,
        )
        return lambda arrays: kind([make(arrays) for make in parts])
    if type(item) is not np.ndarray and (callable(item) or not is_constant(item)):
        refuse(
            f"gives {name} a {item.__class__.__name__} as an option",
            "Leave it out, or give the solve a tracejit.custom_vjp rule.",
        )
    return lambda _: item


class _NothingVaries(Exception):
    pass


def require_varying(*values: Value) -> None:
    """In a `solver`: if no argument reaches these, the call is SciPy's alone."""
    trace = current_trace()
    if all(trace.dependence(x) is not Dependence.ARGUMENT for x in values):
        raise _NothingVaries


def solver(*functions: Any) -> Callable[[Rule], Rule]:
    """`rule`, for a composite that takes the function and a dict of the arguments that were given.

    What it refuses is left to SciPy, which is possible if no argument reaches it.
    """

    def register(composite: Rule) -> Rule:
        def routed(function: Any, /, *args: Any, **options: Any) -> Any:
            snapshot, calls = Snapshot([*args, *options.values()]), LibraryCalls.current()
            really = functools.partial(calls.really_call, function, None, args, options)

            def by_scipy(refusal: TraceError) -> Any:
                if snapshot.has_changed():
                    raise_refusal(refusal)
                return attempt(really, lambda _: raise_refusal(refusal))

            try:
                return attempt(
                    lambda: composite(function, _named(function, args, options)), by_scipy
                )
            except _NothingVaries:
                pass
            return really()

        for function in functions:
            rule(function)(functools.partial(routed, function))
        return composite

    return register


def _named(function: Any, args: Any, options: Any) -> dict[str, Any]:
    given = inspect.signature(function).bind(*args, **options).arguments
    return {name: plain(x) for name, x in given.items()}


def with_arguments(function: Callable[..., Any], given: Mapping[str, Any]) -> Callable[[Any], Any]:
    extra = given.get("args", ())
    extra = extra if isinstance(extra, tuple) else (extra,)
    return lambda x: function(x, *extra, **(given.get("kwargs") or {}))


class Words:
    """Numbers the messages of a solver, since a step can only give numbers."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}

    def number(self, text: str) -> int:
        return self._numbers.setdefault(text, len(self._numbers))

    def text(self, number: int) -> str:
        return next(text for text, k in self._numbers.items() if k == number)


class Message(Compound):
    """A string that is known when the step has run. Reading it any sooner makes a guard."""

    def __init__(self, text: Callable[[int], str], number: Value) -> None:
        self._text, self._number = text, wrap(number, Flavour.PYTHON)

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return self._text, [self._number]

    def __str__(self) -> str:
        return self._text(static(self._number))

    def __format__(self, specification: str) -> str:
        return format(str(self), specification)

    def __eq__(self, other: object) -> bool:
        return str(self) == other

    def __hash__(self) -> int:
        return hash(str(self))

    def __contains__(self, part: str) -> bool:
        return part in str(self)

    def __radd__(self, start: str) -> str:
        return start + str(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(str(self), name)


class Outcome(Compound):
    """A solver's result, with the fields that do not depend on its inner workings."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        from scipy.optimize import OptimizeResult

        return OptimizeResult, [dict(vars(self))]

    def held(self) -> Sequence[Any]:
        return list(vars(self).values())

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse(f"reads `{name}` of a solver's result", f"It has only {', '.join(vars(self))}.")
