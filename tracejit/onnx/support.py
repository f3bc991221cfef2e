"""Finds all that a model needs and tracejit lacks, so that one error can list it."""

from collections import Counter

from onnx import ModelProto, NodeProto, TensorProto

from tracejit.onnx.files import DTYPES, NARROW, dtype_name, parts_of
from tracejit.onnx.operators import EXPANDED, find_operator

STANDARD_DOMAINS = ("", "ai.onnx")
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_datatype", "output_dtype", "softmax_precision")
_WIDENING = ("Cast", "DequantizeLinear")


def unsupported(model: ModelProto, opset: int) -> list[str]:
    """A line of an error message for each kind of thing."""
    graph = model.graph
    parts = list(parts_of(graph))
    nodes = [part for part in parts if isinstance(part, NodeProto)]
    operators = Counter(filter(None, (_missing_operator(node, opset) for node in nodes)))
    interface = [*graph.input, *graph.output]
    attributes = [a for node in nodes if node.domain in STANDARD_DOMAINS for a in node.attribute]
    # What any other node does with a narrow weight would depend on the type that it has lost.
    widened = {name for node in nodes if node.op_type in _WIDENING for name in node.input}
    widened -= {name for node in nodes if node.op_type not in _WIDENING for name in node.input}
    tensors = [part for part in parts if isinstance(part, TensorProto)]
    codes = {
        *(x.data_type for x in tensors if x.data_type not in NARROW or x.name not in widened),
        *(x.type.tensor_type.elem_type for x in interface if x.type.tensor_type.elem_type),
        *(
            a.i
            for a in attributes
            if a.name in _DTYPE_ATTRIBUTES and (a.i or a.name != "output_dtype")
        ),
    }
    kinds = {x.type.WhichOneof("value") or "tensor_type" for x in interface} - {"tensor_type"}
    found = {
        "operators": [f"{name} ({n} nodes)" if n > 1 else name for name, n in operators.items()],
        "dtypes": [dtype_name(code) for code in codes - DTYPES.keys()],
        "inputs or outputs that are not tensors": [kind.removesuffix("_type") for kind in kinds],
    }
    return [f"{what}: {', '.join(sorted(names))}" for what, names in found.items() if names]


def _missing_operator(node: NodeProto, opset: int) -> str | None:
    if node.domain not in STANDARD_DOMAINS:
        return f"{node.domain}.{node.op_type}"
    if node.op_type in EXPANDED:
        return None
    operator = find_operator(node.op_type, opset)
    if operator is None:
        return node.op_type
    if unknown := [a.name for a in node.attribute if a.name not in operator.parameters]:
        return f"{node.op_type} with the attribute {unknown[0]}"
    return None
