"""What the formulas of several families share: polynomials, loops, branches and refusals."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Graph, Value, build_graph
from tracejit.ops.control import cond, while_loop
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Term, call
from tracejit.ops.primitive import BOOL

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
