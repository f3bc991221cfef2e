"""What the formulas of several families share: polynomials, loops and branches."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Graph, Value, build_graph
from tracejit.ops.control import Cond, While, cond, while_loop
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Partial, Term, call, define
from tracejit.ops.primitive import BOOL, Array, Primitive

_LONGEST_CHAIN = 12  # coefficients


@cache
def routine_graph(name: str, dtype: np.dtype[Any]) -> Graph:
    """How a function that has a routine or an expansion computes one element."""
    function = SCALAR_FUNCTIONS[name]
    formula = function.routine or function.expansion
    assert formula, f"{name} is for the back end to implement"
    dtypes = [BOOL] * function.conditions + [dtype] * (function.arity - function.conditions)
    return build_graph(
        lambda *operands: [formula(*map(Term, operands)).value],
        [ArrayType((), each) for each in dtypes],
    )


def define_formula(name: str, *partials: Partial | None, kinds: str = "f", **fields: Any) -> None:
    """Add a function that no library has. NumPy evaluates its formula."""
    define(name, len(partials), kinds, *partials, evaluate=partial(_evaluate, name), **fields)


def _evaluate(name: str, *operands: Array) -> Array:
    with np.errstate(all="ignore"):
        return _on_arrays(routine_graph(name, operands[-1].dtype), operands)[0]


def _on_arrays(graph: Graph, inputs: Sequence[Array]) -> list[Array]:
    """Run a graph of scalars on all elements at once."""
    arrays = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        operation, operands = node.operation, [arrays[x] for x in node.inputs]
        if isinstance(operation, Cond):
            arms = [_on_arrays(arm, operands[1:]) for arm in operation.subgraphs]
            results: Sequence[Array] = [np.where(operands[0], *x) for x in zip(*arms, strict=True)]
        elif isinstance(operation, While):
            results = _loop_on_arrays(operation.body, *operands)
        else:
            assert isinstance(operation, Primitive)
            results = operation.evaluate(*operands)
        arrays.update(zip(node.outputs, results, strict=True))
    return [arrays[x] for x in graph.outputs]


def _loop_on_arrays(body: Graph, *operands: Array) -> list[Array]:
    """An element that has finished keeps its carries while the others go on."""
    state, invariants = list(operands[: len(body.outputs)]), operands[len(body.outputs) :]
    while state[0].any():
        following = _on_arrays(body, [*state[1:], *invariants])
        state = [np.where(state[0], *pair) for pair in zip(following, state, strict=True)]
    return state[1:]


def iterate(
    going: Callable[..., Term], step: Callable[..., Sequence[Term]], *state: Term
) -> list[Term]:
    """Inside a routine: `while going(*state): state = step(*state)`."""

    def body(carries: list[Value]) -> tuple[Value, list[Value]]:
        following = step(*map(Term, carries))
        return going(*following).value, [term.value for term in following]

    return list(map(Term, while_loop(going(*state).value, body, [term.value for term in state])))


def where_needed(condition: Term, compute: Callable[[], Term], otherwise: Term) -> Term:
    """Inside a routine: `where`, with a first choice computed only if an element needs it."""
    return Term(cond(condition.value, lambda: [compute().value], lambda: [otherwise.value])[0])


def polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """The constant term comes first. Long ones are two chains, which a CPU runs side by side."""
    if len(coefficients) <= _LONGEST_CHAIN:
        return _horner(x, coefficients)
    square = x * x
    rest = call("fma", _horner(square, coefficients[4::2]), x, _horner(square, coefficients[3::2]))
    for coefficient in coefficients[2::-1]:
        rest = call("fma", rest, x, coefficient)
    return rest


def _horner(x: Term, coefficients: Sequence[float]) -> Term:
    total = x.like(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = call("fma", total, x, coefficient)
    return total
