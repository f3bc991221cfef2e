"""What a loop or branch is told of the nest around it, and what it hands back to that nest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import singledispatch
from typing import NamedTuple

from tracejit.ir import Node
from tracejit.ops.primitive import Flags, Primitive, Tangents, Values
from tracejit.transforms.autodiff.control.logs import Budget


@dataclass(frozen=True)
class Surroundings:
    """
    prices   For each operand, the bytes that the nest must tape for the pullback to read it.
    budget   The memory for long logs. With none, run-time counts are served by restarts alone.
    runs     How often the loops around it may run it. Infinite if they have no bound.
    undone   The results that the pullback must turn back into the operands that they were.
    """

    prices: Sequence[float]
    budget: Budget | None = None
    runs: float = 1
    undone: Sequence[int] = ()
    in_loop: bool = False
    in_branch: bool = False


# Like a `Pullback`. It also gives the operand behind each of the `undone` results.
UndoingPullback = Callable[[Tangents, Tangents], tuple[Tangents, Values]]


class Reversible(NamedTuple):
    """The forward half of a node, as emitted.

    The nest must carry each log from one run to the next: `logs_before` are inputs for it to
    supply, and `logs_after` what becomes of them. It must tape the `pinned` values as they are.
    One run is likely to add `logged_bytes` to the logs.
    """

    outputs: Values
    pullback: UndoingPullback
    logs_before: Values = ()
    logs_after: Values = ()
    pinned: Values = ()
    logged_bytes: float = 0


@singledispatch
def nested_rule(
    operation: Primitive, node: Node, inputs: Values, wanted: Flags, around: Surroundings
) -> Reversible:
    """`vjp_rule` for a loop or a branch."""
    raise NotImplementedError
