"""What earlier traces of one function have taught. Most change only speed.

They are immutable. A trace starts with some and ends with the next: see `Trace.retrace`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tracejit.ir import Source


@dataclass(frozen=True)
class Hints:
    """
    constants  The first value seen at each captured place, by its label.
    changing   The places whose numbers have changed, and so are run-time values.
    compares_identity
               Whether the code uses `is` on what may be two arrays.
    compares_truth
               Whether it has `is True` or `is False`, which need real bools.
    compacts   Whether a mask that differs from pass to pass selects rows by moving them together.
    delays_text
               Whether a string that is formatted from traced values waits until it is read.
    keeps_groups_apart
               Whether a list of unequal arrays cannot be read from one joined copy.
    mentions   Names in the code, such as `vars`, that reach past the hooks of mirrors.
    merge      Whether to trace both arms of a branch, in place of guarding it.
    in_loop    Whether a branch or an operation was met many times in one call.
    is_export  Whether this one graph must serve every call, as a `Graph` or `to_numba` needs.
    defers_limits
               Whether derivatives may raise `NarrowGap` at a repeated eigenvalue. None has yet.
    peeled     The loops whose first pass is traced by itself.
    long_loops The loops that are too long to unroll, even in search of an error.
    lists      The lines whose new lists are kept as arrays, because loops change them.
    ranges     The first value of each `range` whose bounds are traced.
    has_unlogged_code
               Whether some function could not be rewritten, and so does not log its writes.
    unmerged   The branches that stay guarded, each with the reason. None stands for all of them.
    untraceable
               The calls and the custom rules that are called back at once, each with the cause.
    memo_free  Digests of the paths that were found to use no remembered result.
    fills      By derivative and label, the places that a path filled with a part of its result.
    reasons    Why the function was traced again, for `explain`.

    These hold for one call only:

    eager      Whether a failing check raises where the user's code stands, as it would in NumPy.
    spans      By an array's placement, the stretch of memory that it shares with others.
    probe      How far a search for remembered results has come: see `control/memos/`.
    suspects_merging
               Whether an error came up that merging may have caused.
    """

    constants: Mapping[str, Any] = field(default_factory=dict)
    changing: frozenset[str] = frozenset()
    compares_identity: bool = False
    compares_truth: bool = False
    compacts: bool = False
    delays_text: bool = False
    keeps_groups_apart: bool = False
    mentions: frozenset[str] = frozenset()
    merge: bool = False
    in_loop: bool = False
    is_export: bool = False
    defers_limits: bool = False
    peeled: frozenset[Source] = frozenset()
    long_loops: frozenset[Source] = frozenset()
    lists: frozenset[Source] = frozenset()
    ranges: Mapping[Source, range] = field(default_factory=dict)
    has_unlogged_code: bool = False
    unmerged: Mapping[Source | None, str] = field(default_factory=dict)
    untraceable: Mapping[Any, str] = field(default_factory=dict)
    memo_free: frozenset[int] = frozenset()
    fills: Mapping[tuple[int, str], Any] = field(default_factory=dict)
    reasons: tuple[str, ...] = ()
    eager: bool = False
    spans: Mapping[Any, Any] = field(default_factory=dict)
    probe: Any = None
    suspects_merging: bool = False

    @property
    def may_defer(self) -> bool:
        """An eager trace would raise `NarrowGap` into the user's code."""
        return self.defers_limits and not self.eager

    def for_next_call(self) -> "Hints":
        reasons = tuple(dict.fromkeys(self.reasons))
        return replace(
            self, reasons=reasons, eager=False, spans={}, probe=None, suspects_merging=False
        )
