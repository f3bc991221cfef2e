"""Which elements of each step of a composite count, where the library computes only those.

    y = log(x); z = where(x > 0, y, -inf)        y counts where x > 0

SciPy picks out the valid elements before it computes, and a composite computes all and selects.
An error in an element that is dropped is then the composite's, and no sign of one in SciPy.
Only a choice between a formula and a fill value counts: SciPy too may compute both of two formulas.
"""

from collections.abc import Sequence

from tracejit import ops
from tracejit.ir import Node, Value
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.shapes import uniform_value


def kept_lanes(nodes: Sequence[Node]) -> dict[Value, Value | None]:
    """A mask for each value that the nodes read, or None if all of it counts."""
    kept: dict[Value, Value | None] = {}
    for node in reversed(nodes):
        is_elementwise = isinstance(node.operation, Map | Convert)
        mask = kept.get(node.outputs[0]) if is_elementwise else None
        masks = [mask] * len(node.inputs)
        if node.operation == Map("where"):
            test, if_true, if_false = node.inputs
            if uniform_value(if_false) is not None:
                masks[1] = _both(mask, test)
            elif uniform_value(if_true) is not None:
                masks[2] = _both(mask, ops.apply("invert", test))
        for value, new in zip(node.inputs, masks, strict=True):
            if new is None or not covers(new, value):
                kept[value] = None
            elif (old := kept.setdefault(value, new)) and old is not new:
                kept[value] = ops.apply("bitwise_or", old, new)
    return kept


def _both(mask: Value | None, test: Value) -> Value:
    return ops.apply("bitwise_and", mask, test) if mask else test


def covers(mask: Value, x: Value) -> bool:
    """Whether `mask` broadcasts to the shape of `x`."""
    pairs = zip(reversed(mask.shape), reversed(x.shape), strict=False)
    return mask.ndim <= x.ndim and all(m in (1, n) for m, n in pairs)
