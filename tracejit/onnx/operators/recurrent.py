"""RNN, GRU and LSTM. Each direction is one product for all the inputs, and then a `scan`."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from tracejit.api.control import scan
from tracejit.onnx.operators import activations
from tracejit.onnx.operators.registry import choose, operator, require
from tracejit.tracing.array import call

Activation = Callable[[Any], Any]
# From a direction's number, its activations, a step's weighted input and the states, to the next.
Cell = Callable[..., list[Any]]

_SETTINGS = ["activation_alpha", "activation_beta", "activations", "clip", "direction"]
_SETTINGS += ["hidden_size", "layout"]
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "elu": activations.elu,
    "hardsigmoid": activations.hard_sigmoid,
    "leakyrelu": activations.leaky_relu,
    "relu": activations.relu,
    "scaledtanh": lambda x, alpha, beta: alpha * np.tanh(beta * x),
    "sigmoid": lambda x: special.expit(x),
    "softplus": activations.softplus,
    "softsign": activations.softsign,
    "tanh": lambda x: np.tanh(x),
    "thresholdedrelu": activations.thresholded_relu,
}


@operator("RNN", more=_SETTINGS)
def simple_recurrence(
    x: Any, w: Any, r: Any, bias: Any = None, lengths: Any = None, h: Any = None, **settings: Any
) -> Any:
    def cell(side: int, gates: Sequence[Activation], row: Any, h: Any) -> list[Any]:
        return [gates[0](row + h @ r[side].T)]

    return _run(cell, ["Tanh"], x, w, r, sum(_halves(bias, r)), lengths, [h], **settings)


@operator("GRU", more=_SETTINGS)
def gated_recurrent_unit(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    *,
    linear_before_reset: int = 0,
    **settings: Any,
) -> Any:
    input_bias, state_bias = _halves(bias, r)

    def cell(side: int, gates: Sequence[Activation], row: Any, h: Any) -> list[Any]:
        def weighted(state: Any, part: slice) -> Any:
            return state @ r[side, part].T + state_bias[side, part]

        both, last = slice(2 * h.shape[1]), slice(2 * h.shape[1], None)
        update, reset = np.split(gates[0](row[:, both] + weighted(h, both)), 2, 1)
        recalled = reset * weighted(h, last) if linear_before_reset else weighted(reset * h, last)
        return [(1 - update) * gates[1](row[:, last] + recalled) + update * h]

    return _run(cell, ["Sigmoid", "Tanh"], x, w, r, input_bias, lengths, [h], **settings)


@operator("LSTM", more=_SETTINGS)
def long_short_term_memory(
    x: Any,
    w: Any,
    r: Any,
    bias: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    peepholes: Any = None,
    *,
    input_forget: int = 0,
    **settings: Any,
) -> Any:
    def cell(side: int, gates: Sequence[Activation], row: Any, h: Any, c: Any) -> list[Any]:
        parts = np.split(row + h @ r[side].T, 4, 1)  # input, output, forget, candidate

        def gate(k: int, c: Any) -> Any:
            if peepholes is None:
                return gates[0](parts[k])
            return gates[0](parts[k] + np.split(peepholes[side], 3)[k] * c)

        written = gate(0, c)
        c = (1 - written if input_forget else gate(2, c)) * c + written * gates[1](parts[3])
        return [gate(1, c) * gates[2](c), c]

    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _run(cell, defaults, x, w, r, sum(_halves(bias, r)), lengths, [h, c], **settings)


def _halves(bias: Any, r: Any) -> list[Any]:
    """The bias of the input's product, and that of the state's."""
    return [call(np.zeros, r.shape[:2], r.dtype)] * 2 if bias is None else np.split(bias, 2, 1)


def _run(
    cell: Cell,
    defaults: list[str],
    x: Any,
    w: Any,
    r: Any,
    bias: Any,
    lengths: Any,
    starts: list[Any],
    *,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    **settings: Any,
) -> tuple[Any, ...]:
    """The first state at every step, and then each state after the last step."""
    sides = choose(_IS_REVERSED, direction, "direction")
    if (x.ndim, w.ndim, r.ndim) != (3, 3, 3) or not w.shape[:2] == r.shape[:2] == bias.shape:
        raise ValueError("the weights and the bias do not fit each other")
    if len(w) != len(sides) or hidden_size not in (None, r.shape[2]):
        raise ValueError("the weights do not fit direction and hidden_size")
    if layout:
        x, *starts = (None if y is None else y.swapaxes(0, 1) for y in (x, *starts))
    shape = (len(sides), x.shape[1], r.shape[2])
    starts = [call(np.zeros, shape, x.dtype) if y is None else y for y in starts]
    is_live = None
    if lengths is not None:
        require((lengths >= 0) & (lengths <= len(x)), "sequence_lens must lie within the input")
        is_live = call(np.arange, len(x))[:, None, None] < lengths[:, None]
    gates, results = _gates(defaults, len(sides), **settings), []
    for side, is_reversed in enumerate(sides):
        step = functools.partial(_step, functools.partial(cell, side, gates[side]))
        rows = x @ w[side].T + bias[side], is_live
        last, stacked = scan(step, [y[side] for y in starts], rows, reverse=is_reversed)
        if lengths is not None:  # as in ONNX Runtime, an empty sequence leaves no state
            last = [np.where(lengths[:, None] > 0, y, 0) for y in last]
        results.append([stacked, *last])
    stacked, *last = (np.stack(parts, -3) for parts in zip(*results, strict=True))
    return tuple(np.moveaxis(y, -2, 0) if layout else y for y in (stacked, *last))


def _step(cell: Cell, states: list[Any], rows: tuple[Any, Any]) -> tuple[list[Any], Any]:
    """Past the end of a sequence, its states stand still and its output is zero."""
    row, is_live = rows
    following = cell(row, *states)
    if is_live is None:
        return following, following[0]
    kept = [np.where(is_live, new, old) for new, old in zip(following, states, strict=True)]
    return kept, np.where(is_live, following[0], 0)


def _gates(
    defaults: list[str],
    sides: int,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
) -> list[list[Activation]]:
    """Each direction's activations. Those that have an alpha or a beta take them in turn."""
    names, count = activations or defaults * sides, len(defaults)
    if len(names) < count * sides:
        raise ValueError(f"it needs {count * sides} activations")
    unused = {"alpha": list(activation_alpha), "beta": list(activation_beta)}
    functions: list[Activation] = []
    for k, name in enumerate(names):
        function = choose(_ACTIVATIONS, name.lower(), "an activation")
        wanted = inspect.signature(function).parameters
        given = {key: rest.pop(0) for key, rest in unused.items() if key in wanted and rest}
        function = functools.partial(function, **given)
        is_clipped = clip is not None and k % count < 2  # an LSTM's cell state is not
        functions.append(functools.partial(_clipped, function, clip) if is_clipped else function)
    return [functions[side * count :][:count] for side in range(sides)]


def _clipped(function: Activation, limit: Any, x: Any) -> Any:
    return function(np.clip(x, -limit, limit))
