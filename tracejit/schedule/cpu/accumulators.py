"""Reductions over a region's tiled axis.

Each part of the region combines into a copy of its own, and the copies are combined in a fixed
order afterwards, so the result does not depend on which thread ran what. A long sum is moved every
few tiles into a compensated total, which keeps it as accurate as a pairwise sum.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tracejit.ir import Source
from tracejit.ops.reductions import identity
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression
from tracejit.schedule.loop_ir.program import Buffer, Stage, store


@dataclass(eq=False)
class Accumulator:
    """`copies` has a row for each part; so have `total` and `error`, once it is compensated."""

    result: Buffer
    combine: str
    fresh: bool
    source: Source | None
    part: Expression
    copies: Buffer
    total: Buffer | None = None
    error: Buffer | None = None

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for buffer in (self.copies, self.total, self.error) if buffer]

    def compensate(self) -> None:
        if self.combine == "add" and self.result.dtype.kind == "f":
            self.total, self.error = replace(self.copies), replace(self.copies)

    def opening(self) -> list[Stage]:
        return [self._fill(buffer, self._identity()) for buffer in self.buffers]

    def settling(self) -> list[Stage]:
        if not self.total or not self.error:
            return []
        place = (self.part, *ex.axes(self.result.shape))
        term, total, error = (ex.load(buffer, place) for buffer in self.buffers)
        # Knuth's two-sum: `lost` is exactly what rounding took, or NaN if the sum is not finite.
        new = ex.apply("add", total, term)
        taken = ex.apply("subtract", new, total)
        from_total = ex.apply("subtract", total, ex.apply("subtract", new, taken))
        lost = ex.apply("add", from_total, ex.apply("subtract", term, taken))
        error = ex.apply(
            "where", ex.apply("equal", lost, lost), ex.apply("add", error, lost), error
        )
        fills = (self.error, error), (self.total, new), (self.copies, self._identity())
        return [self._fill(buffer, value) for buffer, value in fills]

    def closing(self) -> Stage:
        parts = self.part.extent
        part, *indices = ex.axes((parts, *self.result.shape))
        terms = [ex.load(buffer, (part, *indices)) for buffer in self.buffers[-2:]]
        value, fields = ex.fold("add", terms), {"combine": self.combine, "fresh": self.fresh}
        if parts == 1 and self.fresh:
            fields = {}
        return store(
            (part, *indices), self.result, indices, value, None, source=self.source, **fields
        )

    def _identity(self) -> Expression:
        return ex.constant(identity(self.combine, self.result.dtype), self.result.dtype)

    def _fill(self, buffer: Buffer, value: Expression) -> Stage:
        indices = ex.axes(self.result.shape)
        return store(indices, buffer, (self.part, *indices), value, source=self.source)


def privatise(
    stages: Sequence[Stage], results: Sequence[Buffer], part: Expression
) -> tuple[list[Stage], list[Accumulator]]:
    """The stages, with those that combine into `results` sent to their part's own copy."""
    found: dict[Buffer, Accumulator] = {}
    redirected = []
    for stage in stages:
        result = stage.buffer
        if stage.combine and result in results:
            if result not in found:
                copies = Buffer((part.extent, *result.shape), result.dtype)
                found[result] = Accumulator(
                    result, stage.combine, stage.fresh, stage.source, part, copies
                )
            place = (part, *stage.indices)
            stage = replace(stage, buffer=found[result].copies, indices=place, fresh=False)
        redirected.append(stage)
    return redirected, list(found.values())
