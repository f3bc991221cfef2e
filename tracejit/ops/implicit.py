"""Results that an equation defines, whatever found them. `transforms.autodiff.implicit` has the
rules, by the implicit function theorem."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tracejit.ir import Graph, Value, build_graph, emit
from tracejit.ops.calls import Custom
from tracejit.ops.elementwise import apply
from tracejit.ops.primitive import Values

# Takes a right-hand side, and whether to solve with the adjoint.
Solve = Callable[[Value, bool], Value]
# Takes a residual's graph and its inputs. Emits what it takes to solve with the Jacobian there.
Inverter = Callable[[Graph, Values], Solve]


@dataclass(frozen=True)
class Root(Custom):
    """Takes `(x, reach, *outer)` and gives `x`, which moves so that `residual(x, *outer)` stays.

    A point that is no solution has a derivative of NaN. That is so if `reach` is negative, or if
    the root `is_tested` and Newton's method would move an element by more than `reach`.
    """

    residual: Graph
    inverter: Inverter = field(repr=False)
    is_tested: bool = False


def root(
    name: str,
    x: Value,
    reach: Value,
    residual: Graph,
    outer: Values,
    inverter: Inverter,
    is_tested: bool = False,
) -> Value:
    operands = [apply("stop_gradient", x), apply("stop_gradient", reach), *outer]
    body = build_graph(lambda x, *_: [x], [x.type for x in operands])
    return emit(Root(body, name, len(operands), residual, inverter, is_tested), *operands)[0]
