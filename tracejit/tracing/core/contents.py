"""What the values of a graph under construction hold in this call, and what they depend on.

Both are worked out on demand, so a program whose intermediates fit in memory only when fused can
still be traced.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import Node, Value
from tracejit.ops.calls import Call
from tracejit.ops.devices import on_host
from tracejit.ops.interpreter import evaluate
from tracejit.ops.primitive import Array
from tracejit.ops.sites import Site, take_site
from tracejit.ops.traps import Delivery, delivery
from tracejit.tracing.core.handlers import Trial, users_handlers
from tracejit.tracing.core.refusal import raise_refusal, refuse
from tracejit.tracing.core.stacks import traced_depth
from tracejit.tracing.core.tracebacks import show_users_frames
from tracejit.transforms.autodiff.zeros import needs_rerun, slice_behind, with_structural_zeros
from tracejit.transforms.calls import inline_calls

KEPT_BYTES = 1 << 28
# The text of an OverflowError that Python would not have raised, and so no handler is meant for.
INT_TOO_LARGE = "a Python int does not fit in the 64 bits that compiled code gives it"


class Dependence(IntEnum):
    """The least that a value depends on. Random draws count as arguments: each call has its own."""

    CONSTANT = 0
    CAPTURED = 1
    ARGUMENT = 2


class Contents:
    """
    aliases  For an input of a subgraph, the outer value that it stands for, if one does.
    trials   The errors that `run` raised, and that a handler inside a subgraph may be meant for.
    callbacks
             The calls of real code that stand under such a handler. Their errors have no site.
    delivery If set, `run` reports floating-point errors to the user's handlers.
    reported The last node that did.
    overflow The first error of an int that has outgrown 64 bits. It ends the call, caught or not.
    """

    def __init__(self) -> None:
        self.aliases: dict[Value, Value] = {}
        self.trials: list[Trial] = []
        self.callbacks: list[Site] = []
        self.delivery: Delivery | None = None
        self.reported: Node | None = None
        self.overflow: Exception | None = None
        self._inputs: dict[Value, Array] = {}
        self._computed: dict[Value, Array] = {}
        self._computed_bytes = 0
        self._dependence: dict[Value, Dependence] = {}

    def add_input(self, value: Value, contents: Array, dependence: Dependence) -> None:
        self._inputs[value] = contents
        self._dependence[value] = dependence

    def dependence(self, value: Value) -> Dependence:
        known, pending = self._dependence, [value]
        while value not in known:
            top = pending[-1]
            operands = self.operands(top)
            if top.node is None and top.dtype.kind in "fc" and top not in known:
                known[pending.pop()] = Dependence.ARGUMENT  # a subgraph's, and so differentiated
            elif missing := [x for x in operands if x not in known]:
                pending += missing
            elif top.node or operands:
                known[pending.pop()] = max(map(known.__getitem__, operands), default=Dependence(0))
            else:
                known[pending.pop()] = Dependence.ARGUMENT
        return known[value]

    def of(self, value: Value) -> Array:
        """The contents, which the caller must not write to."""
        inputs, computed, pending = self._inputs, self._computed, [value]
        while pending:
            top = pending[-1]
            if top in inputs or top in computed:
                pending.pop()
            elif missing := [
                x for x in self.operands(top) if x not in inputs and x not in computed
            ]:
                pending += missing
            elif top.node:
                self._evaluate(top.node)
            elif top in self.aliases:
                self._keep(top, self._known(self.aliases[top]))
            else:
                refuse(
                    "needs a value in Python that differs from step to step of a compiled loop,"
                    " or from row to row under vmap",
                    "Use np.where or tracejit.cond in place of the Python test.",
                )
        result = self._known(value)
        while self._computed_bytes > KEPT_BYTES:
            self._computed_bytes -= computed.pop(next(iter(computed))).nbytes
        return result

    def inputs_behind(self, value: Value) -> list[Value]:
        """The inputs of the whole graph that `value` is computed from."""
        seen, pending = {value: None}, [value]
        while pending:
            fresh = [x for x in self.operands(pending.pop()) if x not in seen]
            seen.update(dict.fromkeys(fresh))
            pending += fresh
        return [x for x in seen if x in self._inputs]

    def run(self, node: Node) -> None:
        """Evaluate `node` for the error that it may raise."""
        try:
            exact = self._with_zeros(node, list(map(self.of, node.inputs)))
            results = _evaluate(*exact, self.delivery or True)
            for value, result in zip(node.outputs, results, strict=True):
                self._keep(value, np.asarray(result))
        except Exception as error:
            if is_int_too_large(error):
                self.overflow = self.overflow or error
            if site := take_site(error):
                if users_handlers(site) and not isinstance(error, TraceError):
                    self.trials.append(Trial(site, error))
                show_users_frames(site.mark(error), traced_depth())
            else:
                self.trials += [Trial(x, error) for x in self.callbacks if users_handlers(x)]
            if isinstance(error, TraceError):
                raise_refusal(error)
            raise
        finally:
            if self.delivery and self.delivery.finish():
                self.reported = node

    def operands(self, value: Value) -> tuple[Value, ...]:
        if value.node:
            return value.node.inputs
        return (self.aliases[value],) if value in self.aliases else ()

    def _known(self, value: Value) -> Array:
        if value not in self._inputs:
            return self._computed[value]
        self._inputs[value] = on_host(self._inputs[value])  # a device's is copied only if needed
        return self._inputs[value]

    def _with_zeros(self, node: Node, operands: list[Array]) -> tuple[Node, list[Array]]:
        """The node, or one in its place with structural zeros, if a derivative may need them."""
        if not (node.outputs and needs_rerun(node, operands)):
            return node, operands
        graph, inputs = slice_behind(node.outputs, self.operands)
        rerun = Call(with_structural_zeros(inline_calls(graph)))
        return Node(rerun, tuple(inputs), node.source, False), list(map(self.of, inputs))

    def _evaluate(self, node: Node) -> None:
        exact = self._with_zeros(node, list(map(self._known, node.inputs)))
        results = _evaluate(*exact, traps=False)
        for value, result in zip(node.outputs, results, strict=True):
            self._keep(value, np.asarray(result))

    def _keep(self, value: Value, contents: Array) -> None:
        if value not in self._computed:
            self._computed[value] = contents
            self._computed_bytes += contents.nbytes


def is_int_too_large(error: Exception | None) -> bool:
    return type(error) is OverflowError and error.args == (INT_TOO_LARGE,)


def _evaluate(node: Node, operands: Sequence[Array], traps: Delivery | bool) -> Sequence[Array]:
    token = delivery.set(traps)
    try:
        with np.errstate(all="ignore"):
            return evaluate(node.operation, operands)
    finally:
        delivery.reset(token)
