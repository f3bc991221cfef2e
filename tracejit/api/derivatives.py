"""Directional derivatives and whole Jacobians: `jvp`, `vjp`, `jacobian`, `hessian` and `hvp`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from tracejit import ops
from tracejit.api import immediate
from tracejit.api.argnums import Argnums, Restricted, checked_argnums, differentiable
from tracejit.api.compiled import Compiled, Options, Takes
from tracejit.api.gradients import Gradient, split_aux
from tracejit.api.leaves import abstract, complain, derivatives_like, wrap_all, wrap_derivative
from tracejit.api.originals import as_mirrored, as_real
from tracejit.api.wrappers import Function, positional_names, signature_of
from tracejit.ir import Graph, Value, inline
from tracejit.ops.calls import CustomVjp
from tracejit.ops.control import close
from tracejit.ops.primitive import Tangents, Values, is_differentiable
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, static, to_value, wrap
from tracejit.tracing.control.memos import trace_differentiated
from tracejit.tracing.core.state import active_trace, current_trace
from tracejit.transforms.autodiff.entry import Gradients, directional_derivatives
from tracejit.transforms.autodiff.forward import instantiate
from tracejit.transforms.autodiff.repeated_values import needs_reverse
from tracejit.transforms.autodiff.zeros import with_history
from tracejit.transforms.batching import batch, widen
from tracejit.transforms.pipeline import prepare
from tracejit.transforms.subgraphs import contains, without_effects


def jvp(
    fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> Any:
    """`fun(*primals)` and its derivative along `tangents`; with `has_aux`, also the aux."""
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError("the primals and the tangents of jvp must each be a tuple or a list")
    return immediate.run(_jvp, fun, tuple(primals), tuple(tangents), has_aux)


def vjp(fun: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`fun(*primals)`, and a function from its cotangent to a tuple of the primals' cotangents."""
    is_detached = not active_trace()
    result, backward, residuals, *aux = immediate.run(_vjp, fun, primals, has_aux, is_detached)
    pullback = functools.partial(backward.compiled if is_detached else backward, residuals)
    return result, pullback, *aux


def jacobian(
    fun: Callable[Takes, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparse: bool = False,
    **options: Unpack[Options],
) -> Compiled[Takes, Any]:
    """The compiled Jacobian. For each leaf of the result, it has a tree like the argument's.

    Each leaf of that has the result's axes and then the argument's. The cheaper mode is used.
    With `sparse`, each is a SciPy CSR array, with a row for each element of the result.
    """
    return Compiled(fun, Jacobian(checked_argnums(argnums), has_aux, 1, sparse), **options)


def hessian(
    fun: Callable[Takes, Any],
    argnums: Argnums = 0,
    has_aux: bool = False,
    *,
    sparse: bool = False,
    **options: Unpack[Options],
) -> Compiled[Takes, Any]:
    """The compiled Jacobian of the Jacobian."""
    return Compiled(fun, Jacobian(checked_argnums(argnums), has_aux, 2, sparse), **options)


def hvp(fun: Function, **options: Unpack[Options]) -> Compiled[..., Any]:
    """The compiled function `(x, v, *rest)` that gives the Hessian of `fun(x, *rest)` times `v`."""
    return _HessianProduct(fun, _hessian_times, **options)


class _HessianProduct(Compiled[..., Any]):
    @property
    def __signature__(self) -> inspect.Signature:
        """The function's, with `v` after the argument that is differentiated."""
        signature = signature_of(self._function)
        parameters, count = list(signature.parameters.values()), 1 + self._is_method
        if len(positional_names(self._function)) < count:
            return inspect.signature(functools.partial(_hessian_times, self._function))
        name = "v"
        while name in signature.parameters:
            name += "_"
        first = [x.replace(kind=x.POSITIONAL_ONLY, default=x.empty) for x in parameters[:count]]
        return inspect.Signature([*first, first[-1].replace(name=name), *parameters[count:]])


class _Traced:
    """`function(*primals)` as a graph, whose outputs are the result's and then aux's."""

    def __init__(self, function: Function, primals: Sequence[Any], has_aux: bool) -> None:
        def pair(*args: Any) -> Any:
            return split_aux(function(*args), has_aux)

        self.primals, self.takes = trees.flatten(tuple(primals))
        self._subgraph = subgraph = trace_differentiated(pair, primals)
        self.graph, notes = prepare(subgraph.graph, [True] * len(self.primals))
        current_trace().notes += notes
        current_trace().locate()
        self._defer = current_trace().hints.may_defer
        self.inputs = [*subgraph.arguments, *subgraph.captured]
        self.gives = subgraph.structure.children[0]
        self.results = subgraph.results[: len(self.gives.names())]

    def jvp(self, tangents: Tangents) -> tuple[Values, Tangents]:
        padded = [*tangents, *[None] * (len(self.inputs) - len(tangents))]
        count = len(self.results)
        return directional_derivatives(self.graph, self.inputs, padded, count, self._defer)

    def vjp(self) -> tuple[Values, Callable[[Tangents], Values]]:
        """The outputs, and a function from the result's cotangents to the primals'."""
        count = len(self.primals)
        wanted = [k < count for k in range(len(self.inputs))]
        tape = Gradients(self.graph, self.inputs, wanted, defer=self._defer)

        def pull(cotangents: Tangents) -> Values:
            padded = [*cotangents, *[None] * (len(tape.outputs) - len(cotangents))]
            return instantiate(self.inputs[:count], tape.backward(padded)[:count])

        return tape.outputs, pull

    def returned(self, outputs: Values) -> Any:
        """The pair of the result and aux."""
        leaves = dict(enumerate(wrap_all(outputs, self._subgraph.results)))
        return self._subgraph.structure.build((leaves | self._subgraph.arrays(outputs)).values())


def _floating(primals: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(differentiable(primal, k) for k, primal in enumerate(primals))


def _jvp(function: Function, primals: Any, tangents: Any, has_aux: Any) -> Any:
    primals, has_aux = _floating(primals), static(has_aux)
    directions = derivatives_like(tangents, primals, "tangent")
    traced = _Traced(function, primals, has_aux)
    outputs, changes = traced.jvp(directions)
    result, aux = traced.returned(outputs)
    change = traced.gives.build(map(wrap_derivative, changes, traced.results))
    return (result, change, aux) if has_aux else (result, change)


def _hessian_times(function: Function, x: Any, v: Any, /, *rest: Any, **kwargs: Any) -> Any:
    gradient = Gradient(0, has_aux=False, with_value=False)
    return _jvp(lambda x: gradient(function, x, *rest, **kwargs), (x,), (v,), False)[1]


class _Backward:
    """The backward half of a `vjp`, as a function of the residuals and the result's cotangent.

    One that `is_detached` outlives its trace, whose mirrors of the user's classes end with it.
    """

    def __init__(self, graph: Graph, traced: _Traced, is_detached: bool) -> None:
        self._graph, self._is_detached = graph, is_detached
        self._structures = [as_real(x) if is_detached else x for x in (traced.gives, traced.takes)]
        self._results = [abstract(x) for x in traced.results]
        self._are_arrays = [isinstance(x, np.ndarray) for x in traced.primals]

    @functools.cached_property
    def compiled(self) -> Compiled[..., Any]:
        return Compiled(self)

    def __call__(self, residuals: Sequence[Any], cotangent: Any) -> Any:
        gives, takes = self._structures
        if self._is_detached:
            gives, takes = as_mirrored(gives), as_mirrored(takes)
        like = [wrap(ops.zeros(x.type)) for x in self._results]
        seeds = derivatives_like(cotangent, gives.build(like), "cotangent")
        inputs = [*instantiate([x.value for x in like], seeds), *map(to_value, residuals)]
        flavours = [Flavour.ARRAY if is_array else None for is_array in self._are_arrays]
        return takes.build(map(wrap, inline(self._graph, inputs), flavours))


def _vjp(function: Function, primals: Any, has_aux: Any, is_detached: Any) -> Any:
    has_aux = static(has_aux)
    traced = _Traced(function, _floating(primals), has_aux)
    outputs, pull = traced.vjp()
    types = [x.type for x in outputs[: len(traced.results)]]
    graph, residuals = close(lambda *cotangents: pull(cotangents), types)
    if static(is_detached):
        graph, residuals = with_history(graph, residuals)
    result, aux = traced.returned(outputs)
    found = (
        result,
        _Backward(graph, traced, static(is_detached)),
        [wrap(x, Flavour.ARRAY) for x in residuals],
    )
    return (*found, aux) if has_aux else found


@dataclass(frozen=True)
class Jacobian:
    argnums: Argnums
    has_aux: bool
    order: int
    is_sparse: bool = False

    def __call__(self, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        if self.order > 1:
            lower = functools.partial(
                replace(self, order=self.order - 1, is_sparse=False), function
            )
            function = functools.update_wrapper(lower, function, assigned=(), updated=())
        restricted = Restricted(function, self.argnums, args, kwargs)
        traced = _Traced(restricted, restricted.chosen, self.has_aux)

        def arranged(blocks: Sequence[Any]) -> Any:
            return restricted.arrange(traced.takes.build(blocks))

        if self.is_sparse:
            outputs, blocks = _sparse_blocks(traced)
        else:
            outputs, dense = _blocks(traced)
            blocks = [list(map(wrap, row)) for row in dense]
        whole = traced.gives.build(map(arranged, blocks))
        return (whole, traced.returned(outputs)[1]) if self.has_aux else whole


def _blocks(traced: _Traced) -> tuple[Values, list[list[Value]]]:
    """The outputs, and for each leaf of the result its derivative in each leaf of the primals."""
    primals = traced.inputs[: len(traced.primals)]
    results = traced.graph.outputs[: len(traced.results)]
    takes_complex, gives_complex = (
        any(x.dtype.kind == "c" for x in xs) for xs in (primals, results)
    )
    if takes_complex and gives_complex:
        complain(
            "asks for a Jacobian of complex results in complex arguments, which has two parts",
            "Take the real and the imaginary part of one of them apart.",
        )
    rows, columns = (sum(x.size for x in values) for values in (results, primals))
    # A custom_vjp rule need not be linear, so only reverse mode is sure to honour it.
    backward = rows < columns or rows == 1 or contains(traced.graph, CustomVjp)
    backward = backward or (rows == columns and needs_reverse(traced.graph))
    if takes_complex or (backward and not gives_complex):
        outputs, pull = traced.vjp()
        by_primal = [_split(x, results) for x in _on_basis(pull, results)]
        blocks = [[parts[k] for parts in by_primal] for k in range(len(results))]
        return outputs, blocks

    def push_forward(tangents: Tangents) -> Values:
        outputs, changes = traced.jvp(tangents)
        return instantiate(outputs[: len(changes)], changes)

    blocks = []
    for changes in _on_basis(push_forward, primals):
        blocks.append([])
        for part, primal in zip(_split(changes, primals), primals, strict=True):
            axes = [*range(primal.ndim, part.ndim), *range(primal.ndim)]
            dtype = part.dtype if part.dtype.kind == "c" else primal.dtype
            blocks[-1].append(ops.convert(ops.transpose(part, axes), dtype))
    return inline(without_effects(traced.graph), traced.inputs), blocks


def _sparse_blocks(traced: _Traced) -> tuple[Values, list[list[Any]]]:
    from tracejit.rules.scipy.sparse.jacobians import sparse_jacobian  # imports SciPy

    graph, inputs, count = traced.graph, traced.inputs, len(traced.primals)

    def block(k: int, j: int) -> Any:
        def push(direction: Value) -> Value:
            outputs, changes = traced.jvp([direction if i == j else None for i in range(count)])
            return changes[k] or ops.zeros(outputs[k].type)

        def pull(cotangent: Value) -> Value:
            return traced.vjp()[1](
                [cotangent if i == k else None for i in range(len(traced.results))]
            )[j]

        part = Graph(graph.inputs, graph.nodes, (graph.outputs[k],))
        return sparse_jacobian(part, j, inputs, push, pull)

    blocks = [[block(k, j) for j in range(count)] for k in range(len(traced.results))]
    return inline(graph, inputs), blocks


def _on_basis(linear: Callable[[Tangents], Values], like: Values) -> list[Value]:
    """The results of `linear` for each unit vector of the space of `like`, stacked."""
    size, start, basis = sum(x.size for x in like), 0, []

    def body(*seeds: Value) -> Values:
        return linear([x if is_differentiable(x) else None for x in seeds])

    graph, outer = close(body, [x.type for x in like])
    for x in like:
        unit = ops.apply("equal", ops.iota(size, 1), ops.apply("add", ops.iota(x.size), start))
        basis.append(ops.reshape(ops.convert(unit, x.dtype), (size, *x.shape)))
        start += x.size
    flags = [k < len(like) for k in range(len(graph.inputs))]
    return widen(*batch(graph, [*basis, *outer], flags), size)


def _split(stacked: Value, like: Values) -> list[Value]:
    """`stacked` with its first axis cut into the shapes of `like`."""
    parts, start = [], 0
    for x in like:
        part = ops.slice_axis(stacked, 0, start, x.size)
        parts.append(ops.reshape(part, (*x.shape, *stacked.shape[1:])))
        start += x.size
    return parts
