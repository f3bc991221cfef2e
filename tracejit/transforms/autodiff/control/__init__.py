"""Reverse mode for loops and branches: the same construct again, around the backward half.

What the backward half needs of a pass is its *tape*. There are three places for it.

    stacked results   a loop with a static length, or a bound that is not too loose
    a log             a loop with a run-time count. All its runs append to one long array
    nowhere           the loop is run again in chunks, from a few stored states

The outermost loop of a nest falls back on the last when a log fills up.

In reading order: `surroundings`, `undoing`, `packing`, `reversal`, `logs`, `passes`, `restarts`,
`rules`.
"""

from tracejit.transforms.autodiff.control.logs import TapeFull, long_logs
from tracejit.transforms.autodiff.control.rules import final_rule

__all__ = ["TapeFull", "final_rule", "long_logs"]
