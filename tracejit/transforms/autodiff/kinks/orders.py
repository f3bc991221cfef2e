"""The largest and smallest elements of an array break ties in one order, that of its sort.

    np.sum(np.sort(x)[1:]) + np.min(x)      # `min` must take the element that the sort put first
    (np.max(x) - np.min(x)) ** 2            # under a second derivative, each needs its own element

A stable sort takes the later of two equal elements for the greater.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from functools import partial
from typing import cast

from tracejit import ops
from tracejit.ir import Node, Value, current_builder
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import Values
from tracejit.ops.reductions import Reduce
from tracejit.ops.scalars.arithmetic import where
from tracejit.ops.shapes import iota
from tracejit.ops.sorting import Argsort
from tracejit.ops.surrogates import differentiated_as
from tracejit.transforms.autodiff.kinks.limits import under_views
from tracejit.transforms.autodiff.kinks.survey import Change, Survey
from tracejit.transforms.autodiff.kinks.switches import Switches

# A node, and whether its operand rises with the array that its group shares.
Member = tuple[Node, bool]


def is_order_statistic(node: Node) -> bool:
    operation = node.operation
    is_extreme = isinstance(operation, Reduce) and operation.combine in ("maximum", "minimum")
    is_ordered = is_extreme or isinstance(operation, Argsort)
    return is_ordered and not node.derived and node.inputs[0].dtype.kind == "f"


def following_sorts(survey: Survey, switches: Switches) -> dict[Node, Change]:
    changes: dict[Node, Change] = {}
    for group in _groups(survey, switches):
        sorts = [rises for node, rises in group if isinstance(node.operation, Argsort)]
        if sorts:
            changes |= in_order([x for x in group if isinstance(x[0].operation, Reduce)], sorts[0])
    return changes


def opposed_extremes(survey: Survey, switches: Switches, curved: Collection[Value]) -> list[Member]:
    """Those from both ends of one array, where they reach a function with curvature."""
    found = []
    for group in _groups(survey, switches):
        extremes = [x for x in group if isinstance(x[0].operation, Reduce)]
        ends = {_is_maximum(node) == rises for node, rises in extremes if node.outputs[0] in curved}
        found += extremes if len(ends) == 2 else []
    return found


def in_order(extremes: Collection[Member], later_is_greater: bool) -> dict[Node, Change]:
    return {
        node: partial(_one_element, _is_maximum(node) == (rises == later_is_greater))
        for node, rises in extremes
    }


def _groups(survey: Survey, switches: Switches) -> Iterator[list[Member]]:
    groups: dict[Hashable, list[Member]] = defaultdict(list)
    for node in filter(is_order_statistic, survey.nodes):
        x = node.inputs[0]
        if x in survey.active and (switch := switches.of(under_views(x)[-1])):
            groups[switch.key].append((node, switch.rises))
    return (group for group in groups.values() if len(group) > 1)


def _is_maximum(node: Node) -> bool:
    return cast(Reduce, node.operation).combine == "maximum"


def _one_element(takes_last: bool, node: Node, inputs: Values, _: object) -> Values:
    (x,), axes = inputs, cast(Reduce, node.operation).axes
    kept = [1 if k in axes else n for k, n in enumerate(x.shape)]
    reduced = [n if k in axes else 1 for k, n in enumerate(x.shape)]
    # It is derivative code, so that an outer derivative leaves it alone.
    with current_builder().on_behalf_of(node, derived=True):
        (result,) = current_builder().append(node.operation, (x,), node.source, True)
        place = Term(ops.reshape(iota(math.prod(reduced)), reduced))
        rank = place + 1 if takes_last else math.prod(reduced) - place
        tied = where(Term(x).equals(Term(ops.reshape(result, kept))), rank, 0)
        best = Term(ops.reshape(ops.reduce("maximum", tied.value, axes), kept))
        element = ops.reduce("add", where(rank.equals(best), Term(x), 0).value, axes)
    return [differentiated_as(result, element)]
