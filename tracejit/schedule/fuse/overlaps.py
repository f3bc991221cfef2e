"""Lets a product add straight into overlapping windows, as the backward pass of a convolution does.

    t[x, j, c] = sum(dz[x, o] * w[o, j, c] for o)       dx[x + j, c] += sum(... for o)
    dx[x + j, c] += t[x, j, c]

`t` is as many times larger than `dx` as a window has places, and then never exists.
"""

from collections.abc import Sequence
from dataclasses import replace

from tracejit.schedule.fuse.nests import product_sides
from tracejit.schedule.fuse.outline import count_uses, with_bodies
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import Branch, Buffer, Repeat, Stage, Step
from tracejit.schedule.target import Target


def add_products_in_place(steps: Sequence[Step], target: Target) -> list[Step]:
    uses = count_uses(steps)

    def rewritten(steps: Sequence[Step]) -> list[Step]:
        done: list[Step] = []
        products: dict[Buffer, Stage] = {}  # whose factors have not changed since
        for step in steps:
            if isinstance(step, Repeat | Branch):
                step = with_bodies(step, list(map(rewritten, step.bodies)))
            elif isinstance(step, Stage) and _adds_windows(step):
                product = products.get(step.value.data)
                if product and step.buffer not in product.reads:
                    done.remove(product)
                    step = _joined(product, step)
            written = set(step.writes)
            products = {b: s for b, s in products.items() if written.isdisjoint(s.reads)}
            if isinstance(step, Stage) and uses[step.buffer] == 2 and _is_deep(step, target):
                products[step.buffer] = step
            done.append(step)
        return done

    return rewritten(steps)


def _is_deep(stage: Stage, target: Target) -> bool:
    """Whether it is a product that pays for adding each of its sums to memory."""
    is_whole = stage.fresh and not stage.limits and stage.buffer.home == "temporary"
    has_terms = stage.size >= target.thin_tile * stage.buffer.size
    return is_whole and has_terms and bool(product_sides(stage, target))


def _adds_windows(stage: Stage) -> bool:
    load = stage.value
    if stage.combine != "add" or stage.fresh or stage.running or stage.limits:
        return False
    if load.kind != "load" or load.operands[:-1] != stage.variables or stage.loads != [load]:
        return False
    is_affine = all(ex.slope(i, v) is not None for i in stage.indices for v in stage.variables)
    return is_affine and not stage.reduced and stage.buffer.size < stage.size == load.data.size


def _joined(product: Stage, scatter: Stage) -> Stage:
    names = dict(zip(scatter.variables, product.indices, strict=True))
    *indices, mask = ex.substitute([*scatter.indices, scatter.mask], names)
    return replace(product, buffer=scatter.buffer, indices=tuple(indices), mask=mask, fresh=False)
