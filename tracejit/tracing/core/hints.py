"""What earlier traces of one function have taught. Hints change speed, and never results."""

from dataclasses import dataclass, field
from typing import Any

from tracejit.ir import Source


@dataclass
class Hints:
    """
    constants  The last value seen at each captured place, by its label.
    changing   The places whose numbers have changed, and so are run-time values.
    compares_identity
               Whether the code uses `is` on what may be two arrays.
    compares_truth
               Whether it has `is True` or `is False`, which need real bools.
    mentions   Names in the code, such as `vars`, that reach past the hooks of mirrors.
    merge      Whether to trace both arms of a branch, in place of guarding it.
    in_loop    Whether a branch was met many times in one call.
    stores     For a branch, the captured entries that it stores to: their owner's label and key.
    peeled     The `while` loops whose first pass defines what the code after them reads.
    unmerged   The branches that stay guarded, each with the reason. None stands for all of them.
    """

    constants: dict[str, Any] = field(default_factory=dict)
    changing: set[str] = field(default_factory=set)
    compares_identity: bool = False
    compares_truth: bool = False
    mentions: set[str] = field(default_factory=set)
    merge: bool = False
    in_loop: bool = False
    stores: dict[Source, set[tuple[str, Any]]] = field(default_factory=dict)
    peeled: set[Source] = field(default_factory=set)
    unmerged: dict[Source | None, str] = field(default_factory=dict)
