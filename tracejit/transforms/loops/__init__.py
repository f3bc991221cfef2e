"""Loop passes: `reroll` makes scans of unrolled loops, and `motion` moves work out of them."""
