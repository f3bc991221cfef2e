"""Random draws in loops that are traced once. The script makes them all before the graph runs.

Each pass must draw the same things, and the number of passes must be known. The draws of one call
in the code are then the rows of one input. It is a placeholder until the outermost loop is emitted,
since only then is the order of all draws known.
"""

from __future__ import annotations

import copy
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.primitive import DTYPE_CODES, INDEX
from tracejit.tracing.array import flavour_of, to_value, wrap
from tracejit.tracing.capture.inputs import Inputs
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.capture.script import Place, Role
from tracejit.tracing.control.loops.iterables import unchecked
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.passes import Passes
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.effects.bulk_draws import Repeated, draw_all
from tracejit.tracing.effects.draws import Generators, Request
from tracejit.tracing.effects.repeats import argument

MOST_BYTES = 2**31  # of the draws of one call in the code


class _Draw(NamedTuple):
    """`code` is the script's expression for `call`, which is as `draw_all` takes it."""

    rows: Value
    code: str
    call: Any
    request: Request


def draw_in_loops(request: Request) -> Any:
    """The draw of the pass that is being traced."""
    capture, merger = Capture.current(), Merger.current()
    loops = [arm.passes for arm in merger.arms if arm.passes]
    if len(loops) < merger.trace.speculative:
        _refuse("only on some paths, or in a function that may run any number of times")
    merger.fix_counts()
    row, total = 0, 1
    for loop in loops:
        count = loop.exactly()
        if not count:
            _refuse("in a loop whose number of passes is not known beforehand")
        own = unchecked("subtract", loop.position, loop.first) if loop.first else loop.position
        row, total = unchecked("add", own, unchecked("multiply", row, count)), total * count
    code, call = _call(capture, request)
    example = getattr(copy.deepcopy(call[0]), request.method)(*call[2], **dict(call[3]))
    array = np.asarray(example)
    if array.dtype.char not in DTYPE_CODES or isinstance(example, list | tuple):
        _refuse("in a loop, and they are not numbers or arrays")
    if total * array.nbytes > MOST_BYTES or not array.flags.c_contiguous:
        _refuse(f"in a loop, and they would take {total * array.nbytes / 2**30:.1f} GiB")
    rows = Value(ArrayType((total, *array.shape), array.dtype))
    loops[-1].draws.append(_Draw(rows, code, call, request))
    return wrap(ops.gather(rows, [0], [to_value(row, INDEX)]), flavour_of(example))


def make_draws(loop: Passes) -> dict[Value, Value]:
    """As a loop is emitted. If it is the outermost, gives the input for each placeholder."""
    merger, capture = Merger.current(), Capture.current()
    if not loop.draws:
        return {}
    if loop.guessed:
        _refuse("in a loop that also makes a list of unknown length")
    repeated = Repeated(int(loop.most()), tuple(loop.draws))
    if merger.arms:
        assert merger.arms[-1].passes
        merger.arms[-1].passes.draws.append(repeated)
        return {}
    draws: list[_Draw] = []
    plan, script = _numbered(repeated, draws), capture.script
    first, types = draws[0].request, tuple(x.rows.type for x in draws)
    callee = script.call(MethodType, script.constant(draw_all), first.code)
    function: Any = MethodType(draw_all, first.generator)
    if kept := [x.request for x in draws if x.request.is_kept]:
        if len(kept) < len(draws):
            _refuse("in a loop, from both a new generator and an older one")
        callee, function = Generators.current().logged(callee, function)
    arrays = function(plan, types, tuple(x.call for x in draws))
    given = f"{script.constant(plan)}, {script.constant(types)}, ({_listed(x.code for x in draws)})"
    codes = script.unpack(f"{callee}({given})", arrays)
    places = [Place(code, "the draws of a loop", Role.ARGUMENT) for code in codes]
    inputs = map(Inputs.current().small, arrays, places)
    return {draw.rows: found.value for draw, found in zip(draws, inputs, strict=True)}


def _numbered(item: Any, draws: list[_Draw]) -> Any:
    if type(item) is Repeated:
        return item._replace(parts=tuple(_numbered(part, draws) for part in item.parts))
    draws.append(item)
    return len(draws) - 1


def _call(capture: Capture, request: Request) -> tuple[str, Any]:
    constant = capture.script.constant
    args = [argument(capture, x) for x in request.args]
    named = {name: argument(capture, x) for name, x in request.kwargs.items()}
    pairs = _listed(f"({constant(name)}, {code})" for name, (code, _) in named.items())
    code = f"{request.code}, {constant(request.method)}, ({_listed(x for x, _ in args)}), ({pairs})"
    options = tuple((name, x) for name, (_, x) in named.items())
    return f"({code})", (request.generator, request.method, tuple(x for _, x in args), options)


def _listed(codes: Any) -> str:
    return "".join(f"{code}, " for code in codes)


def _refuse(where: str) -> Any:
    refuse(f"draws random numbers {where}", "Draw them all beforehand, and pass them in.")
