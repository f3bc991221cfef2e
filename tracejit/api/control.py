"""Loops and branches that are traced once: `scan`, `fori_loop`, `while_loop` and `cond`.

Their functions get private copies of the carry and of each row, and must change nothing else.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.api import immediate
from tracejit.api.leaves import abstract, common_type, complain, leaf_order, leaves_like, wrap_all
from tracejit.api.wrappers import Function
from tracejit.ir import ArrayType, Value, inline
from tracejit.ops import control
from tracejit.ops.primitive import BOOL, INDEX, Values
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, static, to_value, wrap
from tracejit.tracing.control.subgraphs import Subgraph, trace_subgraph
from tracejit.tracing.core.state import Dependence, current_trace
from tracejit.tracing.trees import Abstract
from tracejit.transforms.calls import checkpointed_scan

_COUNTER = Abstract(ArrayType((), INDEX), Flavour.PYTHON)
_KEEP_THE_CARRY = "A carry must keep its structure, shapes and dtypes: start it as it comes back."


def scan(
    f: Function,
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
    unroll: int | bool = 1,
    *,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` over the rows of `xs`; give the last carry and the stacked `y`.

    With `checkpoint`, a gradient stores about 2 sqrt(steps) carries and runs each step twice.
    `unroll` is accepted, and left to the compiler.
    """
    return immediate.run(_scan, f, init, xs, length, reverse, checkpoint)


def fori_loop(lower: Any, upper: Any, body_fun: Function, init_val: Any) -> Any:
    """Run `value = body_fun(i, value)` for `i` in `range(lower, upper)`. The bounds may vary."""
    return immediate.run(_fori_loop, body_fun, lower, upper, init_val)


def while_loop(cond_fun: Function, body_fun: Function, init_val: Any) -> Any:
    """Run `value = body_fun(value)` while `cond_fun(value)` holds."""
    return immediate.run(_while_loop, body_fun, cond_fun, init_val)


def cond(pred: Any, true_fun: Function, false_fun: Function, *operands: Any) -> Any:
    """`true_fun(*operands)` if `pred` holds, or else `false_fun(*operands)`. Only one runs."""
    return immediate.run(_cond, true_fun, false_fun, pred, *operands)


class _TracedBody:
    """A function `(carry, x) -> (carry, y)`, traced with a carry whose types it keeps.

    A Python number that starts a carry takes on the dtype that comes back, in a second trace.
    """

    def __init__(self, function: Function, init: Any, x: Any) -> None:
        leaves, self._structure = trees.flatten(init)
        self._kinds = list(map(abstract, leaves))

        def step(carry: Any, x: Any) -> Any:
            carry, y = function(carry, x)
            following = leaves_like(carry, self._structure, "a next carry", _KEEP_THE_CARRY)
            kinds = map(self._settle, self._structure.names("carry"), traced_with, following)
            self._kinds = list(kinds)
            return [wrap(x) for x in self._values(following)], y

        while True:
            traced_with: list[Abstract] = self._kinds
            self._subgraph = trace_subgraph(step, (self._structure.build(traced_with), x))
            if self._kinds == traced_with:
                break
        current_trace().locate()
        self.starts = self._values(leaves)

    def __call__(self, carries: Values, rows: Values) -> tuple[Values, Values]:
        outputs = inline(self._subgraph.graph, [*carries, *rows, *self._subgraph.captured])
        return outputs[: len(carries)], outputs[len(carries) :]

    @property
    def carry_type(self) -> Any:
        return self._structure.build(self._kinds)

    def carry(self, values: Values) -> Any:
        return self._structure.build(wrap_all(values, self._kinds))

    def stacked(self, values: Values) -> Any:
        return self._subgraph.structure.children[1].build(map(wrap, values))

    def _values(self, leaves: Sequence[Any]) -> list[Value]:
        return [to_value(x, kind.type.dtype) for x, kind in zip(leaves, self._kinds, strict=True)]

    @staticmethod
    def _settle(name: str, before: Abstract, leaf: Any) -> Abstract:
        after = abstract(leaf)
        kind = common_type(before, after)
        if kind is None:
            cause = f"has a loop in which `{name}` starts as {before.type} and becomes {after.type}"
            complain(cause, _KEEP_THE_CARRY)
        return kind


def _scan(f: Function, init: Any, xs: Any, length: Any, reverse: Any, checkpoint: Any) -> Any:
    leaves, structure = trees.flatten(xs)
    sequences = list(map(to_value, leaves))
    lengths = {} if length is None else {"length": static(length)}
    for name, sequence in zip(structure.names("xs"), sequences, strict=True):
        if not sequence.shape:
            complain(f"scans over `{name}`, which has no axis", "Pass an array.", ValueError)
        lengths[name] = sequence.shape[0]
    if len(set(lengths.values())) != 1:
        found = ", ".join(f"`{name}` gives {n}" for name, n in lengths.items()) or "none is given"
        complain(f"needs one length for a scan, and {found}", "Pass xs or length.", ValueError)
    (steps,) = set(lengths.values())
    if not isinstance(steps, int | np.integer) or steps < 0:
        complain(f"gives a scan the length {steps!r}", "Pass a whole number.", ValueError)

    def pair(carry: Any, x: Any) -> Any:
        result = f(carry, x)
        if not isinstance(result, tuple | list) or len(result) != 2:
            complain("has a scan whose step does not give a pair", "Return `(carry, y)`.")
        return result

    rows = [Abstract(ArrayType(x.shape[1:], x.dtype)) for x in sequences]
    step = _TracedBody(pair, init, structure.build(rows))
    emit = checkpointed_scan if static(checkpoint) else control.scan
    last, stacked = emit(step, step.starts, sequences, int(steps), bool(static(reverse)))
    return step.carry(last), step.stacked(stacked)


def _fori_loop(body: Function, lower: Any, upper: Any, init: Any) -> Any:
    bounds = [to_value(lower), to_value(upper)]
    if any(x.shape or x.dtype.kind not in "iu" for x in bounds):
        complain(f"has a loop from {bounds[0].type} to {bounds[1].type}", "Pass two integers.")
    limits: Sequence[Any] = [ops.convert(x, INDEX) for x in bounds]
    step = _TracedBody(lambda carry, k: (body(k, carry), None), init, _COUNTER)
    trace = current_trace()
    if all(trace.dependence(x) is Dependence.CONSTANT for x in bounds):
        limits = [int(trace.concrete(x)) for x in limits]
    start, stop = limits
    last, _ = control.counted_loop(start, stop, lambda k, state, _: step(state, [k]), step.starts)
    return step.carry(last)


def _while_loop(body: Function, condition: Function, init: Any) -> Any:
    step = _TracedBody(lambda carry, _: (body(carry), None), init, None)
    test = trace_subgraph(lambda carry: wrap(_flag(condition(carry))), (step.carry_type,))

    def holds(carries: Values) -> Value:
        return inline(test.graph, [*carries, *test.captured])[0]

    def again(carries: Values) -> tuple[Value, Values]:
        following, _ = step(carries, [])
        return holds(following), following

    return step.carry(control.while_loop(holds(step.starts), again, step.starts))


def _cond(if_true: Function, if_false: Function, test: Any, *operands: Any) -> Any:
    flag, values = _flag(test), list(map(to_value, trees.flatten(operands)[0]))
    first, second = (trace_subgraph(arm, operands) for arm in (if_true, if_false))
    remedy = "Both arms must give the same structure, shapes and dtypes."
    order = leaf_order(second.structure, first.structure)
    if order is None:
        complain(f"has a cond whose arms give {first.structure} and {second.structure}", remedy)
    kinds = []
    for name, leaf, k in zip(first.structure.names("result"), first.results, order, strict=True):
        one, other = abstract(leaf), abstract(second.results[k])
        kind = common_type(one, other)
        if kind is None:
            complain(f"has a cond whose arms give `{name}` as {one.type} and {other.type}", remedy)
        kinds.append(kind)

    def run(arm: Subgraph, positions: Sequence[int]) -> Values:
        outputs = inline(arm.graph, [*values, *arm.captured])
        leaves = wrap_all(outputs, arm.results)  # a Python int is checked where it is narrowed
        return [to_value(leaves[k], x.type.dtype) for k, x in zip(positions, kinds, strict=True)]

    results = control.cond(flag, lambda: run(first, range(len(kinds))), lambda: run(second, order))
    return first.structure.build(wrap_all(results, kinds))


def _flag(test: Any) -> Value:
    if not isinstance(test, np.ndarray | np.generic | int | float) or to_value(test).size != 1:
        found = to_value(test).type if isinstance(test, np.ndarray) else test.__class__.__name__
        complain(f"tests a {found}", "Give one truth value, for instance with np.any or np.all.")
    return ops.reshape(ops.convert(to_value(test), BOOL), ())
