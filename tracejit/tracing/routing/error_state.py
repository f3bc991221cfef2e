"""`np.errstate`, and warnings that are errors, whether the function or its caller set them.

While a floating-point error would do more than show a warning, each call to a library is followed
by a `Trap`. Otherwise nothing is emitted. The script guards which of these the caller asks for.
"""

from __future__ import annotations

import copy
import inspect
import math
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType
from typing import Any

import numpy as np

from tracejit.ir import Builder, Node, Value, current_builder, emit
from tracejit.ops.elementwise import Map
from tracejit.ops.sites import current_site
from tracejit.ops.traps import Settings, Trap, Watch, active_filters
from tracejit.tracing.array import to_value
from tracejit.tracing.array.masks import MaskedTracer
from tracejit.tracing.array.protocol import POWER_OPERATOR
from tracejit.tracing.array.registry import CallWatcher, Rule
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Script
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.user_code import PrivateGlobals
from tracejit.tracing.effects.messages import Messages, users_caller
from tracejit.tracing.effects.results import Results
from tracejit.tracing.routing.lanes import covers, kept_lanes
from tracejit.tracing.routing.library_warnings import sign_of_warning
from tracejit.tracing.routing.real_forms import NotRepeatable, RealCall, form_of
from tracejit.transforms.traps import watch_of

Modes = tuple[tuple[str, str], ...]

# Gives an object that stays the same while NumPy's settings do, in a tenth of `geterr`'s time.
_numpy_state: Callable[[], Any] = getattr(
    getattr(np._core.umath, "_extobj_contextvar", None),  # type: ignore[attr-defined]
    "get",
    np.geterr,
)
_last_asked: list[Any] = [None, None, False]
_STAND_INS = ("scipy.", "tracejit.rules.", "tracejit.tracing.effects.")
_SCALAR_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.absolute: operator.abs,
    np.add: operator.add,
    np.divide: operator.truediv,
    np.floor_divide: operator.floordiv,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.remainder: operator.mod,
    np.subtract: operator.sub,
}


class ErrorState(CallWatcher):
    """
    callers      The caller's modes. Unless it `follows_caller`, the trace ignores them.
    is_observed  Whether a trap has a handler, or a list of warnings, to report to.
    """

    def __init__(self, capture: Capture, follows_caller: bool) -> None:
        super().__init__(capture.trace)
        self.callers, self.is_observed = _modes(), False
        self._follows_caller, self._suspended = follows_caller, 0
        self._callers_state = _numpy_state()
        self._key: Any = None
        self._settings = Settings()
        self._silenced: list[tuple[Any, Settings]] = []
        self._script, self._callers_modes = capture.script, np.geterr()
        self._before_bodies: dict[Builder, tuple[Any, Any]] = {}
        if follows_caller:
            _require_modes(capture.script, self.callers)

    def set_modes(self, *args: Any, **kwargs: Any) -> Any:
        """`np.seterr`. The trace has a context of its own, so the caller's modes do not change."""
        script, before = self._script, np.seterr(*args, **kwargs)
        script.require(f"{script.call(np.geterr)} == {script.constant(self._callers_modes)}")
        if self.trace.speculative:
            first, _ = self._before_bodies.get(current_builder(), (dict(before), None))
            self._before_bodies[current_builder()] = first, np.geterr()
        return before

    def finish(self) -> None:
        """Have the script leave the modes as the function does."""
        if any(before != after for before, after in self._before_bodies.values()):
            refuse(
                "calls np.seterr in code that may run any number of times, and does not undo it",
                "Use a `with np.errstate(...)` block there.",
            )
        if np.geterr() != self._callers_modes:
            Results.of(self.trace).defer(self._script.constant(np.seterr), (), dict(np.geterr()))

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """For the user's own derivative code, which the plain function would not run."""
        self._suspended += 1
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            self._suspended -= 1

    def watch(self, function: Any, rule: Rule, args: Any, kwargs: Any, is_operator: bool) -> Any:
        settings = self._current()
        if not settings.modes:
            return rule(*args, **kwargs)
        values: list[Value] = []
        real = _real_function(function, args, is_operator and not kwargs)
        try:
            form = form_of([*args, *kwargs.values()], values)
        except NotRepeatable:
            real = None
        nodes = current_builder().nodes
        start = len(nodes)
        with np.errstate(all="ignore"):  # the rule's own arithmetic is not the user's
            self._silenced.append((_numpy_state(), settings))
            try:
                result = rule(*args, **kwargs)
            finally:
                self._silenced.pop()
        if real and not self._suspended and not self._is_ignored():
            count, mask = len(values), _mask(function, result, kwargs)
            watched = _watched(function, nodes[start:], mask)
            watches = _watches(watched, real in _SCALAR_OPERATORS.values(), values)
            if settings.warns and (sign := sign_of_warning(real, args, result, nodes[start:])):
                watches.append(Watch(None, 0))
                values.append(sign)
            if watches:
                call = RealCall(real, form, tuple(kwargs), users_caller())
                emit(Trap(call, count, tuple(watches), settings, site=current_site()), *values)
                self.is_observed |= settings.is_observed
        return result

    def _is_ignored(self) -> bool:
        is_callers = not self._has_own_filters() and _numpy_state() == self._callers_state
        return is_callers and not self._follows_caller

    def _has_own_filters(self) -> bool:
        messages = Messages.of(self.trace)
        return bool(messages.blocks) or active_filters() != messages.callers_filters

    def _current(self) -> Settings:
        state, blocks = _numpy_state(), Messages.of(self.trace).blocks
        if self._silenced and self._silenced[-1][0] == state:  # a rule has called the user's code
            return self._silenced[-1][1]
        if (state, active_filters(), blocks) != self._key:
            self._key = state, list(active_filters()), list(blocks)
            recording = next((x for x in reversed(blocks) if x.log is not None), None)
            filters = tuple(active_filters()) if self._has_own_filters() else None
            self._settings = Settings(_modes(bool(recording)), filters, bool(recording))
            if self.trace.hints.eager:
                log = recording.log if recording and not recording.is_in_body else None
                self._settings = replace(self._settings, handler=np.geterrcall(), log=log)
        return self._settings


def under_same_state(decorated: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, decorated with the `np.errstate` that made `decorated`."""
    held = inspect.getclosurevars(decorated).nonlocals.values()
    return copy.copy(next(item for item in held if isinstance(item, np.errstate)))(function)


def caller_wants_errors() -> bool:
    """Whether a floating-point error would now do more than show a warning. It is quick to ask."""
    state, filters, answer = _last_asked
    if _numpy_state() is not state or active_filters() != filters:
        answer = bool(_modes())
        _last_asked[:] = _numpy_state(), list(active_filters()), answer
    return answer


def _modes(records: bool = False) -> Modes:
    """Those of NumPy's modes that do more than show a warning."""
    idle = ("ignore",) if records or _warnings_may_raise() else ("ignore", "warn")
    return tuple((kind, str(mode)) for kind, mode in np.geterr().items() if mode not in idle)


def _warnings_may_raise() -> bool:
    for action, message, category, module, line in active_filters():
        covers_all = issubclass(RuntimeWarning, category)
        if action == "error" and (covers_all or issubclass(category, RuntimeWarning)):
            return True
        if covers_all and not (message or module or line):
            return False
    return False


def _require_modes(script: Script, modes: Modes) -> None:
    """Every warm call passes this guard. It compares the settings with the last that were alike."""
    seen = [_numpy_state(), list(active_filters())]

    def are_alike() -> bool:
        if is_alike := _modes() == modes:
            seen[:] = _numpy_state(), list(active_filters())
        return is_alike

    last, filters = script.constant(seen), f"{script.constant(warnings)}.filters"
    if getattr(sys.flags, "context_aware_warnings", False):
        filters = script.call(active_filters)
    is_same = f"{script.call(_numpy_state)} is {last}[0] and {filters} == {last}[1]"
    script.require(f"({is_same} or {script.call(are_alike)})")


def _real_function(function: Any, args: Sequence[Any], is_operator: bool) -> Any:
    """What to call again, if anything. Python's numbers and `math` have checks of their own."""
    if (function is POWER_OPERATOR or isinstance(function, np.ufunc)) and _is_for_a_library():
        return None
    if function is POWER_OPERATOR:
        return operator.pow
    if isinstance(function, np.ufunc) and getattr(np, function.__name__, None) is not function:
        return None  # SciPy's have an error state of their own
    if isinstance(function, str) or getattr(function, "__name__", "") == "rvs":
        return None
    if is_operator and not any(isinstance(x, np.ndarray) for x in args):
        return _SCALAR_OPERATORS.get(function, function)
    is_math = getattr(function, "__module__", None) == "math" and function is not math.prod
    return None if is_math else function


def _is_for_a_library() -> bool:
    """Whether the arithmetic at hand stands in for a library's, as in a spline or a random draw."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not isinstance(frame.f_globals, PrivateGlobals):
        if str(frame.f_globals.get("__name__")).startswith(_STAND_INS):
            return True
        frame = frame.f_back
    return False


def _mask(function: Any, result: Any, kwargs: dict[str, Any]) -> Value | None:
    """The elements that NumPy computes, where a rule computes more."""
    if type(result) is MaskedTracer:
        return result.spread_mask
    where = kwargs.get("where", True)
    return to_value(where, bool) if isinstance(function, np.ufunc) and where is not True else None


def _watched(function: Any, nodes: Sequence[Node], mask: Value | None) -> dict[Node, Value | None]:
    """The nodes whose errors the library would have too, each with the elements that count."""
    module = str(getattr(function, "__module__", ""))
    if mask or not module.startswith(("scipy.special", "scipy.stats")):
        return dict.fromkeys(nodes, mask)
    if function.__name__ == "logsumexp":  # it is silent about a row that is all -inf
        nodes = [node for node in nodes if node.operation != Map("log")]
    kept = kept_lanes(nodes)
    return {node: kept.get(node.outputs[0]) if node.outputs else None for node in nodes}


def _watches(
    masks: dict[Node, Value | None], scalar_operator: bool, values: list[Value]
) -> list[Watch]:
    """One for each node that may have an error. What they look at is added to `values`."""
    watches = []
    for node, mask in masks.items():
        if watch := watch_of(node, scalar_operator):
            values += [node.outputs[0], *node.inputs[: watch.operands]]
            if mask and isinstance(watch.step, Map) and covers(mask, node.outputs[0]):
                watch = watch._replace(is_masked=True)
                values.append(mask)
            watches.append(watch)
    return watches
