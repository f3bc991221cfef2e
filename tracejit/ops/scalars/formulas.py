"""What the formulas of several families share: polynomials, loops, branches and refusals."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from tracejit.ir import ArrayType, Builder, Graph, build_graph, emit
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Term
from tracejit.ops.primitive import BOOL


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
    from tracejit.ops.control import While  # control flow builds on the table

    with Builder() as builder:
        following = step(*[Term(builder.add_input(term.value.type)) for term in state])
        outputs = [going(*following).value, *[term.value for term in following]]
    body, captured = builder.finish(outputs)
    results = emit(While(body), going(*state).value, *[term.value for term in state], *captured)
    return [Term(value) for value in results]
