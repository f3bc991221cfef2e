"""Prints one scalar function: as an operator, a call to NumPy's or the prelude's, or its formula.

Operands have exactly the type that the function takes, and so has the result. Numba widens small
integers and mixes signs through floats, so such results are converted back.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tracejit.codegen.numba.prelude import JIT
from tracejit.codegen.numba.text import Code, DType, Level, Text, literal, type_name
from tracejit.ir import Graph, Node
from tracejit.ops.control import Cond, While
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Convert, Map
from tracejit.ops.scalars.formulas import routine_graph
from tracejit.ops.shapes import Constant

_COMPARISONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}
_BITWISE = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_ARITHMETIC = {
    "add": ("+", Level.SUM),
    "subtract": ("-", Level.SUM),
    "multiply": ("*", Level.PRODUCT),
    "divide": ("/", Level.PRODUCT),
}
_ON_BOOLS = {"add": "bitwise_or", "multiply": "bitwise_and", "bitwise_xor": "not_equal"}
_INTEGERS = {
    **{name: f"wrapping_{name}({{0}}, {{1}})" for name in ("add", "subtract", "multiply")},
    **{name: f"{name}({{0}}, {{1}})" for name in ("right_shift", "truncate_divide")},
    "left_shift": "np.int64(left_shift({0}, {1}))",
    "negative": "wrapping_subtract(0, {0})",
    "absolute": "np.int64(magnitude({0}))",
    "fmod": "truncated_remainder({0}, {1})",
    "invert": "~np.int64({0})",
}
_UNARY = "sqrt floor ceil trunc rint exp exp2 expm1 log log2 log10 log1p tanh sin cos tan"
_FLOATS = {
    **{name: f"np.{name}({{0}})" for name in _UNARY.split()},
    **{name: f"np.{name}({{0}}, {{1}})" for name in ("fmod", "copysign", "arctan2")},
    "absolute": "abs({0})",
    "fma": "fma({0}, {1}, {2})",
    "product_error": "fma({0}, {1}, -(({0}) * ({1})))",
    "tanh_complement": "{T}(2 / (np.exp(2 * abs({0})) + 1))",
    "real_power": "np.power({0}, {1})",
    "to_bits": "{T}({0}).view(np.int{bits})",
}


def conversion(x: Code, source: DType, dtype: DType) -> Code:
    if dtype.kind == "b":
        return Code(f"{x.at(Level.SUM)} != 0", Level.TEST)
    if source.kind != "f" or dtype.kind == "f":
        return Code(f"{type_name(dtype)}({x.text})")
    if dtype == np.uint64:
        return Code(f"to_unsigned({x.text})")
    bits = 64 if dtype.itemsize == 8 or dtype == np.uint32 else 32
    return _narrowed(Code(f"to_integer({x.text}, {bits})"), dtype)


def choice(test: Code, x: Code, y: Code) -> Code:
    return Code(
        f"{x.at(Level.TEST)} if {test.at(Level.TEST)} else {y.at(Level.TEST)}", Level.CHOICE
    )


def _narrowed(x: Code, dtype: DType) -> Code:
    return x if dtype.kind == "b" or dtype == np.int64 else Code(f"{type_name(dtype)}({x.text})")


def _basic(name: str, dtype: DType, operands: Sequence[Code]) -> Code:
    x, y, texts = operands[0], operands[-1], [operand.text for operand in operands]
    name = _ON_BOOLS.get(name, name) if dtype.kind == "b" else name
    if name == "where":
        return choice(*operands)
    if name in _COMPARISONS:
        return Code(f"{x.at(Level.SUM)} {_COMPARISONS[name]} {y.at(Level.SUM)}", Level.TEST)
    if name in ("maximum", "minimum"):
        return Code(f"{name}({x.text}, {y.text})")
    if name in _BITWISE:
        text = f"{x.at(Level.SIGN)} {_BITWISE[name]} {y.at(Level.SIGN)}"
        return _narrowed(Code(text, Level.BITS), dtype)
    if dtype.kind == "f":
        if name in _ARITHMETIC:
            symbol, level = _ARITHMETIC[name]
            return Code(f"{x.at(level)} {symbol} {y.at(level + 1)}", level)
        if name == "negative":
            return Code(f"-{x.at(Level.ATOM)}", Level.SIGN)
        return Code(_FLOATS[name].format(*texts, T=type_name(dtype), bits=8 * dtype.itemsize))
    if name in ("floor", "ceil", "trunc") or (name == "absolute" and dtype.kind != "i"):
        return x
    if dtype.kind == "b" and name == "invert":
        return Code(f"not {x.at(Level.ATOM)}", Level.CHOICE)
    if name == "bitwise_count":
        return Code(f"bitwise_count({x.text})")
    if name == "from_bits":
        return Code(f"{type_name(dtype)}({x.text}).view(np.float{8 * dtype.itemsize})")
    level = Level.SIGN if name == "invert" else Level.ATOM
    return _narrowed(Code(_INTEGERS[name].format(*texts), level), dtype)


class Scalars:
    """`definitions` gets a compiled function for each formula that is used."""

    def __init__(self) -> None:
        self.definitions: dict[str, str] = {}

    def call(self, name: str, dtype: DType, operands: Sequence[Code]) -> Code:
        """Any function of the table. `dtype` is that of its last operand."""
        function = SCALAR_FUNCTIONS[name]
        if not function.expansion and not function.routine:
            return _basic(name, dtype, operands)
        symbol = f"{name}_{dtype.name}"
        if symbol not in self.definitions:
            self.definitions[symbol] = self._define(symbol, routine_graph(name, dtype))
        return Code(f"{symbol}({', '.join(x.text for x in operands)})")

    def _define(self, symbol: str, graph: Graph) -> str:
        text, names = Text(), [f"x{k}" for k in range(len(graph.inputs))]
        text.add(JIT)
        with text.block(f"def {symbol}({', '.join(names)})"):
            text.add(f"return {self._run(text, graph, list(map(Code, names)))[0].text}")
        return "\n".join(text.lines)

    def _run(self, text: Text, graph: Graph, inputs: Sequence[Code]) -> list[Code]:
        names = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph.nodes:
            results = self._run_node(text, node, [names[value] for value in node.inputs])
            names.update(zip(node.outputs, results, strict=True))
        return [names[value] for value in graph.outputs]

    def _run_node(self, text: Text, node: Node, operands: list[Code]) -> list[Code]:
        match node.operation:
            case Constant(array):
                return [literal(array[()], array.dtype)]
            case Map(name):
                return _define(text, [self.call(name, node.inputs[-1].dtype, operands)])
            case Convert(dtype):
                return _define(text, [conversion(operands[0], node.inputs[0].dtype, dtype)])
            case Cond(if_true, if_false):
                results = [Code(text.fresh("v")) for _ in node.outputs]
                for header, arm in ((f"if {operands[0].text}", if_true), ("else", if_false)):
                    with text.block(header):
                        _assign(text, results, self._run(text, arm, operands[1:]))
                return results
            case While(body):
                state = _define(text, operands[: len(body.outputs)])
                with text.block(f"while {state[0].text}"):
                    following = self._run(text, body, [*state[1:], *operands[len(state) :]])
                    _assign(text, state, following)
                return state[1:]
        raise TypeError(f"a scalar formula cannot use {node.operation}")


def _define(text: Text, values: Sequence[Code]) -> list[Code]:
    names = [Code(text.fresh("v")) for _ in values]
    _assign(text, names, values)
    return names


def _assign(text: Text, names: Sequence[Code], values: Sequence[Code]) -> None:
    text.add(" = ".join(", ".join(x.text for x in side) for side in (names, values)))
