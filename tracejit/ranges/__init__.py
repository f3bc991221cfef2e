"""Range analysis: what is known of a graph's integers and truth values before it runs.

An integer is a linear form in a few unknowns, such as loop indices and loaded values. Inequalities
between those come from loop counts, the tests of branches and the checks that have passed:

    for i in range(n):                  0 <= i <= n - 1
        for j in range(i + 1, n):       j = i + 1 + k,  0 <= k <= n - i - 2
            x[j - i]                    j - i = k + 1, which is from 1 to n - 1

Reading order: `forms` (the data), `facts` (proofs), `integers` and `values` (each primitive),
`control` (loops and branches), `walking` (for passes). `transforms.loops.ranges` removes checks
with it, and `schedule.lower.bounds` masks.
"""

from tracejit.ranges.control import Ranges
from tracejit.ranges.forms import Form, Interval

__all__ = ["Form", "Interval", "Ranges"]
