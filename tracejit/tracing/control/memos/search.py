"""Traces a function that is to be differentiated, and runs the search for remembered results.

Each probe is a trace of the whole call that ends, with no effects, where the function returns. The
`Search` is handed from one to the next in the hints, which are put back as they were at the end.

The same probes settle `a is b` for a differentiated array that has a second name. It holds, as in
the plain function, unless it only selects a short cut, which would lose a part of the derivative.
They also find a guard that selects one for a special value, as `if w[j] == 0` may. That branch is
merged, or else refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from tracejit import ops
from tracejit.ir import Source
from tracejit.tracing import trees
from tracejit.tracing.array import flavour_of, to_value, wrap
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.stand_ins import StandIns
from tracejit.tracing.control.loops.swaps import without_outdated
from tracejit.tracing.control.memos import stored
from tracejit.tracing.control.memos.fills import check_fills
from tracejit.tracing.control.memos.findings import (
    Finding,
    agree,
    examine,
    has_limit,
    is_outside,
    is_short_cut,
    loses_slope,
    remembered,
)
from tracejit.tracing.control.memos.routes import Route, follow, parting
from tracejit.tracing.control.memos.suspects import CAUSE, REMEDY, Suspicion, Tests
from tracejit.tracing.control.memos.trials import NEAR, nudge
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.subgraphs import Subgraph, trace_subgraph
from tracejit.tracing.core.hints import Hints
from tracejit.tracing.core.refusal import refuse, user_source
from tracejit.tracing.core.state import Trace, current_trace
from tracejit.transforms.autodiff.kinks import differentiating

Function = Callable[..., tuple[Any, Any]]

_REASON = "a test that holds at one point only might have been that of a cache"
_SHORT_CUT = "takes a short cut for this very value of a differentiated argument"
_NO_SHORT_CUT = (
    "The short cut has the right value and the wrong derivative. Take the general path, or start"
    " from another point."
)
_MOST_HELD = 3


@dataclass(frozen=True)
class Search:
    """
    number    Which derivative of the call is being probed. None once that is over.
    steps     The nudge of each probe. The first has none. Nor has a second that is about `is`: it
              gets new arrays if the code was told that two are one, and else the originals.
    findings  Those of the probes so far. None where the function raised.
    apart     The lines of the derivatives whose arguments keep an identity of their own.
    route     The answers that the first probe got.
    held      The lines that give those answers again, since they check the domain.
    tie       The line of a test of equality that holds here, and may be a short cut.
    beside    The findings of the nudges, even where they have no value at the point itself.
    """

    number: int | None = None
    digest: int = 0
    source: Source | None = None
    hints: Hints | None = None
    steps: tuple[float, ...] = ()
    is_compared: bool = False
    findings: tuple[Finding | None, ...] = ()
    apart: frozenset[Source | None] = frozenset()
    route: Route = ()
    held: frozenset[Source | None] = frozenset()
    tie: Source | None = None
    beside: tuple[Finding | None, ...] = ()


def trace_differentiated(function: Function, args: Sequence[Any]) -> Subgraph:
    """The bound subgraph of `function(*args)`, which gives what is differentiated and the rest."""
    capture, stand_ins, site = Capture.current(), StandIns.current(), user_source()
    trace = capture.trace
    search: Search = trace.hints.probe or Search()
    number = stand_ins.derivatives = stand_ins.derivatives + 1
    if number == search.number:
        _probe(capture, search, site, function, args)
    before = stand_ins.comparisons, stand_ins.ids
    with differentiating():
        noting = stand_ins.noting(function, args, site in search.apart)
        subgraph = trace_subgraph(noting, args, True)
    without_outdated(subgraph.graph, Merger.of(trace))  # their derivative would be a plain zero
    may_compare = trace.hints.compares_identity and _has_alias(capture, subgraph)
    if may_compare and not trace.hints.merge:
        trace.retrace("`is` may be asked of a differentiated array", merge=True)
    if search.number is not None and number < search.number:
        return subgraph
    tests, floats = Tests(capture, subgraph), stored.pinned_floats(capture)
    is_compared, is_keyed = stand_ins.comparisons > before[0], stand_ins.ids > before[1]
    integers = {label for label, item in capture.pinned.items() if type(item) is int}
    read = frozenset(filter(None, tests.labels)) | floats | integers
    digest = hash((site, tuple(tests.sources.values()), read, len(subgraph.graph.nodes)))
    if search.number is not None or trace.speculative:
        return subgraph
    if digest in trace.hints.memo_free:
        check_fills(capture, subgraph, number)
        return subgraph
    scales, source = tests.suspicion() if read and tests.sources else Suspicion((), None)
    tie = tests.short_cut()
    scales = tuple(dict.fromkeys(tie.scales + scales))
    if is_compared or is_keyed:
        scales = scales or (NEAR,)
    about_is = is_compared or (may_compare and capture.hides_identity and site not in search.apart)
    if scales or about_is:
        steps = (0.0,) * (1 + about_is) + tuple(x for size in scales for x in (size, -size))
        source = source or tie.source or stand_ins.source or site
        search = Search(number, digest, source, trace.hints, steps, is_compared, (), search.apart)
        search = replace(search, tie=tie.source)
        trace.retrace(_REASON, probe=search, changing=frozenset(capture.changing | floats))
    check_fills(capture, subgraph, number)
    return subgraph


def _has_alias(capture: Capture, subgraph: Subgraph) -> bool:
    """Only rewritten code asks `StandIns` about `is`."""
    outer = subgraph.arguments
    is_read = len({*outer}) < len(outer) or not {*outer}.isdisjoint(subgraph.captured)
    return is_read or any(id(x) in capture.recalled for x in subgraph.originals.values())


def _probe(
    capture: Capture, search: Search, site: Source | None, function: Function, args: Sequence[Any]
) -> NoReturn:
    trace, step = capture.trace, search.steps[len(search.findings)]
    leaves, structure = trees.flatten(tuple(args))
    point = [trace.peek(to_value(leaf)) for leaf in leaves]
    stores: list[stored.Store] = []

    is_plain = bool(search.findings) and not step and not search.is_compared

    def with_stores(*inner: Any) -> tuple[Any, Any]:
        result, _ = function(*(args if is_plain else inner))
        stores.extend(stored.stores(capture))
        return result, [wrap(value) for store in stores for value in store.values]

    if search.findings and not is_plain:  # these are new objects, with an identity of their own
        args = structure.build(
            wrap(ops.apply("add", to_value(leaf), ops.constant(nudge(x, step))), flavour_of(leaf))
            for leaf, x in zip(leaves, point, strict=True)
        )
    answers = follow(trace, search.route, search.held)
    try:
        noting = StandIns.current().noting(with_stores, args, site in search.apart)
        finding = examine(capture, trace_subgraph(noting, args, bound=True), stores, point)
    except Exception:  # the nudge may have left the function's domain
        finding = None
    here = search.findings[0] if search.findings else None
    search = replace(search, beside=(*search.beside[-1:], finding))
    if here and step and is_outside(finding, here):
        if here.used and not has_limit(finding, here):
            _keep_inside(trace, search, tuple(answers), is_penalty=not (finding and finding.used))
        finding = None
    route = search.route if search.findings else tuple(answers)
    _go_on(capture, replace(search, findings=(*search.findings, finding), route=route), site)


def _keep_inside(trace: Trace, search: Search, route: Route, is_penalty: bool) -> None:
    """Probe again past the check that turned this nudge away, if there is a way to."""
    lines = parting(search.route, route) - search.held
    if lines and len(search.held) < _MOST_HELD:
        trace.retrace(_REASON, probe=replace(search, held=search.held | lines))
    is_second = is_penalty and search.findings[-1] is None
    if is_second and trace.hints.merge and None not in trace.hints.unmerged:  # it may be merged
        trace.retrace(_REASON, probe=replace(search, findings=()), unmerged={None: _REASON})


def _go_on(capture: Capture, search: Search, site: Source | None) -> NoReturn:
    """Give the verdict if the findings allow one, or else start the next probe."""
    trace, (here, *others), apart = capture.trace, search.findings, search.apart
    step, hints = search.steps[len(others)], search.hints
    assert hints
    other = others[0] if others and not step else None
    if here and other and not search.is_compared and not agree(here.value, other.value, 0):
        _refuse(
            "differentiates code that asks whether an array `is` another, and cannot be rewritten",
            "Define the function in a file or a notebook, and do not call `locals` in it.",
            search,
        )
    elif here and other and search.is_compared and is_short_cut(here, other):
        apart |= {site}
        if Merger.of(trace).sites:
            reason = "whether an `is` only picks a short cut must be judged for each path"
            hints = replace(hints, unmerged={**hints.unmerged, None: reason})
    elif here and step < 0 and (label := remembered(here, [x for x in others[-2:] if x], -step)):
        _refuse(f"{CAUSE}, `{label}`", REMEDY, search)
    elif here and search.tie and step == -NEAR and loses_slope(here, *search.beside):
        if hints.merge and hints.in_loop:
            _refuse(_SHORT_CUT, _NO_SHORT_CUT, replace(search, source=search.tie))
        hints = replace(hints, merge=True, in_loop=True)  # the other arm then gives the slope
    elif here and len(search.findings) < len(search.steps):
        trace.retrace(_REASON, probe=search)
    else:
        hints = replace(hints, memo_free=hints.memo_free | {search.digest})
    restored = {name: x for name, x in vars(hints).items() if name != "reasons"}
    trace.retrace(_REASON, **restored | {"probe": Search(apart=apart)})


def _refuse(cause: str, remedy: str, search: Search) -> None:
    trace = current_trace()
    if not trace.is_abandoned:  # else the probe is to be made again
        trace.refusals.clear()  # any of its own
        refuse(cause, remedy, search.source)
