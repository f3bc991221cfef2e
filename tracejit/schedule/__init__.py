"""Turns a graph into a `Program`: loops with every decision made, for an emitter to print.

Reading order: `target`, `expressions` and `program` hold the data; `pipeline` lists the passes.
"""
