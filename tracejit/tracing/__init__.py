"""From a user's Python function to a graph.

Each part imports only those before it: `core`, `array`, `trees`, `capture`, `libraries`, `effects`,
`control`, `routing`, `recording`. The last is the way in.
"""
