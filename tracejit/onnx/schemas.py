"""Holds a node to the standard's schema for it: its form at the load, and its dtypes in a trace.

NumPy would compute something for many a node that has no meaning, so operators rely on this.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, NodeProto, checker, defs, helper

from tracejit.onnx.files import Damaged

TENSORS = (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR)

# Runtimes disagree on what these mean when they are neither 0 nor 1.
_FLAGS = frozenset(
    {"allowzero", "antialias", "ceil_mode", "count_include_pad", "exclude_outside", "exclusive"}
    | {"fmod", "keepdims", "largest", "noop_with_empty_axes", "reverse", "select_last_index"}
    | {"align_corners", "center_point_box", "input_forget", "layout", "new_axis", "onesided"}
    | {"storage_order", "training_mode", "upper"}
)
# From an old opset, the converter gives these float32 bounds or fill whatever the data's dtype.
_CONVERTED_LOOSELY = ("Clip", "Pad")
_KINDS = {"bool": "b", "int": "iu", "uint": "iu", "float": "f", "double": "f", "complex": "c"}


class Constraint(NamedTuple):
    """Inputs with the same `variable` have one dtype, of one of these `kinds`.

    A sequence has the kind "s", and an empty `variable` ties an input to no other.
    The standard also lists the widths, but any width has a meaning, and float64 helps in testing.
    """

    name: str
    variable: str
    kinds: str


def check_form(node: NodeProto, opset: int, label: str) -> None:
    """Raises `Damaged`. The tensors and subgraphs that the node holds are not looked into."""
    if not defs.has(node.op_type, opset):
        raise Damaged(f"opset {opset} has no {node.op_type}")
    schema = defs.get_schema(node.op_type, opset)
    if fault := _fault(node, schema) or _checkers_fault(node, schema, opset):
        raise Damaged(f"{label} is malformed ({fault})")


def _fault(node: NodeProto, schema: Any) -> str | None:
    declared = schema.attributes
    for attribute in node.attribute:
        name = attribute.name
        if name not in declared or attribute.type != declared[name].type or attribute.ref_attr_name:
            return f"it has no attribute {name!r} of this type"
        if name in _FLAGS and attribute.i not in (0, 1):
            return f"{name} must be 0 or 1, not {attribute.i}"
    for position, name in enumerate(node.input):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)] if schema.inputs else None
        if formal and not name and formal.option != defs.OpSchema.FormalParameterOption.Optional:
            return f"it leaves out the input {formal.name!r}"
    return None


def _checkers_fault(node: NodeProto, schema: Any, opset: int) -> str | None:
    """The checker would refuse a deprecated operator, and look for a tensor's external data."""
    if schema.deprecated or any(x.type in (*TENSORS, AttributeProto.GRAPH) for x in node.attribute):
        return None
    bare = helper.make_node(node.op_type, node.input, node.output)
    bare.attribute.extend(node.attribute)
    context = checker.C.CheckerContext()
    context.ir_version = checker.DEFAULT_CONTEXT.ir_version
    context.opset_imports = {"": opset}
    try:
        checker.check_node(bare, context)
    except checker.ValidationError as error:
        return str(error).splitlines()[0]
    return None


@functools.cache
def constraints(operator: str, opset: int) -> list[Constraint]:
    """One for each formal input. The last also covers any further inputs."""
    found = []
    for formal in defs.get_schema(operator, opset).inputs:
        names = {name.removeprefix("tensor(").rstrip("0123456789)") for name in formal.types}
        kinds = "".join(kind for name, kind in _KINDS.items() if name in names)
        kinds += "f" * any(name.startswith("float") for name in names)  # those of 8 bits or less
        kinds += "s" * any(name.startswith("seq(") for name in formal.types)
        # A fixed type, such as "tensor(int64)", ties no two inputs together.
        is_alone = "(" in formal.type_str or operator in _CONVERTED_LOOSELY
        variable = formal.name if is_alone else formal.type_str
        found.append(Constraint(formal.name, variable if formal.is_homogeneous else "", kinds))
    return found


def check_dtypes(wanted: Sequence[Constraint], operands: Sequence[Any]) -> None:
    """ONNX never promotes, so a model that mixes dtypes is wrong. None is an input left out."""
    bound: dict[str, np.dtype[Any]] = {}
    for position, operand in enumerate(operands if wanted else ()):
        if operand is None:
            continue
        name, variable, kinds = wanted[min(position, len(wanted) - 1)]
        if isinstance(operand, tuple):
            if "s" not in kinds:
                raise TypeError(f"its input {name!r} cannot be a sequence")
        elif operand.dtype.kind not in kinds:
            raise TypeError(f"its input {name!r} cannot be {operand.dtype}")
        elif variable and bound.setdefault(variable, operand.dtype) != operand.dtype:
            raise TypeError("their dtypes differ")
