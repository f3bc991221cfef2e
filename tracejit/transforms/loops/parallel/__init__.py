"""Loop vectorisation and loop fission: passes that do not depend on each other become array work.

    for i in range(1, n):                   y[1:] = exp(x[:-1])
        y[i] = exp(x[i - 1])                terms = y[1:] * w[1:]
        total += y[i] * w[i]                for term in terms: total += term

Array work fuses, runs in vectors and on threads, and has array derivatives. What depends on no
recurrence moves ahead of the loop, and what no recurrence depends on moves behind it. The user's
additions keep their order, and the error raised is that of the first pass to fail.

Reading order: `loop` (a scan, and its strips), `accesses` and `independence` (which arrays all
passes may write at once), `lockstep` (emitting them), `ahead` and `behind` (what moves, helped by
`branches`, `deferral`, `totals` and `costs`), `slicing`. `writes` and `rows` come before them all.
"""

from tracejit.ir import Graph
from tracejit.transforms.loops.parallel.ahead import move_ahead, move_around_recurrences
from tracejit.transforms.loops.parallel.behind import move_behind
from tracejit.transforms.loops.parallel.rows import hoist_rows
from tracejit.transforms.loops.parallel.slicing import gathers_as_slices
from tracejit.transforms.loops.parallel.writes import combine_writes


def distribute(graph: Graph) -> Graph:
    moved = move_ahead(move_behind(graph))
    return graph if moved is graph else gathers_as_slices(moved)


def distribute_nests(graph: Graph) -> Graph:
    """`distribute` for the user's own loops, where an outer one may have to go first."""
    moved = move_ahead(move_behind(move_around_recurrences(graph)))
    return graph if moved is graph else gathers_as_slices(moved)


__all__ = ["combine_writes", "distribute", "distribute_nests", "hoist_rows"]
