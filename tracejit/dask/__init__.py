"""Gradients of a sum over data that lies on a Dask cluster. Dask is imported by the first use.

Reading order: `summing` (a call), `placement` (the chunks), then `shipping` (all else that a worker
needs).
"""

from tracejit.dask.summing import value_and_grad

__all__ = ["value_and_grad"]
