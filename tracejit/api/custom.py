"""Functions that are differentiated their own way: `custom_vjp`, `custom_jvp` and `checkpoint`.

A rule is traced along with its function, whether or not a derivative is taken, because it may read
things that exist only during the trace. It may call its own function, down to a fixed depth.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import MethodType
from typing import Any, ClassVar, Self, Unpack, overload

from tracejit import ops
from tracejit.api.callbacks import trace_or_call_back
from tracejit.api.compiled import Compiled, Decorator, Gives, Options, Takes
from tracejit.api.deferred import find_deferred
from tracejit.api.leaves import (
    abstract,
    complain,
    derivatives_like,
    leaves_like,
    wrap_all,
    wrap_derivative,
)
from tracejit.api.wrappers import Function, Wrapper, require_function
from tracejit.ir import emit, inline
from tracejit.ops.calls import HIGHEST_ORDER, Callback, Checkpoint, Custom, CustomJvp, CustomVjp
from tracejit.ops.control import share_operands
from tracejit.ops.sites import current_site
from tracejit.ops.traps import Trap
from tracejit.tracing import trees
from tracejit.tracing.array import to_value, wrap
from tracejit.tracing.control.subgraphs import Subgraph, trace_subgraph
from tracejit.tracing.core.handlers import current_trial
from tracejit.tracing.core.state import active_trace, current_trace
from tracejit.tracing.routing.error_state import ErrorState
from tracejit.tracing.trees import Abstract
from tracejit.transforms.subgraphs import contains

_open_rules: ContextVar[int] = ContextVar("tracejit_open_rules", default=0)


@overload
def checkpoint(
    fun: Callable[Takes, Gives], /, **options: Unpack[Options]
) -> Compiled[Takes, Gives]: ...
@overload
def checkpoint(**options: Unpack[Options]) -> Decorator: ...
def checkpoint(fun: Function | None = None, /, **options: Unpack[Options]) -> Any:
    """The same function, whose inner values a gradient computes again rather than stores."""
    if fun is None:
        return functools.partial(checkpoint, **options)
    return Compiled(fun, _checkpointed, **options)


def _checkpointed(function: Function, /, *args: Any, **kwargs: Any) -> Any:
    subgraph = trace_subgraph(lambda: function(*args, **kwargs), (), bound=True)
    current_trace().locate()
    outputs = emit(Checkpoint(subgraph.graph), *subgraph.captured)
    return subgraph.structure.build(wrap_all(outputs, subgraph.results))


class _WithRule(Wrapper):
    """Outside a trace it is the plain function. `_parts` names the attributes of its rule."""

    _parts: ClassVar[tuple[str, ...]]
    _primitive: ClassVar[Callable[..., Custom]]

    def __init__(self, fun: Function, nondiff_argnums: Sequence[int] = ()) -> None:
        require_function(fun)
        self._restore(tuple(sorted(nondiff_argnums)), fun, *[None] * len(self._parts))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if not active_trace():
            if (deferred := find_deferred((args, kwargs))) is not None:
                return deferred.__record_call__(self, args, kwargs, is_pure=False)
            return self._function(*args, **kwargs)
        call = _Call(self, self._by_position(args, kwargs))
        body = trace_or_call_back(self._function, call.without_writes, call.arguments)
        has_rule = all(getattr(self, part) for part in self._parts)
        subgraphs = [body]
        if has_rule and _open_rules.get() < HIGHEST_ORDER:
            with _inside_a_rule(), ErrorState.current().suspended():
                subgraphs += self._trace_rule(call, body)
        (graph, *rule), outer = share_operands([(x.graph, x.captured) for x in subgraphs])
        operands = list(map(to_value, trees.flatten(call.arguments)[0]))
        current_trace().locate()
        if contains(graph, Callback) and (site := current_site()).handlers:
            current_trace().contents.callbacks.append(site)
            if trial := current_trial.get():
                trial.raise_from(site)
        if rule and contains(graph, Trap):  # under a derivative, the rule runs in its place
            inline(graph, [ops.apply("stop_gradient", x) for x in (*operands, *outer)])
        primitive = type(self)._primitive if rule else Custom
        outputs = emit(primitive(graph, call.name, len(operands), *rule), *operands, *outer)
        return body.structure.build(wrap_all(outputs, body.results))

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __mirror__(self, read: Callable[..., Any]) -> Self:
        """A twin that reads its parts when they are first used: a rule may close over it."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _read=read)
        twin._nondiff_argnums = read("_nondiff_argnums", compare=True)
        for name in ("_function", *self._parts):
            del vars(twin)[name]
        return twin

    def __getattr__(self, name: str) -> Any:
        if name not in ("_function", *self._parts) or "_read" not in vars(self):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return vars(self).setdefault(name, self._read(name))

    def _state(self) -> tuple[Any, ...]:
        return self._nondiff_argnums, self._function, *(getattr(self, part) for part in self._parts)

    def _restore(self, *state: Any) -> None:
        self._nondiff_argnums, self._function, *rule = state
        vars(self).update(zip(self._parts, rule, strict=True))
        functools.update_wrapper(self, self._function, updated=())

    def _trace_rule(self, call: _Call, body: Subgraph) -> list[Subgraph]:
        raise NotImplementedError

    def _by_position(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Rules take all arguments by position, defaults included."""
        if not inspect.isfunction(self._function) and not kwargs:
            return args
        bound = inspect.signature(self._function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            complain("has keyword-only arguments in a custom rule", "Make them positional.")
        return bound.args


class _Call:
    """The arguments of one call: the `fixed` ones of `nondiff_argnums`, and the others."""

    def __init__(self, function: _WithRule, args: Sequence[Any]) -> None:
        self.name = getattr(function, "__name__", "a function")
        if not all(0 <= k < len(args) for k in function._nondiff_argnums):
            raise TypeError(f"nondiff_argnums names an argument that {self.name} was not given")
        self._positions = function._nondiff_argnums
        self.fixed = [args[k] for k in self._positions]
        self.arguments = tuple(x for k, x in enumerate(args) if k not in self._positions)

    def with_all(self, function: Function, *arguments: Any) -> Any:
        args = list(arguments)
        for position, item in zip(self._positions, self.fixed, strict=True):
            args.insert(position, item)
        return function(*args)

    def without_writes(self, function: Function, *arguments: Any) -> Any:
        """A rule covers only the result, so a write to an argument would have no derivative."""
        before = [(x, x.value) for x in trees.flatten(arguments)[0]]
        result = self.with_all(function, *arguments)
        if any(x.value is not value for x, value in before):
            complain(f"calls {self.name}, which has a rule and writes to an argument", "Copy it.")
        return result

    def pair(self, found: Any, body: Subgraph, second: str) -> tuple[Any, Any]:
        """What a rule returned, with its first part checked against the function's own result."""
        remedy = f"Return `(result, {second})`, where the result is that of {self.name}."
        if not isinstance(found, tuple | list) or len(found) != 2:
            complain(f"calls {self.name}, whose rule does not give a pair", remedy)
        leaves = leaves_like(
            found[0], body.structure, f"a rule for {self.name} with a result", remedy
        )
        values = []
        for name, leaf, own in zip(
            body.structure.names("result"), leaves, body.results, strict=True
        ):
            given, wanted = abstract(leaf).type, abstract(own).type
            if given.shape != wanted.shape:
                complain(
                    f"calls {self.name}, whose rule gives `{name}` as {given}, not {wanted}", remedy
                )
            values.append(to_value(leaf, wanted.dtype))
        return body.structure.build(map(wrap, values)), found[1]


@contextmanager
def _inside_a_rule() -> Iterator[None]:
    token = _open_rules.set(_open_rules.get() + 1)
    try:
        yield
    finally:
        _open_rules.reset(token)


def _unknown(tree: Any) -> Any:
    """Tangents or cotangents for `tree`, of which only the types are known."""
    leaves, structure = trees.flatten(tree)
    return structure.build(
        Abstract(abstract(x).type, wrap_derivative(None, x).flavour) for x in leaves
    )


def _filled(tree: Any, primals: Any, what: str) -> list[Any]:
    leaves = trees.flatten(primals)[0]
    return list(map(wrap_derivative, derivatives_like(tree, primals, what), leaves))


class custom_vjp(_WithRule):
    """A function with a reverse-mode rule of its own, which `defvjp` gives it.

    The function and its rule may hold code that cannot be traced, which is then called back.
    """

    _parts, _primitive = ("_fwd", "_bwd"), CustomVjp

    def defvjp(self, fwd: Function, bwd: Function) -> None:
        """`fwd(*args)` gives `(result, residuals)`.

        `bwd(*nondiff_args, residuals, cotangent)` gives a tuple with the cotangent of each other
        argument, or None for zero.
        """
        self._fwd, self._bwd = fwd, bwd

    def _trace_rule(self, call: _Call, body: Subgraph) -> list[Subgraph]:
        def forward(fwd: Function, *arguments: Any) -> Any:
            return call.pair(call.with_all(fwd, *arguments), body, "residuals")

        def backward(bwd: Function, residuals: Any, cotangent: Any) -> Any:
            found = bwd(*call.fixed, residuals, cotangent)
            if not isinstance(found, tuple | list) or len(found) != len(call.arguments):
                complain(
                    f"calls {call.name}, whose backward rule does not give a tuple of "
                    f"{len(call.arguments)}",
                    "Return a cotangent, or None, for each argument that is differentiated.",
                )
            return _filled(found, call.arguments, "cotangent")

        first = trace_or_call_back(self._fwd, forward, call.arguments)
        result, residuals = first.structure.build(first.results)
        return [first, trace_or_call_back(self._bwd, backward, (residuals, _unknown(result)))]


class custom_jvp(_WithRule):
    """A function with a forward-mode rule of its own. Reverse mode transposes the rule."""

    _parts, _primitive = ("_jvp",), CustomJvp

    def defjvp(self, jvp: Function) -> Function:
        """`jvp(*nondiff_args, primals, tangents)` gives `(result, tangent)`. It must be linear."""
        self._jvp = jvp
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Each `jvp(tangent, result, *primals)` gives one argument's part. None is zero."""
        if self._nondiff_argnums:
            raise TypeError("defjvps cannot be used with nondiff_argnums")
        self._jvp = functools.partial(_sum_of_parts, self, jvps)

    def _trace_rule(self, call: _Call, body: Subgraph) -> list[Subgraph]:
        def rule(jvp: Function, primals: Any, tangents: Any) -> Any:
            result, tangent = call.pair(jvp(*call.fixed, primals, tangents), body, "tangent")
            return result, _filled(tangent, result, "tangent")

        return [trace_or_call_back(self._jvp, rule, (call.arguments, _unknown(call.arguments)))]


def _sum_of_parts(
    function: Function, jvps: Sequence[Function | None], primals: Any, tangents: Any
) -> Any:
    result = function(*primals)
    parts = [jvp(t, result, *primals) for jvp, t in zip(jvps, tangents, strict=True) if jvp]
    leaves, structure = trees.flatten(result)
    columns = zip(*(trees.flatten(part)[0] for part in parts), strict=True)
    zeros = [wrap(ops.zeros(abstract(x).type)) for x in leaves]
    return result, structure.build(map(sum, columns, zeros) if parts else zeros)
