"""Gradients over data that lies on a Dask cluster. Dask is imported by the first use.

The loss is traced once, here, as if all the rows were in one array. Its graph is then partitioned,
as an SPMD compiler would: workers run the part that reads rows, and never see the user's code.

Reading order: `gradient` (a call), `arguments` and `tables` (Dask arrays in a trace), `sharding`
(how each operation splits), `chunk_graphs` (what a worker runs), `partitioning` (the passes over
the data), `contents` (values that a trace asks for), then `placement`, `shipping` and `workers`.
"""

from tracejit.dask.gradient import value_and_grad

__all__ = ["value_and_grad"]
