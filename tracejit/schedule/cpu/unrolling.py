"""Unroll-and-jam: chooses each loop's unroll factor, and so the register blocking of a nest."""

from tracejit.schedule.cpu.vectors import Choice, Chooser, panel_copies
from tracejit.schedule.fuse.nests import expressions_of, loads_of, product_sides
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.rounding import pieces, power_below

_GATHER = 8  # the wait for elements that are loaded one by one


def lanes_in_a_step(choice: Choice, chooser: Chooser) -> int:
    """Twice a register's, for a long chain: each instruction becomes two that are independent."""
    target, vector = chooser.target, choice.vector
    is_long = vector and chooser.span(choice.stages[0], vector) >= 8 * choice.lanes
    if is_long and _depth(choice) > target.covered_latency:
        return 2 * choice.lanes
    return choice.lanes


def copies_of_loops(choice: Choice, chooser: Chooser) -> dict[Expression, int]:
    """By the variable of each loop that is unrolled."""
    first, vector, target = choice.stages[0], choice.vector, chooser.target
    if vector is None or first.ordered:
        return {}
    if sides := product_sides(first, target, vector):
        return _register_block(choice, vector, sides, chooser)
    if rows := _rows_of_a_matrix(choice, chooser):
        return {rows: 4, vector: 2}
    copies = {}
    if across := _transposing_axis(choice, chooser):
        copies[across] = min(choice.lanes, power_below(chooser.span(first, across)))
    if first.buffer.panel:
        copies[vector] = first.buffer.panel[1] // choice.lanes
    elif not across and choice.body_cost <= target.light_cost:
        # Short bodies need more in flight to cover the latency of their accumulators.
        reductions = sum(bool(stage.reduced) for stage in choice.stages)
        most = 4 if reductions in (1, 2) and 2 * choice.body_cost <= target.light_cost else 2
        most = 2 if vector in dict(first.limits) else most
        copies[vector] = min(most, pieces(chooser.span(first, vector), choice.lanes))
    return copies


def _register_block(
    choice: Choice, vector: Expression, sides: tuple[Expression, Expression], chooser: Chooser
) -> dict[Expression, int]:
    """The block of a product's result that is summed in registers."""
    product, target = choice.stages[0], chooser.target
    left, right = (factor.variables for factor in product.value.operands)
    if vector in product.reduced or (vector in left) == (vector in right):
        return {sides[0]: target.vector_registers // 8, sides[1]: 4}  # both factors are vectors
    other = sides[vector in left]
    rows = chooser.span(product, other)
    width = panel_copies(pieces(chooser.span(product, vector), choice.lanes), target)
    spare = target.vector_registers - width - 2  # beside a row of one factor, and the other's
    most = min(target.product_rows, spare // width, rows)
    dividing = (
        count for count in range(most, most // 2, -1) if rows % count == 0 and count * width >= 8
    )
    return {vector: width, other: next(dividing, pieces(rows, pieces(rows, most)))}


def _rows_of_a_matrix(choice: Choice, chooser: Chooser) -> Expression | None:
    """In a product with a vector, long rows go several at a time, which keeps more loads going."""
    (first, *others), order = choice.stages, choice.order
    if others or not first.is_fused or first.limits or len(order) < 2:
        return None
    is_long = order[-1].extent >= 32 * choice.lanes and chooser.span(first, order[-2]) >= 4
    is_dot = first.reduced == (choice.vector,) == order[-1:]
    return order[-2] if is_dot and is_long and choice.body_cost <= 4 else None


def _transposing_axis(choice: Choice, chooser: Chooser) -> Expression | None:
    """An axis along which a far-strided operand is contiguous: it can be read in square blocks."""
    first, target = choice.stages[0], chooser.target
    if choice.body_cost > target.light_cost // 4 or any(s.combine for s in choice.stages):
        return None
    for load in loads_of(choice.stages):
        stride = chooser.stride(load.data, load.operands[:-1], choice.vector)
        if stride is None or abs(stride) > target.short_axis:
            for v in first.variables:
                if v is not choice.vector and chooser.stride(load.data, load.operands[:-1], v) == 1:
                    return v
    return None


def _depth(choice: Choice) -> int:
    """The cost of the longest chain of operations, each waiting for the one before."""
    depths: dict[Expression, int] = {}
    for e in expressions_of(choice.stages):
        is_gather = e.kind == "load" and not all(index.bounds for index in e.operands[:-1])
        depths[e] = (
            e.cost
            + _GATHER * is_gather
            + max((depths[operand] for operand in e.operands), default=0)
        )
    return max(depths.values())
