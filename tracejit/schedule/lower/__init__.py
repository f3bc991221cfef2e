"""From a graph to stages. Reading order: `expand`, `recipes`, `scope`, `primitives`, `control`."""
