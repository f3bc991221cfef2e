"""Derivatives: `forward` and `reverse`, then their rules for loops, branches and calls."""
