"""Decides how one operation on stand-ins is done.

1. By a rule that is marked `first`: one that only picks columns, or that fuses with what follows.
2. By the library itself, in the script, if all the operands are data.
3. By any other rule.
4. By the library itself, under guards on the operands' contents, if that loses no derivative.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from types import GeneratorType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracejit.ops.primitive import DTYPE_CODES
from tracejit.tracing.array import ArrayTracer, Tracer, as_array
from tracejit.tracing.array.compounds import Compound, Labelled
from tracejit.tracing.array.unions import settled
from tracejit.tracing.capture.constants import is_constant
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Role
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.labelled import kinds
from tracejit.tracing.labelled.columns import Cells, Ledger, Unfit
from tracejit.tracing.labelled.data import Datum, leaves, mapped
from tracejit.tracing.labelled.kinds import Kind
from tracejit.tracing.labelled.stand_in import StandIn, is_stand_in
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.proxies import PROXIES, BoundMethod
from tracejit.tracing.libraries.real_calls import plain

Function = TypeVar("Function", bound=Callable[..., Any])

_ITERABLES: tuple[type, ...] = (
    GeneratorType,
    zip,
    map,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_CONVERSIONS = frozenset(
    {"to_array", "to_dataarray", "to_dataframe", "to_dataset", "to_datetime", "to_dict"}
    | {"to_flat_index", "to_frame", "to_index", "to_list", "to_masked_array", "to_numeric"}
    | {"to_numpy", "to_offset", "to_pandas", "to_period", "to_pydatetime", "to_records"}
    | {"to_series", "to_timedelta", "to_timestamp", "to_xarray"}
)
_EFFECTS = frozenset(
    {"boxplot", "hist", "info", "now", "option_context", "plot", "set_option", "set_options"}
    | {"get_option", "reset_option", "today", "tofile", "dump", "utcnow", "eval", "query"}
)


class Rule(NamedTuple):
    function: Callable[..., Any]
    is_first: bool


RULES: dict[tuple[Any, str], list[Rule]] = {}


def rule(
    owners: Any, names: str, first: bool = False, named: bool = False
) -> Callable[[Function], Function]:
    """Register a rule for these methods of these kinds, or these functions of a package.

    It raises `Unfit` to leave a call to the next. If `named`, it takes the name before the rest.
    """

    def register(function: Function) -> Function:
        for owner in owners if type(owners) is tuple else [owners]:
            for name in names.split():
                bound = functools.partial(function, name) if named else function
                RULES.setdefault((owner, name), []).append(Rule(bound, first))
        return function

    return register


class Method(NamedTuple):
    """A method or an attribute of whichever real object comes first."""

    name: str
    is_called: bool = True

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        member = getattr(owner, self.name)
        return member(*args, **kwargs) if self.is_called else member


class Through(Method):
    """One of what an `Opening`, which comes second, gives."""

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(args[0].open(owner), *args[1:], **kwargs)


def perform(title: str, function: Any, rules: Sequence[Rule], args: Any, kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, which messages call `title`."""
    current_trace().locate()
    args, kwargs = unwrapped((tuple(args), kwargs))
    data, reason = lifted((args, kwargs)), ""
    datum = data and Datum.of(_listed(function), *data[0], **data[1])
    for candidate, is_first in rules:
        if datum is None or is_first:
            try:
                _require_signature(candidate, args, kwargs)
                result = candidate(*args, **kwargs)
            except Unfit as unfit:
                reason = f" {unfit}" if str(unfit) else reason
            except (TypeError, ValueError, LookupError):
                if datum is None:  # else the library has the last word
                    raise
            else:
                return _equating(result, datum) if datum else result
    if datum is None:
        args, kwargs = as_data((args, kwargs), title + reason, takes_code=True)
        datum = _with_code(function, args, kwargs, title)
    return mirrored(datum)


def require_pure(name: str, kwargs: dict[str, Any]) -> None:
    is_output = name.startswith("to_") and name not in _CONVERSIONS
    is_draw = name == "sample" and type(kwargs.get("random_state")) is not int
    if is_output or is_draw or name in _EFFECTS or name.startswith(("read_", "open_", "load_")):
        refuse(
            f"calls `{name}` of pandas or xarray, which may have an effect or a new result on each"
            " call",
            "Call it outside the compiled function, and pass its result as an argument.",
        )


def unwrapped(item: Any) -> Any:
    """With real containers in place of their stand-ins, and of iterators."""

    def unwrap(x: Any) -> Any:
        is_rows = issubclass(type(x), Labelled) and hasattr(type(x), "__next__")
        if isinstance(x, dict) and issubclass(type(x), Compound):
            return mapped(unwrap, dict(x))
        inner = list(x) if is_rows or type(x) in _ITERABLES else plain(x)
        return settled(x) if inner is x else mapped(unwrap, inner)

    return mapped(unwrap, item)


def _require_signature(function: Any, args: Any, kwargs: Any) -> None:
    try:
        _signature(function).bind(*args, **kwargs)
    except TypeError:
        raise Unfit("with these arguments") from None


_signature = functools.cache(inspect.signature)


def _listed(function: Any) -> Any:
    """An iterator could be used only once."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    return call


def _equating(result: Any, datum: Datum) -> Any:
    if is_stand_in(result) and result._datum() is None:
        vars(result)["_whole"], parts = datum, result._parts
        for position, column in enumerate(() if parts.matrix else parts.columns):
            column.equals(datum.view(kinds.array_of, position))
    elif isinstance(result, Tracer):
        Ledger.current().origins.setdefault(result.value, datum)
    return result


def lifted(item: Any) -> Any:
    """`item` with data in place of all that may vary, or None if some of it is not data."""
    try:
        return mapped(lift, item)
    except Unfit:
        return None


def lift(item: Any) -> Any:
    capture = Capture.current()
    if type(item) is StandIn:
        if (datum := item._datum()) is None:
            raise Unfit
        return datum
    if isinstance(item, Tracer):
        return _lift_tracer(capture, item)
    if type(item) in PROXIES and type(item) is not BoundMethod:
        original = item._original
        if original is np.ma.masked:
            return original
        if policy.is_random(original):
            raise Unfit
        if item._place and not callable(original):
            return Datum(original, item._place)
        if isinstance(original, np.ndarray):
            return np.array(item) if type(original) is np.ndarray else original.copy()
        if policy.is_pure_export(original) or policy.package_of(original) in kinds.PACKAGES:
            return original
    elif is_constant(item) or type(item) is Datum or policy.is_pure_export(item):
        return item
    elif type(item) is np.ndarray or (type(item) is set and all(map(is_constant, item))):
        return item.copy()
    raise Unfit


def _lift_tracer(capture: Capture, tracer: Tracer) -> Any:
    trace, value = capture.trace, tracer.value
    if (datum := Ledger.current().origins.get(value)) is not None:
        return datum
    if trace.dependence(value) is Dependence.CONSTANT:
        return tracer.concrete()
    origin = capture.origins.get(id(tracer))
    if isinstance(tracer, ArrayTracer):
        declared = Inputs.of(trace).by_cell.get(tracer.cell)
        origin = origin if declared and declared.value is value else None
    if origin is None or tracer._has_derivative():
        raise Unfit
    place = capture.script.fixed(None)._replace(code=origin.code)
    return Datum(origin.original, place)


def as_data(item: Any, title: str, takes_code: bool = False) -> Any:
    """`lifted`, by guarding the contents of traced values. The user's functions may stay in it."""

    def contents(tracer: Any) -> Any:
        if tracer._has_derivative():
            refuse(
                f"passes a traced value to {title}, which tracejit cannot trace",
                "Compute that from the arrays, which `to_numpy` gives, with NumPy's functions.",
            )
        return tracer.concrete()

    def force(x: Any) -> Any:
        with contextlib.suppress(Unfit):
            return lift(x)
        if type(x) is StandIn:
            return x._built([array(x._kind, column) for column in x._parts.stored])
        if isinstance(x, Tracer):
            return contents(x)
        if callable(x) and not takes_code:
            raise Unfit("with a function")
        if not callable(x):
            refuse(
                f"passes a {x.__class__.__name__} to {title}, and tracejit cannot follow its state",
                "Make that call outside the compiled function.",
            )
        return x

    def array(kind: Kind, column: Any) -> Any:
        if column.data:
            return column.data
        if type(column) is Cells:
            return Datum.of(np.fromiter, list(map(force, column.items)), object)
        values, missing = contents(column.values()), column.missing
        return values if missing is None else kinds.with_mask(kind, values, missing.concrete())

    return mapped(force, item)


def is_code(item: Any) -> bool:
    """Whether it is a function that only the trace can call."""
    return type(item) is not Datum and callable(item) and lifted([item]) is None


def _with_code(function: Any, args: Any, kwargs: Any, title: str) -> Datum:
    """The script cannot call the user's functions, so a call that takes one is made only now."""
    if not any(map(is_code, leaves((args, kwargs)))):
        return Datum.of(_listed(function), *args, **kwargs)

    def real(x: Any) -> Any:
        if type(x) is Datum:
            return x.pinned()
        if not is_code(x):
            return x
        return lambda *given, **named: mapped(
            real, as_data(unwrapped(x(*[mirrored(Datum(y)) for y in given], **named)), title)
        )

    args, kwargs = mapped(real, (args, kwargs))
    return Datum(_listed(function)(*args, **kwargs))


def mirrored(datum: Datum) -> Any:
    """What traced code gets for a datum."""
    real, capture = datum.real, Capture.current()
    cls = type(real)
    if real is NotImplemented or real is np.ma.masked:
        datum.view(type).pinned()
        return real if real is NotImplemented else capture.library(real)
    if cls is np.ndarray and real.dtype.char in DTYPE_CODES:
        tracer = as_array(real) if datum.is_fixed else datum.tracer()
        Ledger.current().origins[tracer.value] = datum
        tracer.writable = real.flags.writeable
        return tracer if real.flags.owndata else Ledger.current().forbid_writes(tracer)
    if isinstance(real, float | np.floating) and not datum.is_fixed:
        tracer = Inputs.current().small(real, datum.place(Role.CHANGING))
        capture.script.require_type(datum.place(), real)
        Ledger.current().origins[tracer.value] = datum
        return tracer
    if is_constant(real):
        return datum.pinned()
    if cls is list and all(type(x) is not float and is_constant(x) for x in real):
        return list(datum.pinned())
    if isinstance(real, tuple | list):
        items = [mirrored(datum.view(operator.getitem, k)) for k in range(datum.view(len).pinned())]
        return tuple.__new__(cls, items) if isinstance(real, tuple) else items
    if cls is dict:
        keys = datum.view(list).pinned()
        return {key: mirrored(datum.view(operator.getitem, key)) for key in keys}
    if isinstance(real, type):
        return capture.library(datum.pinned())
    return StandIn(kinds.kind_of(real), datum)


def example(item: Any, kind: Kind = Kind.OTHER) -> Any:
    """A real array or number of the type of a tracer or of a column. Floats are not whole."""
    dtype, has_mask = (item.dtype, False) if isinstance(item, Tracer) else item.type
    if dtype is None:
        return item.data or np.zeros(item.shape, object)
    numbers = np.broadcast_to(dtype.type(0.5 if dtype.kind in "fc" else 1), item.shape)
    if isinstance(item, Tracer):
        return item._from_concrete(numbers)
    return (
        kinds.with_mask(kind, numbers.copy(), np.zeros(item.shape, bool)) if has_mask else numbers
    )


def blank(item: Any) -> Any:
    """As data, with examples for all numbers. What a library makes of that has the right labels."""

    def replace(x: Any) -> Any:
        if type(x) is StandIn and x._kind is not Kind.OTHER:
            return x._built([example(column, x._kind) for column in x._parts.stored])
        return example(x) if isinstance(x, Tracer) else lift(x)

    return mapped(replace, item)


def labels_from(function: Any, *args: Any, **kwargs: Any) -> StandIn:
    """What `function` makes of data, of which only the labels are to be used."""
    datum = Datum.of(function, *args, **kwargs)
    model = StandIn(kinds.kind_of(datum.real), datum)
    for column in model._parts.columns:
        column.retire()
    return model
