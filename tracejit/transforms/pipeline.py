"""The passes that a traced graph goes through, before differentiation and after it."""

from tracejit.ir import Graph, run_passes
from tracejit.ops.primitive import Flags
from tracejit.transforms.autodiff.kinks import keep_curvature, take_sides
from tracejit.transforms.autodiff.stabilisers import hold_stabilisers
from tracejit.transforms.autodiff.zeros import with_nan_checks, with_structural_zeros
from tracejit.transforms.calls import inline_calls
from tracejit.transforms.long_sums import widen_long_sums
from tracejit.transforms.loops.motion import (
    drop_unused,
    hoist_invariants,
    read_before_writing,
    share_shifted_stacks,
)
from tracejit.transforms.loops.parallel import (
    combine_writes,
    distribute,
    distribute_nests,
    hoist_rows,
)
from tracejit.transforms.loops.ranges import use_ranges
from tracejit.transforms.loops.reroll import reroll
from tracejit.transforms.loops.scalar.branches import branch_around_arithmetic, branch_around_work
from tracejit.transforms.loops.scalar.registers import forward_stores, hold_fixed_elements
from tracejit.transforms.repeats import merge_repeats
from tracejit.transforms.siblings import is_mostly_siblings
from tracejit.transforms.simplify import simplify
from tracejit.transforms.subgraphs import has_subgraphs
from tracejit.transforms.write_forwarding import forward_writes

# Loop fission leaves loops that only add up terms, and new invariants, for a second round.
_CODE_MOTION = (hoist_invariants, drop_unused, distribute, hoist_invariants, drop_unused)
_BEFORE_DERIVATIVES = (
    use_ranges,
    combine_writes,
    hoist_invariants,
    hoist_rows,
    drop_unused,
    distribute_nests,
    hoist_invariants,
    drop_unused,
    hold_fixed_elements,
    branch_around_arithmetic,
)
_STRAIGHT_LINE = (simplify, widen_long_sums)
_WITH_CONTROL_FLOW = (
    simplify,
    *_CODE_MOTION,
    simplify,
    widen_long_sums,
    share_shifted_stacks,
    forward_stores,
    drop_unused,
    read_before_writing,
    branch_around_work,
)


def prepare(graph: Graph, wanted: Flags = (), arrays: Flags = ()) -> tuple[Graph, list[str]]:
    """A graph as traced, made ready to differentiate, and notes on loops that stay unrolled.

    `wanted` flags the first inputs, if it is about to be differentiated with respect to them.
    `arrays` flags the inputs that are NumPy arrays of the call itself, if that is known.
    """
    notes: list[str] = []

    def reroll_loops(graph: Graph) -> Graph:
        if arrays and is_mostly_siblings(graph, arrays):
            return graph
        # Merging hides the pattern of a loop, so it comes first only if it gains far more.
        graph, notes[:] = reroll(merge_repeats(graph, most_kept=0.25) if any(wanted) else graph)
        return merge_repeats(graph, most_kept=0.8) if any(wanted) else graph

    def settle_kinks(graph: Graph) -> Graph:
        flags = [*wanted, *[False] * (len(graph.inputs) - len(wanted))]
        return keep_curvature(take_sides(graph, flags), flags)

    for_derivatives = [hold_stabilisers, settle_kinks] if any(wanted) else []
    graph = run_passes(graph, [reroll_loops, *for_derivatives])
    return run_passes(graph, _BEFORE_DERIVATIVES) if has_subgraphs(graph) else graph, notes


def finish(graph: Graph, is_rerun: bool = False) -> Graph:
    """The graph as a back end takes it: with no calls, and not to be differentiated again.

    It raises `NanInDerivative` where it must be run again, as the graph that `is_rerun` gives.
    """
    if has_subgraphs(graph):
        graph = run_passes(graph, [inline_calls, use_ranges, drop_unused])
    graph = run_passes(
        graph, [with_structural_zeros if is_rerun else with_nan_checks, forward_writes]
    )
    return run_passes(graph, _WITH_CONTROL_FLOW if has_subgraphs(graph) else _STRAIGHT_LINE)


def prepare_to_finish(graph: Graph, arrays: Flags = ()) -> tuple[Graph, list[str]]:
    """`prepare`, but loops that have been differentiated do not go through its passes twice."""
    return reroll(graph) if is_prepared(graph) else prepare(graph, arrays=arrays)


def is_prepared(graph: Graph) -> bool:
    return any(node.derived and node.operation.subgraphs for node in graph.nodes)
