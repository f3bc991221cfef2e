"""A call that cannot be traced, and that the compiled step therefore makes on each call.

It is tried once while tracing, to learn the form of its results and which arrays it writes to.
A later call that differs in either fails as a guard does. No derivative passes through it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from tracejit.ir import ArrayType, Source, Value, emit
from tracejit.ops.calls import Untraced
from tracejit.ops.primitive import DTYPE_CODES, Array
from tracejit.ops.sites import current_site, is_librarys
from tracejit.tracing.array import ArrayTracer, Flavour, Tracer, flavour_of, to_value, wrap
from tracejit.tracing.array.compounds import Compound, Subclassed
from tracejit.tracing.array.layout import layout_of
from tracejit.tracing.array.subclasses import plain_array
from tracejit.tracing.array.unions import settled
from tracejit.tracing.capture.constants import is_constant, same
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.core.refusal import (
    attempt,
    refusal_text,
    refuse,
    user_source,
    warn_of_slowness,
)
from tracejit.tracing.core.state import GuardMiss, current_trace, outside_trace
from tracejit.tracing.libraries import policy
from tracejit.tracing.libraries.holdings import Holdings, is_traced, parts
from tracejit.tracing.libraries.real_calls import ConcreteCall, arguments_behind, plain
from tracejit.tracing.routing.library_draws import DrawWatch

Build = Callable[[Iterator[Array]], Any]

_warned: set[Source | None] = set()


class Deferred(Compound):
    """An object that such a call gives, such as a k-d tree. Each use of it makes it again."""

    def __init__(self, capture: Capture, name: str, kind: type, recipe: tuple[Any, Any]) -> None:
        vars(self).update(_capture=capture, _name=name, _kind=kind, _recipe=recipe)

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        return self._recipe

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._kind

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__array"):
            raise AttributeError(name)
        label = f"{self._name}.{name}"
        if not callable(getattr(self._kind, name, None)):
            return call_back(self._capture, label, getattr, (self, name), {})
        method = getattr(self._kind, name)
        return lambda *args, **kwargs: call_back(
            self._capture, label, method, (self, *args), kwargs
        )

    def __setattr__(self, name: str, item: Any) -> None:
        _refuse(self._name, "gives an object whose attributes cannot be set in traced code")

    def __bool__(self) -> bool:
        return bool(call_back(self._capture, self._name, bool, (self,), {}))


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Deferred, *args: Any, **kwargs: Any) -> Any:
        if not hasattr(self._kind, name):
            raise TypeError(f"a {self._kind.__name__} object has no method {name}")
        return self.__getattr__(name)(*args, **kwargs)

    return method


for _special in ("call", "contains", "eq", "getitem", "len", "matmul", "mul", "repr", "str"):
    setattr(Deferred, f"__{_special}__", _forward(f"__{_special}__"))


@dataclass(eq=False)
class _Call:
    """`form` is that of the traced result. `written` holds the positions of the outputs."""

    name: str
    build: Build
    source: Source | None
    form: Any = None
    written: list[int] = field(default_factory=list)

    def make(self, arrays: Sequence[Array]) -> tuple[Any, list[int]]:
        """The result, and which of `arrays` were written to."""
        before = [x.tobytes() for x in arrays]
        function, args, kwargs = self.build(iter(arrays))
        result = outside_trace(function, *args, **kwargs)
        return result, [k for k, x in enumerate(arrays) if x.tobytes() != before[k]]

    def __call__(self, *arrays: Array) -> Sequence[Array]:
        result, written = self.make(arrays)
        leaves: list[Any] = []
        if not _is_same_form(_form_of(result, leaves), self.form) or {*written} - {*self.written}:
            raise GuardMiss(str(self.source))
        return [*leaves, *(arrays[k] for k in self.written)]


def call_back(
    capture: Capture, name: str, function: Any, args: Any, kwargs: Any, reason: str = ""
) -> Any:
    """`function` is real, and its arguments are traced. `reason` is what stopped its own code."""
    concrete, tracers = ConcreteCall(capture, lambda: name), _Operands()
    call = _Call(name, tracers.builder((_Real(function), args, kwargs), concrete), user_source())
    values = [to_value(x) for x in tracers]
    examples = list(map(trial_contents, values))
    result, call.written = _trial(call, examples, concrete, tracers.fixed)
    leaves: list[Any] = []
    call.form = _form_of(result, leaves)
    if _has_object(call.form):
        if call.written:
            _refuse(name, "both writes into an array and gives an object")
        return _deferred(capture, name, result, function, args, kwargs)
    operands = {_extent(x): tracer for x, tracer in zip(examples, tracers, strict=True)}
    arrays = [x for x in leaves if type(x) is np.ndarray and _extent(x) not in operands]
    viewed: list[Any] = []
    for k, x in enumerate(arrays):
        shared = [y for y in (*examples, *arrays[:k]) if np.may_share_memory(x, y)]
        viewed += [y for y in (x, *shared) if shared]
    types = [ArrayType(np.shape(x), np.asarray(x).dtype) for x in leaves]
    types += [values[k].type for k in call.written]
    site = current_site()
    site = replace(site, frames=tuple(x for x in site.frames if not is_librarys(Source(*x[:2]))))
    text = refusal_text(
        f"passes a traced value to {name}, which tracejit cannot trace, and needs its derivative",
        f"{reason}{arguments_behind(capture.trace, values)}Write it with other NumPy functions, or"
        " give it a rule with tracejit.custom_vjp. If it is meant as a constant, pass it through"
        " tracejit.stop_gradient.",
    )
    outputs = emit(Untraced(call, tuple(types), name, refusal=text, site=site), *values)
    for k, new in zip(call.written, outputs[len(leaves) :], strict=True):
        if sum(getattr(x, "cell", None) is tracers[k].cell for x in tracers) > 1:
            concrete.refuse("writes into one of two operands that overlap")
        tracers[k].write(new)
    line = site.source or call.source
    if line not in _warned:
        _warned.add(line)
        warn_of_slowness(
            f"calls {name}, which cannot be traced and so runs in Python on each call",
            "If it is slow, write it with the functions that tracejit covers.",
            line,
        )
    traced = [
        ArrayTracer(value, layout_of(x)) if type(x) is np.ndarray else wrap(value, flavour_of(x))
        for value, x in zip(outputs, leaves, strict=False)
    ]
    for tracer, x in zip([*tracers, *traced], [*examples, *leaves], strict=True):
        if isinstance(tracer, ArrayTracer) and any(x is y for y in viewed):
            _forbid_writes(tracer, name)
    pairs = zip(traced, leaves, strict=True)
    return _built(call.form, (operands.get(_extent(x), new) for new, x in pairs))


def _extent(x: Any) -> Any:
    """Equal for an array and a view of all of it."""
    return (
        (x.ctypes.data, x.shape, x.strides, x.dtype) if type(x) is np.ndarray and x.size else id(x)
    )


def _forbid_writes(array: ArrayTracer, name: str) -> None:
    def forbid(_: Any) -> None:
        refuse(f"writes into an array whose memory a result of {name} shares", "Copy it first.")

    array.cell.on_write = forbid


def raises_too(capture: Capture, error: type, function: Any, args: Any, kwargs: Any) -> bool:
    """Whether the real call gives this error, and so tracers were not its cause."""
    tracers = _Operands()
    build = tracers.builder((_Real(function), args, kwargs), ConcreteCall(capture, str))
    try:
        _Call("", build, None).make([trial_contents(to_value(x)) for x in tracers])
    except Exception as raised:
        return type(raised).__name__ == error.__name__
    return False


@dataclass
class _Real:
    item: Any


class _Operands(list[Any]):
    """The tracers among a call's arguments. `fixed` holds the other real objects."""

    def __init__(self) -> None:
        self.fixed: list[Any] = []

    def builder(self, item: Any, call: ConcreteCall) -> Build:
        """What makes the real `item` from the contents of the tracers, in order."""
        item = plain_array(item) if issubclass(type(item), Subclassed) else settled(plain(item))
        kind = type(item)
        if isinstance(item, Tracer):
            self.append(item)
            if item.flavour is Flavour.ARRAY:
                return next
            return (
                (lambda x: next(x)[()])
                if item.flavour is Flavour.SCALAR
                else lambda x: next(x).item()
            )
        if issubclass(kind, Compound):
            make, arguments = item.recipe()
            inner = self.builder(tuple(arguments), call)
            return lambda arrays: make(*inner(arrays))
        if kind in (list, tuple):
            each = [self.builder(x, call) for x in item]
            return lambda arrays: kind([build(arrays) for build in each])
        if kind is dict:
            named = {key: self.builder(x, call) for key, x in item.items()}
            return lambda arrays: {key: build(arrays) for key, build in named.items()}
        real = item.item if kind is _Real else call.real(item)
        if kind is not _Real and any(map(is_traced, parts([real]))):
            _refuse(call.name(), "cannot be traced, and is given a function or an object of yours")
        if getattr(item, "_is_made", False):  # the trace may yet change it
            item._release()
            real = copy.deepcopy(real)
        self.fixed.append(real)
        return lambda _: real


def _trial(
    call: _Call, examples: list[Array], concrete: ConcreteCall, fixed: list[Any]
) -> tuple[Any, list[int]]:
    """Make the call twice, and refuse one that has any effect but on its arrays."""
    generators = [generator for generator, _ in concrete.copier.generators]
    watch, holdings = DrawWatch(generators, fixed), Holdings(fixed, with_contents=True)
    again = [x.copy() for x in examples]
    try:
        result, written = watch.run(lambda: call.make(examples), lambda text: None)
    finally:
        has_drawn = watch.take_back()
    if has_drawn:
        _refuse(call.name, "cannot be traced, and draws random numbers")
    if holdings.have_changed(may_fill=result is not None):
        _refuse(call.name, "cannot be traced, and changes an object")
    first, second = [*examples], [*again]
    forms = _form_of(result, first), _form_of(call.make(again)[0], second)
    is_same = _is_same_form(*forms) and all(map(_has_same_bits, first, second))
    if not is_same and not policy.is_computing(fixed[0]):
        _refuse(call.name, "has a new result on each call")
    return result, written


def _has_same_bits(first: Any, second: Any) -> bool:
    return np.asarray(first).tobytes() == np.asarray(second).tobytes()


def trial_contents(value: Value) -> Array:
    """Real contents, if there are any yet. Else numbers below one, in most functions' domain."""

    def made_up(_: Exception) -> Array:
        numbers = np.random.default_rng(0).uniform(0.25, 0.75, value.shape)
        return np.asarray(numbers).astype(value.dtype)

    return attempt(lambda: np.array(current_trace().peek(value)), made_up)


def _deferred(capture: Capture, name: str, result: Any, function: Any, args: Any, kw: Any) -> Any:
    def kept(item: Any) -> Any:
        item = plain(item)
        if type(item) in (list, tuple):
            return type(item)(map(kept, item))
        return item.copy() if isinstance(item, ArrayTracer) else item

    if isinstance(result, list | tuple | dict | set | np.ndarray):
        _refuse(name, f"cannot be traced, and gives a {type(result).__name__} of objects")
    names, count = list(kw), len(args)

    def make(*given: Any) -> Any:
        return function(*given[:count], **dict(zip(names, given[count:], strict=True)))

    return Deferred(capture, name, type(result), (make, kept([*args, *kw.values()])))


def _form_of(item: Any, leaves: list[Any]) -> tuple[Any, ...]:
    """All of a result but its numbers, which are added to `leaves`."""
    kind = type(item)
    is_numpys = kind is np.ndarray or isinstance(item, np.generic)
    if kind in (bool, int, float, complex) or (is_numpys and item.dtype.char in DTYPE_CODES):
        leaves.append(item)
        return Tracer, kind, np.shape(item), np.asarray(item).dtype
    if kind is np.ndarray and all(type(x) is list for x in item.flat) and item.ndim == 1:
        return np.ndarray, *(_form_of(x, leaves) for x in item)  # as of `query_ball_point`
    if kind in (list, set) or isinstance(item, tuple):
        named = _form_of(dict(vars(item)), leaves) if getattr(item, "__dict__", None) else None
        return list, kind, named, *(_form_of(x, leaves) for x in item)
    if isinstance(item, dict) and not getattr(item, "__dict__", None):
        return dict, kind, tuple(item), *(_form_of(x, leaves) for x in item.values())
    return (None, item) if is_constant(item) else (object, kind)


def _built(form: tuple[Any, ...], leaves: Iterator[Any]) -> Any:
    tag, *rest = form
    if tag is Tracer or tag is None:
        return next(leaves) if tag else rest[0]
    if tag is np.ndarray:
        return [_built(x, leaves) for x in rest]
    kind, extra, *inner = rest
    if tag is dict:
        return kind(zip(extra, [_built(x, leaves) for x in inner], strict=True))
    named = extra and _built(extra, leaves)
    items = [_built(x, leaves) for x in inner]
    if not issubclass(kind, tuple):
        return kind(items)
    made = tuple.__new__(kind, items)
    if named:
        vars(made).update(named)
    return made


def _is_same_form(first: Any, second: Any) -> bool:
    if type(first) is tuple and type(second) is tuple:
        return len(first) == len(second) and all(map(_is_same_form, first, second))
    return first is second or same(first, second)


def _has_object(form: Any) -> bool:
    return type(form) is tuple and bool(form) and (form[0] is object or any(map(_has_object, form)))


def _refuse(name: str, what: str) -> NoReturn:
    refuse(
        f"calls {name}, which {what}",
        "Write it with other NumPy functions, or call it from a function with a"
        " tracejit.custom_vjp rule.",
    )
