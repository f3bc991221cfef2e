"""The minimum cut of a network whose vertices are numbered from 0, by SciPy's maximum flow."""

from collections.abc import Mapping

import numpy as np

SOURCE, SINK = 0, 1
UNLIMITED = 2**30  # SciPy's capacities have 32 bits


def sink_side(capacities: Mapping[tuple[int, int], int], size: int) -> set[int]:
    """The smallest set of vertices that a minimum cut leaves with the sink."""
    from scipy.sparse import csgraph, csr_array

    ends = np.array(list(capacities), np.int32).reshape(-1, 2).T
    network = csr_array((np.array(list(capacities.values()), np.int32), tuple(ends)), (size, size))
    spare = network - csgraph.maximum_flow(network, SOURCE, SINK).flow
    reached = csgraph.breadth_first_order((spare > 0).T, SINK, return_predecessors=False)
    return set(reached.tolist())
