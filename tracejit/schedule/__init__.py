"""Turns a graph into a `Program`: loops with every decision made, for an emitter to print.

`target` and `loop_ir` hold the data, and `pipeline` lists the passes: `lower`, `fuse`, then `cpu`
or `gpu`, and last `memory`.
"""
