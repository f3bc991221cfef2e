"""A model's nodes as steps, each of which calls an operator's NumPy code on tracers.

Every tensor is traced, shapes too. Where an operator needs contents, as Reshape does, the trace
computes them, and guards them unless they follow from shapes and constants alone.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, checker, defs, helper

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Source, Value, current_builder
from tracejit.onnx.files import Damaged, to_array
from tracejit.onnx.operators import EXPANDED, Use, find_operator
from tracejit.onnx.support import STANDARD_DOMAINS
from tracejit.ops.primitive import Array
from tracejit.tracing.array import ArrayTracer, to_value

_TENSORS = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)
_MISFITS = (ValueError, TypeError, IndexError, KeyError, ZeroDivisionError, OverflowError)


class Step(NamedTuple):
    """An input or output that the node leaves out is named "". `reads` covers its subgraphs."""

    kind: str
    label: str
    source: Source | None
    function: Callable[..., Any]
    attributes: dict[str, Any]
    inputs: list[str]
    static: Collection[int]
    outputs: list[str]
    reads: list[str]

    @property
    def static_inputs(self) -> list[str]:
        return [name for k, name in enumerate(self.inputs) if k in self.static]

    def run(self, values: Mapping[str, Value]) -> dict[str, Value]:
        builder = current_builder()
        builder.source = self.source or builder.source
        operands: list[Any] = [ArrayTracer(values[k]) if k else None for k in self.inputs]
        settings = {
            key: functools.partial(item.results, values) if isinstance(item, Block) else item
            for key, item in self.attributes.items()
        }
        if "use" in settings:
            settings["use"] = Use([x.dtype for x in operands if x is not None], len(self.outputs))
        try:
            for k in self.static:
                if k < len(operands) and operands[k] is not None:
                    operands[k] = operands[k].concrete().tolist()
            results = self.function(*operands, **settings)
            results = results if type(results) in (tuple, list) else [results]
            if any(self.outputs[len(results) :]):
                raise ValueError(f"it gives {len(results)} outputs, not {len(self.outputs)}")
            return {k: to_value(x) for k, x in zip(self.outputs, results, strict=False) if k}
        except TraceError:
            raise
        except _MISFITS as error:
            types = ", ".join(str(values[name].type) for name in self.inputs if name)
            kind = IndexError if type(error) is IndexError else ValueError
            raise kind(f"{self.label} cannot take ({types}): {error}") from error


class Block(NamedTuple):
    """The model's graph, a branch of an If, or the body of a function."""

    initializers: dict[str, Array]
    steps: list[Step]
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


class Reader(NamedTuple):
    """Turns the protocol buffers of the model in `file` into blocks. Raises `Damaged`."""

    file: Path
    opset: int

    def block(self, graph: GraphProto, outer: Collection[str]) -> Block:
        folder = self.file.parent
        initializers = {x.name: to_array(x, folder) for x in graph.initializer}
        initializers.update({x.values.name: to_array(x, folder) for x in graph.sparse_initializer})
        defined, steps = {"", *outer, *initializers}, []
        for number, node in enumerate(graph.node):
            label = f"the {node.op_type} node " + (repr(node.name) if node.name else f"{number}")
            if undefined := [name for name in node.input if name not in defined]:
                raise Damaged(f"{label} reads {undefined[0]!r}, which nothing before it defines")
            if repeated := [name for name in node.output if name and name in defined]:
                raise Damaged(f"{label} defines {repeated[0]!r} a second time")
            self._check(node, label)
            steps.append(self._step(node, label, Source(self.file.name, number), defined))
            defined.update(node.output)
        outputs = [x.name for x in graph.output]
        if undefined := [name for name in outputs if not name or name not in defined]:
            raise Damaged(f"nothing defines its output {undefined[0]!r}")
        return Block(initializers, steps, outputs)

    def _check(self, node: NodeProto, label: str) -> None:
        """Check a node against its schema, without the tensors and subgraphs that it holds."""
        if not defs.has(node.op_type, self.opset):
            raise Damaged(f"opset {self.opset} has no {node.op_type}")
        if defs.get_schema(node.op_type, self.opset).deprecated:
            return
        bare = helper.make_node(node.op_type, node.input, node.output)
        for attribute in node.attribute:
            if attribute.type in (*_TENSORS, AttributeProto.GRAPH):
                return
            bare.attribute.append(attribute)
        context = checker.C.CheckerContext()
        context.ir_version = checker.DEFAULT_CONTEXT.ir_version
        context.opset_imports = {"": self.opset}
        try:
            checker.check_node(bare, context)
        except checker.ValidationError as error:
            raise Damaged(f"{label} is malformed ({str(error).splitlines()[0]})") from error

    def _step(
        self, node: NodeProto, label: str, source: Source | None, defined: Collection[str]
    ) -> Step:
        inputs, outputs = list(node.input), list(node.output)
        operator = find_operator(node.op_type, self.opset)
        if operator is None:
            if node.op_type not in EXPANDED:
                raise NotImplementedError(f"{label} needs {node.op_type}, which tracejit lacks")
            expand = functools.partial(self._expand, NodeProto.FromString(node.SerializeToString()))
            static = EXPANDED[node.op_type]
            return Step(node.op_type, label, source, expand, {}, inputs, static, outputs, inputs)
        attributes = {x.name: self._attribute(x, defined) for x in node.attribute}
        blocks = [item for item in attributes.values() if isinstance(item, Block)]
        reads = [*inputs, *(k for b in blocks for k in b.outputs)]
        reads += [name for block in blocks for step in block.steps for name in step.reads]
        if "use" in operator.parameters:
            attributes["use"] = None
        static = operator.static
        return Step(
            node.op_type, label, source, operator, attributes, inputs, static, outputs, reads
        )

    def _attribute(self, attribute: AttributeProto, defined: Collection[str]) -> Any:
        item = helper.get_attribute_value(attribute)
        if attribute.type in _TENSORS:
            return to_array(item, self.file.parent)
        if attribute.type == AttributeProto.GRAPH:
            return self.block(item, defined)
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    def _expand(self, node: NodeProto, *operands: Any) -> list[ArrayTracer | None]:
        """Run an operator as the function of other operators that the standard defines it to be."""
        schema = defs.get_schema(node.op_type, self.opset)
        values = [None if x is None else to_value(x) for x in operands]
        if schema.has_context_dependent_function:
            types = [_type_message(value) for value in values]
            body = schema.get_context_dependent_function(node.SerializeToString(), types)
            function = FunctionProto.FromString(body)
        else:
            function = schema.function_body
        if not function.node:
            raise ValueError("the standard does not define it for these inputs and attributes")
        settings = {
            k: x.default_value for k, x in schema.attributes.items() if x.default_value.name
        }
        settings.update({attribute.name: attribute for attribute in node.attribute})
        opset = max(x.version for x in function.opset_import if x.domain in STANDARD_DOMAINS)
        given = {k: x for k, x in zip(function.input, values, strict=False) if x is not None}
        reader, absent = self._replace(opset=opset), set(function.input) - given.keys()
        steps = [
            reader._step(_bound(inner, settings, absent), f"its {inner.op_type}", None, ())
            for inner in function.node
        ]
        return Block({}, steps, list(function.output)).results(given)


def _type_message(value: Value | None) -> bytes:
    if value is None:
        return b""
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_type_proto(code, value.shape).SerializeToString()


def _bound(
    node: NodeProto, settings: Mapping[str, AttributeProto], absent: Collection[str]
) -> NodeProto:
    """A node of a function's body, with the attributes and the absent inputs of the call."""
    inputs = ["" if name in absent else name for name in node.input]
    bound = helper.make_node(node.op_type, inputs, node.output)
    for attribute in node.attribute:
        if not attribute.ref_attr_name or attribute.ref_attr_name in settings:
            bound.attribute.append(settings.get(attribute.ref_attr_name, attribute))
            bound.attribute[-1].name = attribute.name
    return bound
