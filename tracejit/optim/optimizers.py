"""Optimisers as pure functions: `init` gives a state, and `update` new params and a new state.

Inside a compiled function the update fuses with the gradient. Outside one it is compiled by itself.
A state is a dict of arrays and trees like the params, so `save` can store it.
"""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tracejit.api.compiled import Compiled
from tracejit.api.deferred import Deferred, find_deferred, replace_deferred
from tracejit.api.leaves import leaves_like
from tracejit.ops.devices import is_device_type
from tracejit.optim.settings import Settings
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, call, result_type, to_value, wrap
from tracejit.tracing.core.state import active_trace

State = dict[str, Any]


class _Optimizer(Settings):
    """Its `learning_rate` is a number, or a function of the step, which counts from 0."""

    __slots__ = ("_compiled",)
    _compiled: Compiled
    learning_rate: Any

    def init(self, params: Any) -> State:
        """The state before the first step."""
        params = replace_deferred(params, _data)
        leaves, structure = _flatten(params)
        state = {name: structure.build(map(_zeros_like, leaves)) for name in self._moments()}
        return {"step": np.int64(0), **state}

    def update(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """The new params and state. The arguments stay as they are, Variables included."""
        if active_trace():
            return _update(self, params, grads, state)
        if not hasattr(self, "_compiled"):
            self._compiled = Compiled(_update)
        if find_deferred((params, grads)) is None:
            return self._compiled(self, params, grads, state)
        return self._update_variables(params, replace_deferred(grads, _data), state)

    def _update_variables(self, params: Any, grads: Any, state: State) -> tuple[Any, State]:
        """A Variable that is in two places stays one, so that weights stay tied."""
        variables: dict[int, Deferred] = {}
        plain = replace_deferred(params, lambda x: variables.setdefault(id(x.data), x).data)
        updated, state = self._compiled(self, plain, grads, state)
        leaves, structure = trees.flatten(plain)
        pairs = list(zip(map(id, leaves), trees.flatten(updated)[0], strict=True))
        renewed = {key: variables[key].__with_data__(new) for key, new in pairs if key in variables}
        return structure.build(renewed.get(key, new) for key, new in pairs), state

    def _moments(self) -> Sequence[str]:
        """The names of the trees in the state."""
        raise NotImplementedError

    def _advance(
        self, rate: Any, step: Any, param: Any, gradient: Any, *moments: Any
    ) -> tuple[Any, ...]:
        """For one leaf: what to subtract from it, then its new moments."""
        raise NotImplementedError


@dataclass(eq=False, slots=True)
class sgd(_Optimizer):
    """Gradient descent. With momentum, `velocity = momentum * velocity + gradient` is the slope."""

    learning_rate: Any
    momentum: Any = 0.0

    def _moments(self) -> Sequence[str]:
        return ["velocity"] if self.momentum else []

    def _advance(
        self, rate: Any, step: Any, param: Any, gradient: Any, *moments: Any
    ) -> tuple[Any, ...]:
        if not moments:
            return (rate * gradient,)
        velocity = self.momentum * moments[0] + gradient
        return rate * velocity, velocity


@dataclass(eq=False, slots=True)
class adam(_Optimizer):
    """Adam (Kingma and Ba, 2015), with `eps` added after the bias correction."""

    learning_rate: Any
    b1: Any = 0.9
    b2: Any = 0.999
    eps: Any = 1e-8
    _fractions = ("b1", "b2")

    def _moments(self) -> Sequence[str]:
        return "mean", "mean_square"

    def _advance(
        self, rate: Any, step: Any, param: Any, gradient: Any, *moments: Any
    ) -> tuple[Any, ...]:
        mean = self.b1 * moments[0] + (1 - self.b1) * gradient
        square = np.real(gradient * np.conjugate(gradient))
        mean_square = self.b2 * np.real(moments[1]) + (1 - self.b2) * square
        rate = (rate / (1 - self.b1**step)).astype(square.dtype)
        correction = (1 / np.sqrt(1 - self.b2**step)).astype(square.dtype)
        return rate * mean / (np.sqrt(mean_square) * correction + self.eps), mean, mean_square


@dataclass(eq=False, slots=True)
class adamw(adam):
    """Adam, and a decay of each param by `learning_rate * weight_decay` of itself."""

    weight_decay: Any = 0.01

    def _advance(
        self, rate: Any, step: Any, param: Any, gradient: Any, *moments: Any
    ) -> tuple[Any, ...]:
        change, *rest = adam._advance(self, rate, step, param, gradient, *moments)
        return change + rate * self.weight_decay * param, *rest


def _rate_at(step: Any, learning_rate: Any) -> Any:
    """A schedule takes and gives Python numbers, so that float32 params stay in float32."""
    if not callable(learning_rate):
        return learning_rate
    rate = learning_rate(wrap(to_value(step, np.dtype(np.int64)), Flavour.PYTHON))
    is_number = isinstance(rate, numbers.Real | np.ndarray)
    if not is_number or np.ndim(rate) or np.iscomplexobj(rate):
        raise TypeError("a schedule must give one real number, the learning rate for its step")
    return wrap(to_value(rate, np.dtype(np.float64)), Flavour.PYTHON)


def _update(optimizer: _Optimizer, params: Any, grads: Any, state: State) -> tuple[Any, State]:
    leaves, structure = _flatten(params)
    names = list(optimizer._moments())
    if not isinstance(state, dict) or set(state) != {"step", *names}:
        raise ValueError(
            f"the state must be a dict of {', '.join(['step', *names])}, "
            "as this optimiser's `init` gives"
        )
    remedy = "Give it the structure of the params."
    columns = [leaves_like(grads, structure, "grads", remedy)]
    columns += [leaves_like(state[name], structure, f"a state's {name}", remedy) for name in names]
    rate = _rate_at(state["step"], optimizer.learning_rate)
    step, rows = call(np.add, state["step"], 1), []
    for name, param, *parts in zip(structure.names("params"), leaves, *columns, strict=True):
        for what, part in zip(["gradient", *names], parts, strict=True):
            _require_fit(name, param, what, part)
        dtype = result_type(param, 1.0)
        gradient, *moments = (_typed(part, dtype) for part in parts)
        change, *moments = optimizer._advance(rate, step, param, gradient, *moments)
        results = zip([param - change, *moments], [param, *parts[1:]], strict=True)
        rows.append([_typed(new, dtype, isinstance(old, np.ndarray)) for new, old in results])
    params, *moments = (structure.build(row[k] for row in rows) for k in range(1 + len(names)))
    return params, {"step": step, **dict(zip(names, moments, strict=True))}


def _require_fit(name: str, param: Any, what: str, part: Any) -> None:
    if np.shape(part) != np.shape(param):
        raise ValueError(f"`{name}` has shape {np.shape(param)}, and its {what} {np.shape(part)}")
    if result_type(part).kind == "c" and result_type(param).kind != "c":
        raise TypeError(f"`{name}` is real, and its {what} is complex")


def _flatten(params: Any) -> tuple[list[Any], trees.Structure]:
    leaves, structure = trees.flatten(params)
    for name, leaf in zip(structure.names("params"), leaves, strict=True):
        if hasattr(leaf.__class__, "dtype") and leaf.dtype.kind not in "fc":
            raise TypeError(f"`{name}` has dtype {leaf.dtype.name}, and only floats can be trained")
    return leaves, structure


def _typed(x: Any, dtype: np.dtype[Any], is_array: bool = False) -> Any:
    """So that what a step returns has the signature of what it was given."""
    return wrap(to_value(x, dtype), Flavour.ARRAY if is_array else None)


def _zeros_like(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray) or is_device_type(type(leaf)):
        return np.zeros_like(leaf, order="C")
    return result_type(leaf, 1.0).type(0)


def _data(variable: Deferred) -> Any:
    return variable.data
