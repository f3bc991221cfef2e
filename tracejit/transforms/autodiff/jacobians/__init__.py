"""Jacobians of a graph's first result in one input, at the cost of their nonzeros.

Read `sparsity`, which finds the pattern, then `colouring`, which computes the values, and then
`systems`, which solves with them.
"""
