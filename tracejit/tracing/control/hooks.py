"""What rewritten code calls in place of Python's branches, loops and indexing, and on a divisor.

On a value that is not traced, each behaves exactly as the code that it replaces.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracejit import ops
from tracejit.ir import Source, Value
from tracejit.tracing.array import Flavour, NumberTracer, Tracer, to_number, to_value
from tracejit.tracing.capture.containers import element
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.arms import Arm, differences, substitute
from tracejit.tracing.control.loops import WhileMerge
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.selection import select
from tracejit.tracing.control.variables import Name, Variables
from tracejit.tracing.core.refusal import user_source
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.effects.results import Text
from tracejit.tracing.libraries.proxies import PROXIES

__all__ = ["WhileMerge", "element"]  # rewritten code finds them here, beside the rest

Site = tuple[str, int, int]
_VALUE = "the value"


def truth(item: Any) -> Any:
    if isinstance(item, Tracer) and not item.ndim:
        return to_number(item, bool)
    return bool(item)


def expect(test: Any, usual: bool) -> bool:
    """A test whose other outcome only raises. Where no one value can be guarded, all are."""
    trace = current_trace()
    if not (isinstance(test, Tracer) and trace.speculative) or Merger.of(trace).prefers_guards:
        return bool(test)
    trace.assume(test.value if usual else ops.apply("invert", test.value))
    return usual


def notice() -> None:
    """Merging may have deleted the variable that a NameError is about."""
    if isinstance(error := sys.exception(), NameError):
        Merger.current().blame(error)


def negate(test: Any) -> Any:
    if isinstance(test, Tracer) and not current_trace().hints.compares_truth:
        return NumberTracer(ops.apply("invert", test.value))
    return not test


def divisor(item: Any) -> Any:
    if isinstance(item, Tracer):
        Merger.current().guard_divisor(item)
    return item


class Branch:
    """Rewritten code runs `if branch.first(): ...` and then `if branch.second(): ...`."""

    def __init__(self, site: Site, test: Any, *lambdas: Any) -> None:
        self._merger, self._site = Merger.current(), Source(*site)
        self._is_merged = isinstance(test, Tracer) and self._merger.can_merge(self._site)
        self._test: Any = test.value if self._is_merged else bool(test)
        self._lambdas = lambdas
        self._arms: list[Arm] = []
        self._ends: list[dict[Name, Any]] = []
        self.value: Any = ABSENT

    def __enter__(self) -> "Branch":
        return self

    def first(self) -> bool:
        if not self._is_merged:
            return self._test
        self._variables = Variables(self._merger, self._site, self._lambdas)
        self._arms.append(Arm())
        return True

    def second(self) -> bool:
        if not self._is_merged:
            return not self._test
        self._end_arm()
        self._arms.append(Arm())
        return True

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if not self._arms:
            return
        if error is None:
            self._end_arm()
            self._merge()
        else:
            self._arms[-1].close()
            if isinstance(error, Exception | SystemExit):
                self._merger.blame(error, self._site)
        del self._variables, self._arms, self._ends  # what they keep alive counts as reachable

    def _end_arm(self) -> None:
        end = {**self._variables.read(), _VALUE: self.value}
        self._arms[-1].close(list(end.values()))
        self._ends.append(end)
        self._variables.restore()

    def _merge(self) -> None:
        merger, site, arms, (first, second) = self._merger, self._site, self._arms, self._ends
        pairs, types, kept = [], [], {}
        for name in first:
            found = differences(first[name], second[name])
            common = [merger.common_type(site, *pair) for pair in found]
            kept[name] = None not in common
            if kept[name]:
                pairs += found
                types += [kind for kind in common if kind]
            elif name == _VALUE:
                merger.give_up(site, "its paths give values of different types or shapes")
            else:
                self._variables.drop(name)
        cells = list({**arms[0].writes, **arms[1].writes})
        bases: list[Value | None] = [*[None] * len(pairs), *(cell.value for cell in cells)]
        outputs = [
            [
                arm.value_of(pair[k], kind.type.dtype)
                for pair, kind in zip(pairs, types, strict=True)
            ]
            + [arm.writes[cell][1] if cell in arm.writes else cell.value for cell in cells]
            for k, arm in enumerate(arms)
        ]
        merger.trace.locate()
        values = select(self._test, [arm.builder for arm in arms], outputs, bases)
        for cell, value in zip(cells, values[len(pairs) :], strict=True):
            cell.store(value)
        merged = [kind.wrap(value) for value, kind in zip(values, types, strict=False)]
        merger.watch(site, merged, zip(*pairs, strict=True))
        take = iter(merged).__next__
        results = {
            name: substitute(first[name], second[name], take) if kept[name] else ABSENT
            for name in first
        }
        self.value = results.pop(_VALUE)
        self._variables.write(results)


def choose(site: Site, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
    if not isinstance(test, Tracer):
        return if_true() if test else if_false()
    with Branch(site, test, if_true, if_false) as branch:
        if branch.first():
            branch.value = if_true()
        if branch.second():
            branch.value = if_false()
    return branch.value


def both(site: Site, left: Any, right: Callable[[], Any]) -> Any:
    return choose(site, truth(left), right, _given(left))


def either(site: Site, left: Any, right: Callable[[], Any]) -> Any:
    return choose(site, truth(left), _given(left), right)


def _given(item: Any) -> Callable[[], Any]:
    def give(item: Any = item) -> Any:  # with no cell, so that it is not taken for a variable
        return item

    return give


def pick(test: Any, x: Any, y: Any) -> Any:
    """`x if test else y`, for numbers that are already computed. It needs no rewritten code."""
    site = user_source()
    if site and isinstance(test, Tracer) and not test.ndim and isinstance(truth(test), Tracer):
        merger = Merger.current()
        kind = merger.common_type(site, x, y) if site not in merger.trace.hints.unmerged else None
        if kind and kind.flavour is not Flavour.ARRAY:
            values = [to_value(item, kind.type.dtype) for item in (x, y)]
            picked = kind.wrap(ops.apply("where", test.value, *values))
            merger.watch(site, [picked], [[x], [y]])
            return picked
    return x if test else y


def format_later(callee: Any, method: str, template: str, /, *args: Any, **kwargs: Any) -> Any:
    """A formatted argument of `callee`. Only a library's `print` and its kin can wait for it."""
    text = Text(method, template, args, kwargs)
    return text if type(callee) in PROXIES else str(text)


def steps(items: Iterable[Any]) -> Any:
    """The items of a `for` loop, by their number."""
    return _RangeSteps(items) if type(items) is range else _IteratorSteps(iter(items))


class _RangeSteps:
    """The number may be known only at run time."""

    def __init__(self, items: range) -> None:
        self._range = items

    def has(self, count: Any) -> Any:
        return count < len(self._range)

    def item(self, count: Any) -> Any:
        return self._range.start + count * self._range.step


class _IteratorSteps(Iterator[Any]):
    """An iterator itself, so that no loop is merged over it."""

    def __init__(self, items: Iterator[Any]) -> None:
        self._items = items

    def __next__(self) -> Any:
        return next(self._items)

    def has(self, count: Any) -> bool:
        self._item = next(self, ABSENT)
        return self._item is not ABSENT

    def item(self, count: Any) -> Any:
        return self._item
