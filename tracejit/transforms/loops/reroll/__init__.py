"""Turns the unrolled Python loops of a traced graph into scans, innermost first.

Reading order: `signatures` (when two nodes are the same step), `repeats` (finding runs of equal
steps), `links` (how data flows between iterations), `rolling` (emitting the loops), `stacking`
(lists of values as arrays), `lowering` (constants and offsets that vary by iteration).

Every operation of the user's runs on the same values in the same order, so results keep their bits.
"""

from collections import defaultdict
from itertools import groupby

from tracejit.ir import Graph, Node, Source
from tracejit.transforms.loops.reroll.links import FEWEST_SAVED, Steps, find_loops, weight
from tracejit.transforms.loops.reroll.lowering import lower
from tracejit.transforms.loops.reroll.rolling import roll
from tracejit.transforms.loops.reroll.signatures import Signatures
from tracejit.transforms.subgraphs import replace_nodes

_DEEPEST_NEST = 8
_WORTH_A_NOTE = 32  # iterations


def reroll(graph: Graph) -> tuple[Graph, list[str]]:
    """The graph with scans, and a note for each long loop that stays unrolled."""
    signatures, notes = Signatures(), []
    rolled_any = False

    def visit(graph: Graph) -> Graph:
        nonlocal rolled_any
        if not _is_long(graph):
            return graph
        graph = replace_nodes(graph, visit)
        for _ in range(_DEEPEST_NEST):
            steps = Steps(graph, signatures)
            loops = find_loops(steps)
            if not loops:
                break
            graph, rolled_any = roll(graph, steps, loops), True
        notes.extend(_notes(steps))
        return graph

    graph = visit(graph)
    return lower(graph) if rolled_any else graph, list(dict.fromkeys(notes))


def _is_long(graph: Graph) -> bool:
    return len(graph.nodes) >= FEWEST_SAVED or sum(map(weight, graph.nodes)) >= FEWEST_SAVED


def _notes(steps: Steps) -> list[str]:
    # One call of a NumPy function emits many nodes in a row, and only a loop comes back to them.
    visits: dict[Source, list[Node]] = defaultdict(list)
    for source, nodes in groupby(steps.nodes, lambda node: node.source):
        if source:
            visits[source].append(next(nodes))
    notes: dict[tuple[str, str], str] = {}
    for source, alike in visits.items():
        if len(alike) < _WORTH_A_NOTE:
            continue
        if source in steps.refusals:
            reason = steps.refusals[source]
        elif len({tuple(x.type for x in node.inputs) for node in alike}) > len(alike) // 4:
            reason = "the shapes change from one iteration to the next"
        else:
            reason = "its iterations do not repeat the same operations"
        notes.setdefault((source.file, reason), f"the loop at {source} stays unrolled: {reason}")
    return list(notes.values())
