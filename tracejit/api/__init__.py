"""The public functions. Each transform returns a `Compiled`: start with `compiled`."""
