"""Finds the code of a scalar function: instructions, a written function, or the table's formula."""

from collections.abc import Sequence
from functools import partial

from tracejit.codegen.cpu.assembly import CodeSection, DType, Register, literal
from tracejit.codegen.cpu.scalars import exponential, logarithm, power, trigonometric
from tracejit.codegen.cpu.scalars.flow import Body, call_function, repeat, replace_where
from tracejit.codegen.cpu.scalars.instructions import INSTRUCTIONS, convert, fmod
from tracejit.codegen.cpu.scalars.vector import Vector
from tracejit.ir import Graph, Node
from tracejit.ops.control import Cond, While
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Convert, Map
from tracejit.ops.scalars.formulas import routine_graph
from tracejit.ops.shapes import Constant

_COSTLIEST_INLINED = 100  # above this a call is a small part of the time, and copies slow LLVM

_WRITTEN: dict[str, Body] = {
    "fmod": fmod,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "tanh": exponential.tanh,
    "tanh_complement": exponential.tanh_complement,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "real_power": power.power,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "arctan2": trigonometric.arctan2,
}


def emit_function(block: CodeSection, name: str, operands: Sequence[Register]) -> Register:
    """Apply any function of the table to real operands of equal lanes."""
    return _apply(name, [Vector(block, operand) for operand in operands]).register


def emit_conversion(block: CodeSection, operand: Register, dtype: DType) -> Register:
    return convert(Vector(block, operand), dtype).register


def _apply(name: str, operands: Sequence[Vector]) -> Vector:
    if name in INSTRUCTIONS:
        return INSTRUCTIONS[name](*operands)
    function, last = SCALAR_FUNCTIONS[name], operands[-1]
    if function.expansion:
        return _follow_formula(name, *operands)
    result = last.register._replace(dtype=(function.result or (lambda same: same))(last.dtype))
    attributes = "alwaysinline" if function.cost <= _COSTLIEST_INLINED else "noinline"
    body = _WRITTEN.get(name) or partial(_follow_formula, name)
    return call_function(name, body, operands, result, attributes)


def _follow_formula(name: str, *operands: Vector) -> Vector:
    return _run(routine_graph(name, operands[-1].dtype), operands, operands[0])[0]


def _run(graph: Graph, inputs: Sequence[Vector], model: Vector) -> list[Vector]:
    """Emit a graph of scalars for all lanes at once. `model` gives the block and the width."""
    values = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        results = _run_node(node, [values[value] for value in node.inputs], model)
        values.update(zip(node.outputs, results, strict=True))
    return [values[value] for value in graph.outputs]


def _run_node(node: Node, operands: list[Vector], model: Vector) -> list[Vector]:
    match node.operation:
        case Map(name):
            return [_apply(name, operands)]
        case Constant(array):
            return [Vector(model.block, literal(array.item(), array.dtype, model.lanes))]
        case Convert(dtype):
            return [convert(operands[0], dtype)]
        case Cond(if_true, if_false):
            # A formula puts the costly or rare case in the first arm, so only that is skipped.
            test, *rest = operands
            usual = _run(if_false, rest, model)
            return replace_where(test, lambda: _run(if_true, rest, model), usual)
        case While(body):
            state, invariants = operands[: len(body.outputs)], operands[len(body.outputs) :]
            return repeat(lambda now: _run(body, [*now[1:], *invariants], model), state)[1:]
    raise TypeError(f"a scalar formula cannot use {node.operation}")
