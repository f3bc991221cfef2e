"""What every primitive declares: its type rule, NumPy evaluation, derivative and batching rule.

Rules emit ordinary IR, so derivatives of any order follow. A tangent or cotangent that is known to
be zero is None; any other has the shape and dtype of the value that it belongs to.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tracejit.ir import Builder, Operation, Value, emit, replay
from tracejit.ir.graph import Kind

Array = NDArray[Any]
Values = Sequence[Value]
Tangents = Sequence[Value | None]
Flags = Sequence[bool]

BOOL = np.dtype(np.bool_)
INDEX = np.dtype(np.int64)
DTYPE_CODES = "?bBhHiIlLqQfdFD"  # the dtypes that compiled code has
WIDER: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.complex64): np.dtype(np.complex128),
}
_NUMPY_RUN = 4096  # the longest sum in single precision that is left to NumPy


class Primitive(Operation):
    def evaluate(self, *operands: Array) -> Sequence[Array]:
        """The results, by NumPy. Operands are never written to; results may be views of them."""
        raise NotImplementedError

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        """The tangent of each output. At least one of `tangents` is not None."""
        raise NotImplementedError(f"{type(self).__name__} has no derivative")

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        """The cotangent of each wanted input. By default, the transpose of `jvp`."""
        with Builder() as local:
            seeds = [
                local.add_input(value.type) if want else None
                for value, want in zip(inputs, wanted, strict=True)
            ]
            tangents = self.jvp(inputs, outputs, seeds)
        totals = _transpose(local, list(zip(tangents, cotangents, strict=True)))
        return [totals.get(seed) if seed else None for seed in seeds]

    def batch(self, inputs: Values, batched: Flags) -> Values:
        """The outputs with a new leading axis, given that the `batched` inputs have one."""
        raise NotImplementedError(f"{type(self).__name__} cannot be batched")

    def sum_into(self, total: Value, inputs: Values) -> Value | None:
        """`total` plus this node's result, if there is a cheaper way than adding the two."""
        return None

    def __call__(self, *inputs: Value) -> Value:
        """Emit a primitive that has one result."""
        (result,) = emit(self, *inputs)
        return result


class Linear(Primitive):
    """A primitive that is linear in its first operand, and has no derivative in the others."""

    def transpose(self, cotangent: Value, *inputs: Value) -> Value:
        raise NotImplementedError

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return [self(tangents[0], *inputs[1:]) if tangents[0] else None]

    def vjp(self, inputs: Values, outputs: Values, cotangents: Tangents, wanted: Flags) -> Tangents:
        first = self.transpose(cotangents[0], *inputs) if cotangents[0] and wanted[0] else None
        return [first, *[None] * (len(inputs) - 1)]


def producer(value: Value, kind: type[Kind]) -> Kind | None:
    """The operation that made `value`, if it is of this kind."""
    node = value.node
    return node.operation if node and isinstance(node.operation, kind) else None


def operands(value: Value) -> tuple[Value, ...]:
    """The inputs of the node that made `value`."""
    return value.node.inputs if value.node else ()


def is_differentiable(value: Value) -> bool:
    return value.dtype.kind in "fc"


def summing_dtype(dtype: np.dtype[Any], terms: int) -> np.dtype[Any]:
    """The dtype for NumPy to evaluate a sum in: it is pairwise only along a contiguous axis."""
    return WIDER.get(dtype, dtype) if terms > _NUMPY_RUN else dtype


def accumulate(total: Value | None, term: Value | None) -> Value | None:
    """The sum of two tangents or cotangents. Indexed additions cost only what they touch."""
    from tracejit.ops.elementwise import apply  # elementwise builds on this module

    if total is None or term is None:
        return total or term
    for dense, sparse in ((total, term), (term, total)):
        primitive = producer(sparse, Primitive)
        if primitive and (result := primitive.sum_into(dense, operands(sparse))):
            return result
    return apply("add", total, term)


def _transpose(
    local: Builder, seeds: Sequence[tuple[Value | None, Value | None]]
) -> dict[Value, Value | None]:
    """Run backward through the nodes of `local` that depend, linearly, on its inputs."""
    linear: set[Value] = set(local.inputs)
    known: dict[Value, Value] = {}
    for node in local.nodes:
        if linear.isdisjoint(node.inputs):
            results = replay(node, [known.get(value, value) for value in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        else:
            linear.update(node.outputs)
    totals: dict[Value, Value | None] = {}
    for tangent, cotangent in seeds:
        if tangent:
            totals[tangent] = accumulate(totals.get(tangent), cotangent)
    for node in reversed(local.nodes):
        cotangents = [totals.get(value) for value in node.outputs]
        if any(cotangents) and not linear.isdisjoint(node.outputs):
            assert isinstance(node.operation, Primitive)
            inputs = [known.get(value, value) for value in node.inputs]
            wanted = [value in linear for value in node.inputs]
            terms = node.operation.vjp(inputs, node.outputs, cotangents, wanted)
            for value, term in zip(node.inputs, terms, strict=True):
                totals[value] = accumulate(totals.get(value), term)
    return totals
