"""From stages to regions and nests.

Reading order: `fusion` (the rule, and why a stage is refused), `traffic`, `regions`, `recompute`,
`outline`, `nests`.
"""
