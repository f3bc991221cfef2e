"""From a model's nodes to the steps that run them. A node that makes no sense raises `Damaged`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, defs, helper

from tracejit.ir import Source, Value
from tracejit.onnx.files import Damaged, to_array
from tracejit.onnx.operators import EXPANDED, find_operator
from tracejit.onnx.schemas import TENSORS, check_form, constraints
from tracejit.onnx.steps import BoundNode, NodeSequence
from tracejit.onnx.support import STANDARD_DOMAINS
from tracejit.tracing.array import to_value


class Reader(NamedTuple):
    """Turns the protocol buffers of the model in `file` into blocks."""

    file: Path
    opset: int

    def block(self, graph: GraphProto, outer: Collection[str]) -> NodeSequence:
        folder = self.file.parent
        initializers = {x.name: to_array(x, folder) for x in graph.initializer}
        initializers.update({x.values.name: to_array(x, folder) for x in graph.sparse_initializer})
        inputs = [x.name for x in graph.input if x.name not in initializers]
        defined, steps = {"", *outer, *inputs, *initializers}, []
        for number, node in enumerate(graph.node):
            label = f"the {node.op_type} node " + (repr(node.name) if node.name else f"{number}")
            if undefined := [name for name in node.input if name not in defined]:
                raise Damaged(f"{label} reads {undefined[0]!r}, which nothing before it defines")
            if repeated := [name for name in node.output if name and name in defined]:
                raise Damaged(f"{label} defines {repeated[0]!r} a second time")
            check_form(node, self.opset, label)
            steps.append(self._step(node, label, Source(self.file.name, number), defined))
            defined.update(node.output)
        outputs = [x.name for x in graph.output]
        if undefined := [name for name in outputs if not name or name not in defined]:
            raise Damaged(f"nothing defines its output {undefined[0]!r}")
        return NodeSequence(initializers, steps, outputs, inputs)

    def _step(
        self, node: NodeProto, label: str, source: Source | None, defined: Collection[str]
    ) -> BoundNode:
        kind, attributes = node.op_type, {}
        function: Callable[..., Any]
        if operator := find_operator(kind, self.opset):
            function, static = operator, operator.static
            attributes = {x.name: self._attribute(x, defined) for x in node.attribute}
            if "use" in operator.parameters:
                attributes["use"] = None
        elif kind in EXPANDED:
            # A copy, since a part of a message keeps the whole model alive.
            own = NodeProto.FromString(node.SerializeToString())
            function, static = functools.partial(self._expand, own), EXPANDED[kind]
        else:
            raise NotImplementedError(f"{label} needs {kind}, which tracejit lacks")
        inputs, wanted = list(node.input), constraints(kind, self.opset)
        outputs = list(node.output)
        return BoundNode(kind, label, source, function, attributes, inputs, wanted, static, outputs)

    def _attribute(self, attribute: AttributeProto, defined: Collection[str]) -> Any:
        item = helper.get_attribute_value(attribute)
        if attribute.type in TENSORS:
            return to_array(item, self.file.parent)
        if attribute.type == AttributeProto.GRAPH:
            return self.block(item, defined)
        if attribute.type == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in item]
        return item.decode(errors="replace") if isinstance(item, bytes) else item

    def _expand(self, node: NodeProto, *operands: Any) -> list[Any]:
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
        steps, defined = [], set(given)
        for inner in function.node:
            bound = _bound(inner, settings, absent)
            steps.append(reader._step(bound, f"its {inner.op_type}", None, defined))
            defined.update(inner.output)
        return NodeSequence({}, steps, list(function.output)).results(given)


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
