"""The `for` and the `while` of rewritten code, which run as

    with For(site, variables, dead, nests, items) as loop:      with While(...) as loop:
        while loop.proceed(go):                                     while loop.proceed(test):
            target = loop.take()                                         ...

`go` is False after a `break`. A pass is either *plain*, as in Python, or stands for all that are
left. The first few are plain if they change what no carry can hold, as in `best = None`.
"""

from __future__ import annotations

import functools
import itertools
import sys
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.errors import TraceError
from tracejit.ir import Source, current_builder, emit
from tracejit.ops import control
from tracejit.ops.checks import Check
from tracejit.ops.primitive import BOOL, INDEX
from tracejit.tracing.array import NumberTracer, Tracer, to_value
from tracejit.tracing.capture.tables import ABSENT
from tracejit.tracing.control.barriers import declare, made, seen
from tracejit.tracing.control.journal import current_journal
from tracejit.tracing.control.loops import iterables
from tracejit.tracing.control.loops.carries import Body, Carries, Verdict
from tracejit.tracing.control.loops.counted import (
    emit_passes,
    outgrows_lists,
    passes_before_failure,
)
from tracejit.tracing.control.loops.draws import make_draws
from tracejit.tracing.control.loops.iterables import Indexed, known
from tracejit.tracing.control.loops.unrolled import Unrolled
from tracejit.tracing.control.merger import SHORT, Merger
from tracejit.tracing.control.passes import Passes
from tracejit.tracing.core.contents import Dependence
from tracejit.tracing.core.refusal import refuse
from tracejit.transforms.loops.work import LONG, has_loop, work

Site = tuple[str, int, int]

_ALWAYS_UNROLLED = 4  # passes, unless they hold a loop
_UNROLLED_NODES = 1500  # operations that the passes of a longer one may come to, if it is `SHORT`
_CONSTANT_PASSES = 10_000  # of a loop that reads nothing traced, and so is left to Python
_PLAIN_WHILE = 32  # passes of a `while` whose test is not traced
_PEELED = 3
_FAILURES = 8  # passes that are unrolled because they raise, before the rest are too


class _Loop:
    """`_position` counts the plain passes, and `_carries` is set during any other."""

    def __init__(self, site: Site, variables: Any, dead: Sequence[str], *others: Any) -> None:
        self._site, self._lambdas, self._dead = Source(*site), [variables, *others], dead
        self._own_names = sys._getframe(2).f_code.co_cellvars
        self._merger = Merger.current()
        self._carries: Carries | None = None
        self._position = self._peeled = 0
        self._passes = Passes()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        merger, site, carries = self._merger, self._site, self._carries
        vars(self).clear()  # an array that it keeps alive would count as an alias
        if carries and error:
            carries.abandon()
            if isinstance(error, Exception | SystemExit):
                merger.blame(
                    error, site, may_peel=isinstance(error, TraceError) and carries.has_union
                )

    def _open(self) -> Carries:
        if outer := current_journal.get():
            declare(outer, self._lambdas[0], self._own_names)
        self._merger.loops.add(self._site)
        self._carries = Carries(self._merger, self._site, self._lambdas, self._dead)
        return self._carries

    def _expect(self, test: Any) -> bool:
        """Inside another loop, it is assumed to hold: see `Trace.expect`."""
        return self._merger.trace.expect(test.value) if isinstance(test, Tracer) else bool(test)

    def _must_peel(self) -> bool:
        return not self._position and self._site in self._merger.trace.hints.peeled

    def _is_constant(self, body: Body) -> bool:
        """Whether it only computes with Python's own numbers, which Python does exactly."""
        dependence = self._merger.trace.dependence
        values = [*body.starts, *body.invariants]
        return body.is_scalar and all(dependence(x) is Dependence.CONSTANT for x in values)

    def _needs_more_room(self, carries: Carries, emit: Callable[[], Any]) -> bool:
        if is_full := outgrows_lists(self._merger, self._passes, emit):
            carries.start_counting_again()
        return is_full

    def _note_appends(self) -> None:
        for items, _ in self._passes.appended.values():
            items.note_passes(self._passes)


class While(_Loop):
    def __init__(self, site: Site, variables: Any, dead: Sequence[str]) -> None:
        super().__init__(site, variables, dead)
        self._is_plain, self._nodes = False, len(current_builder().nodes)

    def proceed(self, test: Any) -> bool:
        if self._carries:
            return self._end_pass(self._carries, test)
        if not self._may_merge(test):
            self._position += 1
            return bool(test)
        self._go = test
        return self._begin_pass(self._open())

    def _begin_pass(self, carries: Carries) -> bool:
        self._passes = Passes()
        carries.begin(self._passes)
        return True

    def _may_merge(self, test: Any) -> bool:
        merger, site = self._merger, self._site
        trace = merger.trace
        if self._must_peel():
            return False
        if not isinstance(test, Tracer):
            is_long = site in trace.hints.long_loops and merger.allows(site)
            if self._is_plain or not (test and (is_long or merger.can_merge(site))):
                return False
            is_busy = len(current_builder().nodes) - self._nodes >= _PLAIN_WHILE
            if self._position == _PLAIN_WHILE and is_busy and not is_long:
                reason = f"{site} has a long loop"
                trace.retrace(reason, long_loops=trace.hints.long_loops | {site})
            return is_long
        if trace.speculative and not merger.can_merge(site):
            reason = trace.hints.unmerged.get(site, "code with no source has `is`")
            refuse(  # on a path that is not taken, it might never end
                f"has a loop on a traced test that cannot be compiled as one, because {reason}",
                "Write it with tracejit.while_loop.",
            )
        return merger.can_merge(site)

    def _end_pass(self, carries: Carries, test: Any) -> bool:
        is_certain = not isinstance(self._go, Tracer)
        may_peel = is_certain or not self._merger.trace.speculative
        verdict = carries.end(test, may_peel and self._peeled < _PEELED)
        if verdict is Verdict.GROWN:
            return self._begin_pass(carries)
        if verdict is Verdict.SETTLED:
            body = carries.body()
            self._is_plain = is_certain and (
                self._is_constant(body) or self._is_endless(body, test)
            )
            if carries.needs_a_pass and not self._expect(self._go):
                self._carries = None
                return False
            if not self._is_plain:
                loop, go = control.While(body.graph), to_value(self._go, BOOL)
                run = functools.partial(emit, loop, go, *body.starts, *body.invariants)
                if self._needs_more_room(carries, run):
                    return self._begin_pass(carries)
                carries.finish(run(), None, is_certain)
                self._note_appends()
                self._carries = None
                return False
        self._carries = None
        self._position, self._peeled = self._position + 1, self._peeled + 1
        return bool(self._go)

    def _is_endless(self, body: Body, test: Any) -> bool:
        """Whether only an error can end it. It is refused if none can."""
        if isinstance(test, Tracer) or not test:
            return False
        effects = [node.operation for node in body.graph.nodes if node.operation.has_effect]
        if all(isinstance(x, Check) and x.error is OverflowError for x in effects):
            self._carries = None
            refuse(
                "has a loop that never ends, since nothing in it changes its test or leaves it",
                "Give it an end.",
                self._site,
            )
        return True


class For(_Loop):
    """`nests` says that its body has a loop in it. `others` are lambdas of more that it can reach.

    `_iterator` is Python's own, unless the items come from `_items` by their position.
    """

    def __init__(
        self, site: Site, variables: Any, dead: Sequence[str], nests: bool, items: Any, *others: Any
    ) -> None:
        super().__init__(site, variables, dead, *others)
        self._given, self._nests = items, nests
        self._items = iterables.indexed(seen(items)) if self._merger.allows(self._site) else None
        self._iterator: Any = None
        self._is_plain, self._failures = self._items is None, 0
        self._unrolled: Unrolled | None = None

    def take(self) -> Any:
        """The item of this pass. Like Python, the loop does not keep it alive."""
        return vars(self).pop("_item")

    def proceed(self, *flag: Any) -> bool:
        """A loop that has a `break` passes its `go`."""
        go, self._has_break = (*flag, True)[0], bool(flag)
        if self._carries:
            return self._end_pass(self._carries, go)
        if go is False:
            return False
        self._go = go
        if self._is_plain or not self._should_merge():
            return self._plain_pass()
        if self._must_peel():
            return self._peel()
        return self._begin_pass(self._open())

    @property
    def _indexed(self) -> Indexed:
        assert self._items
        return self._items

    def _left(self) -> Any:
        return self._indexed.left(self._position)

    def _should_merge(self) -> bool:
        merger, site = self._merger, self._site
        trace = merger.trace
        if self._position:
            self._require_same_lists()
        left = self._left()
        must = type(left) is not int or (left > 0 and isinstance(self._go, Tracer))
        if merger.prefers_guards and not trace.merging and site not in trace.hints.long_loops:
            return must and trace.speculative > 0
        if must:
            return True
        is_short = left <= (1 if self._nests else _ALWAYS_UNROLLED)
        return not (is_short or _is_light(left, merger.pass_sizes.get(site)))

    def _require_same_lists(self) -> None:
        if not all(is_unchanged() for is_unchanged in self._indexed.lists):
            self._merger.give_up(self._site, "it changes the list that it runs over")

    def _plain_pass(self) -> bool:
        if not self._go:
            return False
        items = self._items
        is_fixed = items and all(type(n) is int for n in items.counts)
        if self._iterator is None and (
            not items or items.lists or not (is_fixed or self._position)
        ):
            self._iterator = made(iter(seen(iterables.real(self._given))))
            self._is_plain = True
            if self._position:
                self._require_same_lists()
                next(itertools.islice(self._iterator, self._position - 1, None))
        if self._iterator is not None:
            self._item = next(seen(self._iterator), ABSENT)
        else:
            is_left = self._position < int(self._indexed.count)
            self._item = self._indexed.item(self._position) if is_left else ABSENT
        if self._unrolled is None:
            self._unrolled = Unrolled(self._merger.trace, self._site, self._given, self._reason())
        self._unrolled.before_pass(self._position, self._has_break)
        self._position += 1
        return self._item is not ABSENT

    def _reason(self) -> str | None:
        """Why it is unrolled, unless that was a choice."""
        if self._items:
            return None
        usual = f"it runs over a {self._given.__class__.__name__}, and not over a range or an array"
        return self._merger.trace.hints.unmerged.get(self._site, usual)

    def _expects_a_pass(self) -> bool:
        return self._expect(self._go) and self._expect(self._left() > 0)

    def _peel(self) -> bool:
        """One plain pass."""
        if not self._expects_a_pass():
            return False
        self._item = self._indexed.item(self._position)
        self._position, self._peeled = self._position + 1, self._peeled + 1
        return True

    def _begin_pass(self, carries: Carries) -> bool:
        items = self._indexed
        counts = [to_value(count, INDEX) for count in items.counts]
        self._passes = Passes(counts, self._position, is_whole=not self._has_break)
        indices = list(map(NumberTracer, carries.begin(self._passes)))
        self._merger.trace.locate()
        self._passes.position = items.position(indices)
        self._item = items.at(*indices)
        return True

    def _is_certain(self) -> bool:
        """Whether a pass will run. The body itself may have guarded a count of zero."""
        left = self._left()
        return self._go is True and type(left) is int and left > 0

    def _end_pass(self, carries: Carries, go: Any) -> bool:
        merger = self._merger
        trace, arm = merger.trace, carries.arm
        assert arm
        self._require_same_lists()
        may_peel = self._is_certain() or not trace.speculative or self._site in trace.hints.peeled
        verdict = carries.end(go, may_peel and self._peeled < _PEELED)
        self._items = self._indexed._replace(counts=list(map(known, self._indexed.counts)))
        left = self._left()
        nodes = arm.builder.nodes
        merger.pass_sizes[self._site] = None if has_loop(nodes) else len(nodes)
        may_unroll = self._is_certain() and not isinstance(go, Tracer)
        if may_unroll and _is_light(left, merger.pass_sizes[self._site]):
            return self._unroll()
        if verdict is Verdict.GROWN:
            return self._begin_pass(carries)
        if verdict is Verdict.UNLIKE:
            self._carries = None
            return self._peel()
        body = carries.body()
        if may_unroll and left <= _CONSTANT_PASSES and self._is_constant(body):
            return self._unroll()
        if carries.needs_a_pass and not self._expects_a_pass():
            self._carries = None
            return False
        return self._emit(carries, body, may_break=go is not True)

    def _unroll(self) -> bool:
        self._carries, self._is_plain = None, True
        return self._plain_pass()

    def _emit(self, carries: Carries, body: Body, may_break: bool) -> bool:
        trace, items, left = self._merger.trace, self._indexed, self._left()
        may_break |= self._go is not True
        drawn = make_draws(self._passes)
        body = body._replace(invariants=[drawn.get(x, x) for x in body.invariants])
        run = functools.partial(
            emit_passes, items, self._position, body, self._go if may_break else None
        )
        if self._needs_more_room(carries, functools.partial(run, None)):
            return self._begin_pass(carries)
        self._note_appends()
        good = None
        if not trace.speculative:
            count = left if type(left) is int else int(trace.peek(left.value))
            if count * work(body.graph) > LONG:
                trace.learn(long_loops=trace.hints.long_loops | {self._site})
            if trace.hints.eager or trace.hints.is_export:
                good = passes_before_failure(self._merger, self._site, run, count)
        if good is None:
            values, passes, _ = run(None)
            carries.finish(values, passes, self._is_certain())
            self._carries = None
            return False
        if drawn:
            self._merger.give_up(self._site, f"it draws random numbers, and pass {good:,} raises")
        # The pass that raises is traced by itself, so that the error comes where Python's would.
        if good and self._go and left > good:
            values, _, self._go = run(good)
            carries.finish(values, good, has_run=True)
            self._position += good
        self._carries, self._failures = None, self._failures + 1
        self._is_plain = self._failures > _FAILURES
        return self._peel()


def _is_light(passes: int, nodes: int | None) -> bool:
    if nodes is None or passes > SHORT:
        return False
    return passes <= _ALWAYS_UNROLLED or passes * nodes <= _UNROLLED_NODES
