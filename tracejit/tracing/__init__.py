"""From a user's Python function to a graph.

Reading order: `state` (one trace in progress), `array` (the tracer), `numpy` and `scipy` (rules),
`capture` (the private clone that the function runs as), `subgraphs`, `branches`.
"""
