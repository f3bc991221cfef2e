"""The largest and deepest programs that are taken on. Beyond them, a call is refused with a remedy.

Without these, such a program would take all of the machine's memory or hours to compile, or end in
a RecursionError somewhere inside a pass.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tracejit.ir import Builder, Graph, Node
from tracejit.tracing.core.refusal import refuse

MAX_TRACED = 3_000_000  # operations in one graph, with its Python loops unrolled
MAX_COMPILED = 200_000  # operations once loops are rolled up again and derivatives are added
MAX_RETRACES = 64  # of one call, after which no branch is merged; at twice that it is refused
MAX_NESTING = 40  # transforms, loops and branches inside one another

LONG_LOOP = (
    "Keep the loop's state in arrays and numbers, so that it is traced once, or write it with "
    "tracejit.scan, fori_loop or while_loop."
)
DEEP_RECURSION = (
    "Tracing takes several Python frames for each call and each level of a nested argument. "
    "Write the recursion as a loop, flatten the argument, or call sys.setrecursionlimit."
)

_depth: ContextVar[int] = ContextVar("tracejit_depth", default=0)


def require_traceable(builder: Builder) -> None:
    if len(builder.nodes) > MAX_TRACED:
        refuse(
            f"takes the trace beyond the limit of {MAX_TRACED:,} operations",
            LONG_LOOP,
        )


def require_compilable(graph: Graph) -> None:
    pending = [graph]
    nodes: list[Node] = []
    while pending:
        own = pending.pop().nodes
        nodes += own
        pending += [inner for node in own for inner in node.operation.subgraphs]
    if len(nodes) > MAX_COMPILED:
        lines = Counter(node.source._replace(offset=0) for node in nodes if node.source)
        refuse(
            f"adds the most to a graph of {len(nodes):,} operations, where the limit for compiling "
            f"is {MAX_COMPILED:,}",
            "Make the passes of the loop around it alike, or write it with tracejit.scan. On a "
            "smaller problem, `explain` says why a loop stays unrolled.",
            max(lines, key=lines.__getitem__, default=None),
        )


@contextmanager
def nested() -> Iterator[None]:
    """Around the tracing of a function that was given to a transform, a loop or a branch."""
    if _depth.get() >= MAX_NESTING:
        refuse(
            f"nests transforms, loops and branches beyond the limit of {MAX_NESTING} levels",
            "Both arms of tracejit.cond are traced, so a recursion through it never ends. Write "
            "the recursion as a tracejit.while_loop, and a long chain of tests with np.select.",
        )
    token = _depth.set(_depth.get() + 1)
    try:
        yield
    finally:
        _depth.reset(token)
