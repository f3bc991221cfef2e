"""Python's own control flow on traced values, as one graph for every path.

Guards cannot cover the paths of a loop with a branch in it. So a clone may run rewritten code, in
which each `if` and `while` first asks whether its test is traced. If it is, each arm is traced and
undone, and what they changed is merged. Whatever cannot be merged makes the trace start again with
that branch guarded, so the rewrite changes speed and not results.

Reading order: `rewriting` and `hooks`; `branches`, `loops`, `arms` and `selection`; `barriers`,
`journal`, `stores` and `objects` for undoing; `merger`, `kinds`, `aliases` and `identity` for what
a merged value stands for.
`lists` keeps the lists that loops change as arrays.
`subgraphs` traces the functions that are given to transforms and to `scan`.
"""
