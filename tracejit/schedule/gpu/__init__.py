"""The part of scheduling that is particular to a GPU. Lowering, regions and bundles are shared.

Reading order: `target` and `kernels` hold the data, and `pipeline` lists the passes. `rewrites`
prepares the graph, `launches` cuts the steps into kernels, `blocks` shares a region among blocks,
and `threads` a nest among threads.
"""
