"""From a model's file to a `Graph`, whose program runs the model's nodes on tracers.

An initializer that sets a shape, such as that of a Reshape, is a constant of the program. It is in
`params` like the others, and a call that passes other contents for it raises.
"""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from onnx import ModelProto, ValueInfoProto, defs, inliner, shape_inference, version_converter

from tracejit import ops
from tracejit.graph.graph import SEED, Graph
from tracejit.graph.program import Named, Program
from tracejit.graph.signature import InputType, check_types, listed
from tracejit.ir import ArrayType, Value
from tracejit.onnx.files import DTYPES, Damaged, read_model
from tracejit.onnx.nodes import Reader
from tracejit.onnx.operators.draws import DRAWING
from tracejit.onnx.steps import NodeSequence
from tracejit.onnx.support import STANDARD_DOMAINS, unsupported
from tracejit.ops.checks import escaped
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Array

OLDEST_OPSET = 11
_READS_ONLY_SHAPES = ("Shape", "Size")
# How many of the first inputs decide which nodes run.
_CONTROLLING = {"If": 1, "Loop": 2}


def load_graph(path: str | os.PathLike[str], shapes: Mapping[str, Sequence[int]]) -> Graph:
    file = Path(path)
    try:
        model, opset = _normalised(read_model(file), file)
        if lacking := unsupported(model, opset):
            lines = "".join(f"\n  {line}" for line in lacking)
            raise NotImplementedError(f"{file} needs what tracejit does not support:{lines}")
        block = Reader(file, opset).block(model.graph, ())
        params = block.initializers
        inputs = {x.name: _declared(x) for x in model.graph.input if x.name not in params}
    except Damaged as error:
        raise ValueError(f"{file} is not a valid ONNX model: {error}") from error.__cause__
    inputs.update(_fixed(inputs, shapes))
    inputs.update({name: InputType(x.shape, x.dtype) for name, x in params.items()})
    if is_random := _draws(block):
        inputs[SEED] = InputType((), np.dtype(np.int64))
    constants = {name: params[name].copy() for name in _shaping(block)}
    emit = functools.partial(_emit, block._replace(initializers={}), constants)
    outputs = tuple(dict.fromkeys(block.outputs))
    return Graph(Program(emit, inputs, outputs, is_random=is_random), params)


def _emit(block: NodeSequence, constants: Mapping[str, Array], given: Named) -> Named:
    fixed = {name: _constant(name, contents, given) for name, contents in constants.items()}
    values = block.run({**given, **fixed})
    if sequences := [name for name in block.outputs if not isinstance(values[name], Value)]:
        raise NotImplementedError(f"the output {listed(sequences)} is a sequence, not a tensor")
    return {name: value for name, value in values.items() if isinstance(value, Value)}


def _draws(block: NodeSequence) -> bool:
    """Whether a node may draw random numbers, as a Dropout does unless it is switched off."""
    steps = block.nested_steps
    stored = {x.outputs[0]: x.attributes.get("value", True) for x in steps if x.kind == "Constant"}
    stored.update(block.initializers)
    switches = [name for x in steps if x.kind == "Dropout" for name in x.static_inputs if name]
    return any(x.kind in DRAWING for x in steps) or any(np.any(stored.get(k, 1)) for k in switches)


def _normalised(model: ModelProto, file: Path) -> tuple[ModelProto, int]:
    """The model with its own functions inlined, and an opset that the operators cover."""
    versions = [x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS]
    opset, newest = max(versions, default=OLDEST_OPSET), defs.onnx_opset_version()
    if opset > newest:
        raise NotImplementedError(
            f"{file} has opset {opset}, but the installed onnx package knows only those up to"
            f" {newest}; upgrade it, or export the model with an older opset"
        )
    if model.functions:
        model = _inlined(model, opset)
    if opset >= OLDEST_OPSET:
        return model, opset
    if opset < 9 and any(node.op_type == "Scan" for node in model.graph.node):
        # The converter would drop the batch axis from the model's inputs and outputs.
        raise NotImplementedError(f"{file} has a Scan of opset 8; export it with a newer opset")
    try:
        return version_converter.convert_version(model, OLDEST_OPSET), OLDEST_OPSET
    except Exception as error:  # the converter raises many unrelated classes
        raise NotImplementedError(
            f"{file} has opset {opset}, and cannot be converted to {OLDEST_OPSET}, the oldest that"
            f" tracejit supports ({error}); export the model with a newer opset"
        ) from error


def _inlined(model: ModelProto, opset: int) -> ModelProto:
    imports = [x for function in model.functions for x in function.opset_import]
    try:
        if any(x.domain in STANDARD_DOMAINS and x.version != opset for x in imports):
            model = shape_inference.infer_shapes(model)  # converting a function needs the types
        return inliner.inline_local_functions(model, convert_version=True)
    except Exception as error:  # as for the converter
        raise Damaged(f"its functions cannot be inlined ({error})") from error


def _declared(declaration: ValueInfoProto) -> InputType:
    tensor = declaration.type.tensor_type
    if not tensor.elem_type:
        raise Damaged(f"its input {declaration.name!r} has no type")
    # Exporters also write an unknown length as -1 or "?".
    shape = tuple(
        x.dim_value
        if x.HasField("dim_value") and x.dim_value >= 0
        else x.dim_param.strip("?") or None
        for x in tensor.shape.dim
    )
    return InputType(shape if tensor.HasField("shape") else None, DTYPES[tensor.elem_type])


def _fixed(
    inputs: Mapping[str, InputType], shapes: Mapping[str, Sequence[int]]
) -> dict[str, InputType]:
    """The types of the inputs, given that some have these shapes."""
    if unknown := [name for name in shapes if name not in inputs]:
        raise ValueError(f"shapes names {listed(unknown)}, but the inputs are {listed(inputs)}")
    types = {k: ArrayType(tuple(map(int, shape)), inputs[k].dtype) for k, shape in shapes.items()}
    if any(n < 0 for type in types.values() for n in type.shape):
        raise ValueError(f"shapes has a negative length: {dict(shapes)}")
    check_types({name: inputs[name] for name in types}, types)
    symbols: dict[int | str | None, int] = {
        symbol: n
        for name, type in types.items()
        for symbol, n in zip(inputs[name].shape or (), type.shape, strict=False)
        if isinstance(symbol, str)
    }
    bound = {
        name: InputType(shape and tuple(symbols.get(n, n) for n in shape), dtype)
        for name, (shape, dtype) in inputs.items()
    }
    return bound | {name: InputType(*type) for name, type in types.items()}


def _shaping(block: NodeSequence) -> list[str]:
    """The initializers whose contents are needed to trace, and that no gradient could reach."""
    needed: set[str] = set()
    computed_with = set(block.outputs)
    for step in reversed(block.nested_steps):
        needed.update(step.static_inputs, step.inputs[: _CONTROLLING.get(step.kind, 0)])
        others = [name for name in step.reads if name not in step.static_inputs]
        if not needed.isdisjoint(step.outputs) and step.kind not in _READS_ONLY_SHAPES:
            needed.update(others)
        if not computed_with.isdisjoint(step.outputs):
            computed_with.update(others)
    return [
        name
        for name, array in block.initializers.items()
        if name in needed and (array.dtype.kind in "biu" or name not in computed_with)
    ]


def _constant(name: str, contents: Array, given: Named) -> Value:
    constant = ops.constant(contents)
    message = f"the param {name!r} sets a shape in the model, so it must stay as it was loaded"
    passed, loaded = Term(given[name]), Term(constant)
    is_same = passed.equals(loaded) | (passed.differs(passed) & loaded.differs(loaded))
    ops.check(is_same.value, ValueError, escaped(message))
    return constant
