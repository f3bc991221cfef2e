"""Graph-to-graph transforms: derivatives, batching and simplification."""
