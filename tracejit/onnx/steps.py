"""A model ready to trace: blocks of steps, each of which calls an operator's NumPy code on tracers.

Every tensor is traced, shapes too. Where an operator needs contents, as Reshape does, the trace
computes them, and guards them unless they follow from shapes and constants alone.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tracejit import ops
from tracejit.ir import Source, Value, current_builder
from tracejit.onnx.operators import Use
from tracejit.onnx.schemas import Constraint, check_dtypes
from tracejit.ops.primitive import Array
from tracejit.tracing.array import ArrayTracer, to_value

_MISFITS = (ValueError, TypeError, IndexError, ArithmeticError)


class BoundNode(NamedTuple):
    """An input or output that the node leaves out is named "".

    static  The positions of the inputs whose contents the function needs.
    """

    kind: str
    label: str
    source: Source | None
    function: Callable[..., Any]
    attributes: dict[str, Any]
    inputs: list[str]
    constraints: Sequence[Constraint]
    static: Collection[int]
    outputs: list[str]

    @property
    def static_inputs(self) -> list[str]:
        return [name for k, name in enumerate(self.inputs) if k in self.static]

    @property
    def reads(self) -> list[str]:
        """Its inputs, and all that its subgraphs read."""
        names = list(self.inputs)
        for block in self.attributes.values():
            if isinstance(block, NodeSequence):
                names += [*block.outputs, *(name for step in block.steps for name in step.reads)]
        return names

    def run(self, values: Mapping[str, Value]) -> dict[str, Value]:
        builder = current_builder()
        builder.source = self.source or builder.source
        try:
            results = self._call(values)
            if any(self.outputs[len(results) :]):
                raise ValueError(f"it gives {len(results)} outputs, not {len(self.outputs)}")
            return {k: _checked(x) for k, x in zip(self.outputs, results, strict=False) if k}
        except (*_MISFITS, MemoryError) as error:
            types = ", ".join(str(values[name].type) for name in self.inputs if name)
            kept = (kind for kind in (IndexError, MemoryError) if isinstance(error, kind))
            raise next(kept, ValueError)(f"{self.label} cannot take ({types}): {error}") from error

    def _call(self, values: Mapping[str, Value]) -> Sequence[Any]:
        check_dtypes(self.constraints, [values[k].dtype if k else None for k in self.inputs])
        operands: list[Any] = [ArrayTracer(values[k]) if k else None for k in self.inputs]
        settings = {
            key: functools.partial(item.results, values) if isinstance(item, NodeSequence) else item
            for key, item in self.attributes.items()
        }
        if "use" in settings:
            settings["use"] = Use([x.dtype for x in operands if x is not None], len(self.outputs))
        for k in self.static:
            if k < len(operands) and operands[k] is not None:
                operands[k] = operands[k].concrete().tolist()
        results = self.function(*operands, **settings)
        return results if type(results) in (tuple, list) else [results]


class NodeSequence(NamedTuple):
    """The model's graph, a branch of an If, or the body of a function."""

    initializers: dict[str, Array]
    steps: list[BoundNode]
    outputs: list[str]

    def run(self, given: Mapping[str, Value]) -> dict[str, Value]:
        """Every tensor, by name."""
        values = {**given, **{name: ops.constant(x) for name, x in self.initializers.items()}}
        for step in self.steps:
            values.update(step.run(values))
        return values

    def results(self, given: Mapping[str, Value]) -> list[ArrayTracer | None]:
        values = self.run(given)
        return [ArrayTracer(values[name]) if name in values else None for name in self.outputs]


def _checked(result: Any) -> Value:
    """Nothing is allocated yet, so nothing else would notice a shape that no array can have."""
    value = to_value(result)
    span = math.prod(filter(None, value.shape)) * value.dtype.itemsize
    if min(value.shape, default=0) < 0 or span > sys.maxsize:
        raise ValueError(f"its result would have the shape {value.shape}")
    return value
