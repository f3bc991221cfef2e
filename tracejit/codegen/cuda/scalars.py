"""Prints one scalar function: as an operator, a call to CUDA's or the prelude's, or its formula.

Operands are names or literals, each of exactly the type that the function takes.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.codegen.cuda.text import DType, Text, literal, type_name
from tracejit.ir import Graph, Node
from tracejit.ops.control import Cond, While
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Convert, Map
from tracejit.ops.scalars.formulas import routine_graph
from tracejit.ops.shapes import Constant

_COSTLIEST_INLINED = 100  # copies of dearer functions would slow NVRTC, and gain little

_ANY_TYPE = {
    "where": "{0} ? {1} : {2}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "maximum": "maximum<{T}>({0}, {1})",
    "minimum": "minimum<{T}>({0}, {1})",
    **dict.fromkeys(["floor", "ceil", "trunc", "absolute"], "{0}"),
}
_BOOLS = {
    "add": "{0} || {1}",
    "multiply": "{0} && {1}",
    "bitwise_and": "{0} && {1}",
    "bitwise_or": "{0} || {1}",
    "bitwise_xor": "{0} != {1}",
    "invert": "!{0}",
}
_INTEGERS = {
    **{name: f"wrapping_{name}<{{T}}>({{0}}, {{1}})" for name in ("add", "subtract", "multiply")},
    **{name: f"{name}<{{T}}>({{0}}, {{1}})" for name in ("left_shift", "right_shift")},
    **{name: f"{name}<{{T}}>({{0}})" for name in ("absolute", "bitwise_count")},
    "negative": "wrapping_subtract<{T}>(0, {0})",
    "truncate_divide": "truncate_divide<{T}>({0}, {1})",
    "fmod": "truncated_remainder<{T}>({0}, {1})",
    "bitwise_and": "{0} & {1}",
    "bitwise_or": "{0} | {1}",
    "bitwise_xor": "{0} ^ {1}",
    "invert": "~{0}",
    "from_bits": "from_bits({T}({0}))",
}
_UNARY = "sqrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p tanh sin cos tan"
_FLOATS = {
    **{name: f"{name}{{f}}({{0}})" for name in _UNARY.split()},
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "multiply({0}, {1})",
    "divide": "{0} / {1}",
    "negative": "-({0})",
    "absolute": "fabs{f}({0})",
    "fma": "fma{f}({0}, {1}, {2})",
    "product_error": "fma{f}({0}, {1}, -multiply({0}, {1}))",
    "fmod": "fmod{f}({0}, {1})",
    "copysign": "copysign{f}({0}, {1})",
    "tanh_complement": "2 / (exp{f}(2 * fabs{f}({0})) + 1)",
    "real_power": "pow{f}({0}, {1})",
    "arctan2": "atan2{f}({0}, {1})",
    "to_bits": "to_bits({0})",
}
_BY_KIND = {"b": _BOOLS, "i": _INTEGERS, "u": _INTEGERS, "f": _FLOATS}


def conversion(x: str, source: DType, dtype: DType) -> str:
    if dtype.kind == "b":
        return f"{x} != 0"
    if source.kind != "f" or dtype.kind == "f":
        return f"{type_name(dtype)}({x})"
    if dtype == np.uint64:
        return f"to_unsigned({x})"
    through = "i64" if dtype.itemsize == 8 or dtype == np.uint32 else "i32"
    return f"{type_name(dtype)}(to_integer<{through}>({x}))"


class Scalars:
    """`definitions` gets a device function for each formula that is used, callees first."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def call(self, name: str, dtype: DType, operands: Sequence[str]) -> str:
        """An expression for any function of the table. `dtype` is that of its last operand."""
        function, type = SCALAR_FUNCTIONS[name], type_name(dtype)
        if not function.expansion and not function.routine:
            pattern = _BY_KIND[dtype.kind].get(name) or _ANY_TYPE[name]
            return pattern.format(*operands, T=type, f="f" * (type == "float"))
        symbol = f"{name}_{type}"
        if symbol not in self.definitions:
            is_cheap = function.cost <= _COSTLIEST_INLINED
            inlining = "INLINE" if is_cheap else "__device__ __noinline__"
            self.definitions[symbol] = self._define(inlining, symbol, routine_graph(name, dtype))
        return f"{symbol}({', '.join(operands)})"

    def _define(self, inlining: str, symbol: str, graph: Graph) -> str:
        text, names = Text(), [f"x{k}" for k in range(len(graph.inputs))]
        pairs = zip(graph.inputs, names, strict=True)
        parameters = ", ".join(f"{type_name(value.dtype)} {name}" for value, name in pairs)
        with text.block(f"{inlining} {type_name(graph.outputs[0].dtype)} {symbol}({parameters})"):
            text.add(f"return {self._run(text, graph, names)[0]};")
        return "\n".join(text.lines)

    def _run(self, text: Text, graph: Graph, inputs: Sequence[str]) -> list[str]:
        names = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self._run_node(text, node, [names[value] for value in node.inputs])
            names.update(zip(node.outputs, results, strict=True))
        return [names[value] for value in graph.outputs]

    def _run_node(self, text: Text, node: Node, operands: list[str]) -> list[str]:
        types = [type_name(value.dtype) for value in node.outputs]
        match node.operation:
            case Constant(array):
                return [literal(array[()], array.dtype)]
            case Map(name):
                return [text.define(types[0], self.call(name, node.inputs[-1].dtype, operands))]
            case Convert(dtype):
                return [text.define(types[0], conversion(operands[0], node.inputs[0].dtype, dtype))]
            case Cond(if_true, if_false):
                results = _declare(text, types, ["0"] * len(types))
                for header, arm in ((f"if ({operands[0]})", if_true), ("else", if_false)):
                    with text.block(header):
                        _assign(text, results, self._run(text, arm, operands[1:]))
                return results
            case While(body):
                types = [type_name(value.dtype) for value in body.outputs]
                state = _declare(text, types, operands[: len(types)])
                with text.block(f"while ({state[0]})"):
                    now = list(map(text.define, types[1:], state[1:]))
                    _assign(text, state, self._run(text, body, [*now, *operands[len(types) :]]))
                return state[1:]
        raise TypeError(f"a scalar formula cannot use {node.operation}")


def _declare(text: Text, types: Sequence[str], starts: Sequence[str]) -> list[str]:
    names = [text.fresh("s") for _ in types]
    for type, name, start in zip(types, names, starts, strict=True):
        text.add(f"{type} {name} = {start};")
    return names


def _assign(text: Text, names: Sequence[str], values: Sequence[str]) -> None:
    for name, value in zip(names, values, strict=True):
        text.add(f"{name} = {value};")
