"""Draws that must wait for the step, since how many numbers they use depends on a traced value.

The script reads the generator's state, and that is a value of the graph. Each draw is a callback
from one state to the next, and the script stores the last. So from the first such draw on, every
draw of that generator is made in this way, and the numbers are those of the plain function.
"""

from __future__ import annotations

import copy
import functools
import importlib
import inspect
import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.calls import Callback
from tracejit.tracing.array import Flavour, as_array, find_rule, flavour_of, static, to_value, wrap
from tracejit.tracing.array.registry import RULES
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Trace, TracePart, outside_trace
from tracejit.tracing.effects.draw_log import restore, state_of
from tracejit.tracing.effects.results import Results
from tracejit.tracing.libraries.calls import LibraryCalls

# The methods whose parameters may be traced. The rule for `("draw", method)` gives the derivatives.
SIGNATURES: dict[str, Callable[..., Any]] = {
    "beta": lambda a, b, size=None: None,
    "chisquare": lambda df, size=None: None,
    "dirichlet": lambda alpha, size=None: None,
    "f": lambda dfnum, dfden, size=None: None,
    "gamma": lambda shape, scale=1.0, size=None: None,
    "gumbel": lambda loc=0.0, scale=1.0, size=None: None,
    "logistic": lambda loc=0.0, scale=1.0, size=None: None,
    "noncentral_chisquare": lambda df, nonc, size=None: None,
    "noncentral_f": lambda dfnum, dfden, nonc, size=None: None,
    "pareto": lambda a, size=None: None,
    "power": lambda a, size=None: None,
    "rayleigh": lambda scale=1.0, size=None: None,
    "standard_gamma": lambda shape, size=None: None,
    "standard_t": lambda df, size=None: None,
    "triangular": lambda left, mode, right, size=None: None,
    "vonmises": lambda mu, kappa, size=None: None,
    "wald": lambda mean, scale, size=None: None,
    "weibull": lambda a, size=None: None,
}
_BYTES = 4096  # enough for the state of each of NumPy's generators
_REMEDY = "Give that distribution a generator of its own."


def _holder(generator: Any) -> Any:
    return getattr(generator, "bit_generator", generator)


def _packed(generator: Any) -> Any:
    text = pickle.dumps(state_of(_holder(generator)))
    return np.frombuffer(text.ljust(_BYTES, b"\0"), np.uint8).copy()


def _store(generator: Any, state: Any) -> None:
    restore(_holder(generator), pickle.loads(state.tobytes()))


def _is_at(generator: Any, state: Any) -> bool:
    return bool(np.array_equal(_packed(generator), state))


def parameters_of(method: str, args: Any, kwargs: Any) -> tuple[list[Any], Any] | None:
    """The parameters and the size, if the method takes traced ones and some are."""
    if method not in SIGNATURES:
        return None
    try:
        given = inspect.signature(SIGNATURES[method]).bind(*args, **kwargs)
    except TypeError:
        return None
    given.apply_defaults()
    *parameters, size = given.args
    return (parameters, size) if LibraryCalls.current().varies(parameters) else None


class LateDraws(TracePart):
    """`_states` has the present state of each generator, by the id of what holds that."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._states: dict[int, Value] = {}

    @classmethod
    def has(cls, trace: Trace, generator: Any) -> bool:
        return cls in trace.parts and id(_holder(generator)) in cls.of(trace)._states

    @classmethod
    def require_early(cls, trace: Trace, generator: Any) -> None:
        if cls.has(trace, generator):
            refuse("uses a generator in this way after a draw with traced parameters", _REMEDY)

    def begin(self, generator: Any, code: str, logged: Callable[[str, Any], Any]) -> None:
        """Reading the state counts as a draw, so that an earlier attempt's are given back first."""
        capture = Capture.of(self.trace)
        script = capture.script
        callee, read = logged(script.constant(_packed), _packed)
        state = outside_trace(read, generator)
        name = script.read(f"{callee}({code})", state)
        Results.of(self.trace).conditions.append(script.call(_is_at, code, name))
        place = Place(name, "the state of a generator", Role.ARGUMENT)
        self._states[id(_holder(generator))] = Inputs.of(self.trace).small(state, place).value

    def draw(
        self, generator: Any, code: str, method: str, function: Any, args: Any, kwargs: Any
    ) -> Any:
        """`function(generator, ...)` makes the draw."""
        sample, parameters = copy.deepcopy(generator), []
        if found := parameters_of(method, args, kwargs):
            parameters, size = [as_array(x, float) for x in found[0]], static(found[1])
            args, kwargs = (), {"size": size}
            shape = _shape(method, parameters, size)
            result = ArrayType(shape, np.dtype(float))
            flavour = Flavour.ARRAY if shape or size is not None else Flavour.PYTHON
        else:
            if LibraryCalls.current().varies([*args, *kwargs.values()]):
                refuse(f"draws from {method} with parameters that are traced values", _REMEDY)
            args, kwargs = static(args), {name: static(x) for name, x in kwargs.items()}
            example = function(sample, *args, **kwargs)
            if type(example) is list or (array := np.asarray(example)).dtype.kind not in "biuf":
                self.require_early(self.trace, generator)
            result, flavour = ArrayType(array.shape, array.dtype), flavour_of(example)

        def run(state: Any, *arrays: Any) -> list[Any]:
            private = copy.deepcopy(sample)
            _store(private, state)
            return [np.asarray(function(private, *arrays, *args, **kwargs)), _packed(private)]

        key, script = id(_holder(generator)), Capture.of(self.trace).script
        operands = [self._states[key], *(ops.apply("stop_gradient", x.value) for x in parameters)]
        drawn, state = emit(Callback(run, (result, operands[0].type), method), *operands)
        self._states[key] = state
        store = script.call(functools.partial, script.constant(_store), code)
        Results.of(self.trace).defer(store, [wrap(state)], {})
        if parameters:
            importlib.import_module("scipy.stats")
            find_rule(("draw", method))
            drawn = to_value(RULES["draw", method](as_array(wrap(drawn)), *parameters))
        return wrap(drawn, flavour)


def _shape(method: str, parameters: list[Any], size: Any) -> tuple[int, ...]:
    own = np.broadcast_shapes(*[x.shape for x in parameters])
    if method == "dirichlet":
        return (*np.broadcast_shapes(() if size is None else size), *own)
    return own if size is None else np.broadcast_to(np.broadcast_to(0, own), size).shape
