"""`jit`, the reverse-mode transforms, and the decorator that gives a function all of them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, Self, Unpack, overload

import numpy as np

from tracejit import ops
from tracejit.api.argnums import Argnums, Restricted, checked_argnums
from tracejit.api.compiled import Compiled, Decorator, Gives, Options, Takes
from tracejit.api.deferred import find_deferred, replace_deferred
from tracejit.api.leaves import wrap_derivative
from tracejit.api.wrappers import Function
from tracejit.ir import Value, current_builder
from tracejit.tracing import trees
from tracejit.tracing.array import Tracer, flavour_of, to_value, wrap
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.array.unions import widened
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.control.memos import trace_differentiated
from tracejit.tracing.control.sizes import guard_sizes
from tracejit.tracing.control.subgraphs import Subgraph
from tracejit.tracing.core.state import active_trace, current_trace
from tracejit.tracing.effects.results import Results
from tracejit.transforms.autodiff.entry import Gradients
from tracejit.transforms.pipeline import prepare


class _GradJit(Protocol):
    def __call__(self, fun: Callable[Takes, Gives], /) -> Differentiable[Takes, Gives]: ...


@overload
def jit(fun: Callable[Takes, Gives], /, **options: Unpack[Options]) -> Compiled[Takes, Gives]: ...
@overload
def jit(**options: Unpack[Options]) -> Decorator: ...
def jit(fun: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """Compile a function. It returns what `fun` returns."""
    return functools.partial(jit, **options) if fun is None else Compiled(fun, **options)


def grad(
    fun: Callable[Takes, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    **options: Unpack[Options],
) -> Compiled[Takes, Any]:
    """The compiled gradient of a scalar function with respect to the arguments at `argnums`.

    With `has_aux`, `fun` returns `(loss, aux)` and the result is `(gradient, aux)`.
    """
    return Compiled(fun, Gradient(checked_argnums(argnums), has_aux, with_value=False), **options)


def value_and_grad(
    fun: Callable[Takes, Gives],
    argnums: Argnums = 0,
    has_aux: bool = False,
    **options: Unpack[Options],
) -> Compiled[Takes, tuple[Gives, Any]]:
    """Like `grad`, and gives `(value, gradient)`, where `value` is all that `fun` returns."""
    return Compiled(fun, Gradient(checked_argnums(argnums), has_aux, with_value=True), **options)


@overload
def grad_jit(
    fun: Callable[Takes, Gives],
    /,
    *,
    argnums: Argnums = 0,
    has_aux: bool = False,
    **options: Unpack[Options],
) -> Differentiable[Takes, Gives]: ...
@overload
def grad_jit(
    *, argnums: Argnums = 0, has_aux: bool = False, **options: Unpack[Options]
) -> _GradJit: ...
def grad_jit(
    fun: Function | None = None,
    /,
    *,
    argnums: Argnums = 0,
    has_aux: bool = False,
    **options: Unpack[Options],
) -> Any:
    """Compile a loss, and give it the compiled functions `.grad` and `.value_and_grad`."""
    if fun is None:
        return functools.partial(grad_jit, argnums=argnums, has_aux=has_aux, **options)
    return Differentiable(fun, Plain(checked_argnums(argnums), has_aux), **options)


def stop_gradient(tree: Any) -> Any:
    """The same values, through which no derivative flows."""
    if trace := active_trace():
        trace.locate()
    elif find_deferred([tree]) is not None:
        return replace_deferred(tree, lambda x: x.__record_call__(stop_gradient, (x,), {}, True))
    leaves, structure = trees.flatten(tree)
    return structure.build(
        wrap(ops.apply("stop_gradient", x.value), x.flavour) if isinstance(x, Tracer) else x
        for x in leaves
    )


@dataclass(frozen=True)
class Plain:
    """The transform that changes nothing, with the settings for the gradients beside it."""

    argnums: Argnums
    has_aux: bool

    def __call__(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)


class Differentiable(Compiled[Takes, Gives]):
    _transform: Plain

    @cached_property
    def grad(self) -> Compiled[Takes, Any]:
        return self._derive(with_value=False)

    @cached_property
    def value_and_grad(self) -> Compiled[Takes, tuple[Gives, Any]]:
        return self._derive(with_value=True)

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: Any = None) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: Any = None) -> Differentiable[..., Gives]: ...
        def __get__(self, instance: Any, owner: Any = None) -> Any: ...

    def _derive(self, with_value: bool) -> Any:
        gradient = Gradient(self._transform.argnums, self._transform.has_aux, with_value)
        return self._relative(Compiled, self._function, gradient, self._is_method)


@dataclass(frozen=True)
class Gradient:
    argnums: Argnums
    has_aux: bool
    with_value: bool

    def __call__(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        restricted = Restricted(function, self.argnums, args, kwargs)
        leaves, structure = trees.flatten(restricted.chosen)
        subgraph = trace_differentiated(
            lambda *chosen: self._split(restricted(*chosen)), restricted.chosen
        )
        (loss, aux), gradients = _differentiate(subgraph, leaves)
        gradient = restricted.arrange(structure.build(gradients))
        if self.with_value:
            return ((loss, aux) if self.has_aux else loss), gradient
        return (gradient, aux) if self.has_aux else gradient

    def showing_nans(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        """The same with the loss as a hidden result, since a NaN may have a finite gradient."""
        value, gradient = replace(self, with_value=True)(function, *args, **kwargs)
        if self.with_value:
            return value, gradient
        loss, aux = split_aux(value, self.has_aux)
        Results.current().export(loss)
        return (gradient, aux) if self.has_aux else gradient

    def _split(self, result: Any) -> tuple[Any, Any]:
        loss, aux = split_aux(result, self.has_aux)
        loss = widened(loss)
        is_labelled = issubclass(type(loss), Labelled) and getattr(loss, "ndim", None) == 0
        if not (is_labelled or isinstance(loss, np.ndarray | np.generic | int | float | complex)):
            hint = "; pass has_aux=True to return more" if isinstance(loss, tuple) else ""
            raise TypeError(
                f"a gradient needs a scalar loss, not a {loss.__class__.__name__}{hint}"
            )
        found = to_value(loss).type
        # A sum of `v if v > 0 else 0` is an integer on one path, and a float on the others.
        is_int = loss.__class__ is int or (found.dtype.kind == "i" and current_trace().answers)
        if found.shape or not (found.dtype.kind == "f" or is_int):
            raise TypeError(f"a gradient needs a real, floating-point scalar loss, not {found}")
        return (wrap(to_value(loss, float)) if is_int else loss), aux


def split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    """What is differentiated, and what is only passed on."""
    if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
        raise TypeError("with has_aux=True the function must return a pair, (result, aux)")
    return tuple(result) if has_aux else (result, None)


def _differentiate(subgraph: Subgraph, leaves: Sequence[Any]) -> tuple[Any, list[Any]]:
    """The subgraph's result, and the gradient of its first leaf for each of `leaves`."""
    trace, graph = current_trace(), subgraph.graph
    inputs = [*subgraph.arguments, *subgraph.captured]
    arrays = set()
    if current_builder() is trace.builder:
        graph = guard_sizes(graph, inputs, Inputs.of(trace).all, trace.hints)
        arrays = {x.value for x in Inputs.of(trace).all if type(x.original) is np.ndarray}
    graph, notes = prepare(graph, [True] * len(leaves), [x in arrays for x in inputs])
    trace.notes += notes
    wanted = [k < len(leaves) for k in range(len(inputs))]
    is_final = not Inputs.of(current_trace()).on_device
    tape = Gradients(graph, inputs, wanted, is_final, current_trace().hints.may_defer)
    seeds: list[Value | None] = [None] * len(tape.outputs)
    seeds[0] = ops.constant(1, tape.outputs[0].dtype)
    gradients = list(map(wrap_derivative, tape.backward(seeds), leaves))
    results = [
        wrap(value, flavour_of(leaf)) if isinstance(leaf, Tracer) or k == 0 else leaf
        for k, (leaf, value) in enumerate(zip(subgraph.results, tape.outputs, strict=True))
    ]
    for k, array in subgraph.arrays(tape.outputs).items():
        results[k] = array
    return subgraph.structure.build(results), gradients
