"""The loop IR: scalar `expressions`, and the stages, loops and steps of a `program`."""
