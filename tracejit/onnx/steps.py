"""A model ready to trace: blocks of steps, each of which calls an operator's NumPy code on tracers.

Every tensor is traced, shapes too. Where an operator needs contents, as Reshape does, the trace
computes them, and guards them unless they follow from shapes and constants alone.
"""

from __future__ import annotations

import functools
import hashlib
import math
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tracejit import ops
from tracejit.graph.graph import SEED
from tracejit.ir import Source, Value, current_builder
from tracejit.onnx.operators.draws import hashed
from tracejit.onnx.operators.registry import MISFITS, TensorSequence, Use
from tracejit.onnx.schemas import Constraint, check_dtypes
from tracejit.ops.primitive import Array
from tracejit.tracing.array import ArrayTracer, to_value

# By name, the IR value of each tensor, or a tuple of them for a sequence.
Scope = Mapping[str, Any]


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
        for block in self.blocks:
            names += [*block.outputs, *(name for step in block.steps for name in step.reads)]
        return names

    @property
    def blocks(self) -> list[NodeSequence]:
        return [item for item in self.attributes.values() if isinstance(item, NodeSequence)]

    def run(self, values: Scope) -> dict[str, Any]:
        builder = current_builder()
        builder.source = self.source or builder.source
        try:
            results = self._call(values)
            if any(self.outputs[len(results) :]):
                raise ValueError(f"it gives {len(results)} outputs, not {len(self.outputs)}")
            return {k: _checked(x) for k, x in zip(self.outputs, results, strict=False) if k}
        except (*MISFITS, MemoryError) as error:
            types = ", ".join(_described(values[name]) for name in self.inputs if name)
            kept = (kind for kind in (IndexError, MemoryError) if isinstance(error, kind))
            raise next(kept, ValueError)(f"{self.label} cannot take ({types}): {error}") from error

    def _call(self, values: Scope) -> Sequence[Any]:
        operands: list[Any] = [_operand(values[k]) if k else None for k in self.inputs]
        check_dtypes(self.constraints, operands)
        settings = {
            key: functools.partial(self._enter, item, values)
            if isinstance(item, NodeSequence)
            else item
            for key, item in self.attributes.items()
        }
        if "use" in settings:
            dtypes = [x.dtype for x in operands if type(x) is ArrayTracer]
            settings["use"] = Use(dtypes, len(self.outputs), functools.partial(self._key, values))
        for k in self.static:
            if k < len(operands) and operands[k] is not None:
                operands[k] = operands[k].concrete().tolist()
        results = self.function(*operands, **settings)
        return results if type(results) in (tuple, list) else [results]

    def _enter(self, block: NodeSequence, outer: Scope, *operands: Any, number: Any = 0) -> Any:
        """The results of one of its subgraphs, in the pass that has this number."""
        if len(operands) != len(block.inputs):
            raise ValueError(f"its subgraph takes {len(block.inputs)} inputs, not {len(operands)}")
        given = dict(zip(block.inputs, map(_checked, operands), strict=True))
        if SEED in outer:
            given[SEED] = to_value(hashed(self._key(outer), ArrayTracer(to_value(number))))
        return block.results({**outer, **given})

    def _key(self, values: Scope) -> Any:
        """Nodes that have the same `seed` attribute share a stream. Any other has its own."""
        identity = repr(self.attributes.get("seed", self.outputs)).encode()
        stream = np.frombuffer(hashlib.sha256(identity).digest(), "<u8")[0]
        return hashed(ArrayTracer(values[SEED]), ArrayTracer(ops.constant(stream)))


class NodeSequence(NamedTuple):
    """The model's graph, a branch of an If, or the body of a loop or a function."""

    initializers: dict[str, Array]
    steps: list[BoundNode]
    outputs: list[str]
    inputs: Sequence[str] = ()

    @property
    def nested_steps(self) -> list[BoundNode]:
        """Its steps, each after those of its subgraphs."""
        found = []
        for step in self.steps:
            found += [*(inner for block in step.blocks for inner in block.nested_steps), step]
        return found

    def run(self, given: Scope) -> dict[str, Any]:
        """Every tensor, by name."""
        values = {**given, **{name: ops.constant(x) for name, x in self.initializers.items()}}
        for step in self.steps:
            values.update(step.run(values))
        return values

    def results(self, given: Scope) -> list[Any]:
        values = self.run(given)
        return [_operand(values[name]) if name in values else None for name in self.outputs]


def _operand(item: Any) -> Any:
    return ArrayTracer(item) if isinstance(item, Value) else TensorSequence(map(ArrayTracer, item))


def _described(item: Any) -> str:
    return str(item.type) if isinstance(item, Value) else f"a sequence of {len(item)}"


def _checked(result: Any) -> Any:
    """Nothing is allocated yet, so nothing else would notice a shape that no array can have."""
    if isinstance(result, TensorSequence):
        return tuple(map(_checked, result))
    value = to_value(result)
    span = math.prod(filter(None, value.shape)) * value.dtype.itemsize
    if min(value.shape, default=0) < 0 or span > sys.maxsize:
        raise ValueError(f"its result would have the shape {value.shape}")
    return value
