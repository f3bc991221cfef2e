"""Reverse mode for while loops, in fixed memory whatever the number of steps.

The forward loop only counts its steps. The backward pass runs them again in chunks, last chunk
first: it tapes one chunk and goes back through it. To reach a chunk it starts from the nearest of
a few stored states, which are placed by Griewank's binomial rule. A short loop is one chunk.
"""

from tracejit.ir import ArrayType, Graph, Node, Value, build_graph, inline
from tracejit.ops import apply, constant, gather, scatter, zeros
from tracejit.ops.control import Scan, While, counted_loop, split, while_loop
from tracejit.ops.elementwise import Term, call
from tracejit.ops.primitive import INDEX, Flags, Tangents, Values
from tracejit.transforms.autodiff.forward import instantiate, present
from tracejit.transforms.autodiff.reversal import Reversal
from tracejit.transforms.autodiff.reverse import Pullback, Tape, accumulate_each, vjp_rule
from tracejit.transforms.dependence import needed, passes_derivative, reached_in_loop
from tracejit.transforms.flags import both, only, spread
from tracejit.transforms.storage import size_in_bytes
from tracejit.transforms.subgraphs import without_effects

_STATES = 10  # copies of the carries; with fewer, each step is run again more often
_CHUNK_BYTES = 2**15  # the tape of one chunk should stay in the nearest cache
_SHORTEST_CHUNK, _LONGEST_CHUNK = 8, 64  # steps


def unbounded_vjp(loop: Scan, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    """For a counted loop with no bound, by way of a while loop."""

    def as_while(count: Value, *operands: Value) -> Values:
        carries, invariants = split(operands, loop.carries)

        def step(state: Values) -> tuple[Value, Values]:
            k = (Term(count) - 1 - Term(state[0])).value if loop.reverse else state[0]
            done = apply("add", state[0], 1)
            following = inline(loop.body, [k, *state[1:], *invariants])
            return apply("less", done, count), [done, *following]

        return while_loop(apply("less", 0, count), step, [constant(0, INDEX), *carries])[1:]

    tape = Tape(build_graph(as_while, [x.type for x in inputs]), inputs, wanted)
    return tape.outputs, tape.backward


@vjp_rule.register
def _while_vjp(loop: While, node: Node, inputs: Values, wanted: Flags) -> tuple[Values, Pullback]:
    count = len(node.outputs)
    carries, invariants = split(inputs[1:], count)
    active, _ = reached_in_loop(loop, wanted[1:], passes_derivative)

    def step(state: Values) -> tuple[Value, Values]:
        go, *following = inline(loop.body, [*state[1:], *invariants])
        return go, [apply("add", state[0], 1), *following]

    steps, *last = while_loop(inputs[0], step, [constant(0, INDEX), *carries])

    def pullback(cotangents: Tangents, totals: Tangents) -> Tangents:
        cotangents = only(cotangents, active[:count])
        useful = both(active, needed(node, present(cotangents), passes_derivative)[1:])
        sums = instantiate(inputs[1:], [*cotangents, *totals[1 + count :]], useful)
        body = without_effects(loop.body)
        body = Graph(body.inputs, body.nodes, body.outputs[1:]).pruned()
        results = _Backward(body, invariants, active, useful).run(steps, carries, sums)
        terms, new = split(only(spread(results, useful), wanted[1:]), count)
        pairs = zip(new, totals[1 + count :], strict=True)
        return [None, *accumulate_each(totals[1 : 1 + count], terms), *(a or b for a, b in pairs)]

    return last, pullback


class _Backward:
    """`sums` are the cotangents of the useful carries and invariants, in that order."""

    def __init__(self, body: Graph, invariants: Values, active: Flags, useful: Flags) -> None:
        self.body, self.invariants, self.useful = body, invariants, useful
        self.count = len(body.outputs)
        self.reversal = Reversal(body, active, self.count, 0, _SHORTEST_CHUNK)
        fitting = _CHUNK_BYTES // max(1, size_in_bytes(self.reversal.saved))
        self.chunk = min(max(fitting, _SHORTEST_CHUNK), _LONGEST_CHUNK)

    def run(self, steps: Value, carries: Values, sums: Values) -> Values:
        """A stored state is the number of a step, followed by the carries before that step."""
        zero = constant(0, INDEX)
        stack = _store(_buffers([zero, *carries], _STATES), zero, [zero, *carries])

        def last_chunk(state: Values) -> tuple[Value, Values]:
            (end, depth), stack, sums = split(state, 2, self.count + 1)
            (depth, start), carries, stack = self._approach(end, depth, stack)
            sums = list(self._reverse_chunk(apply("subtract", end, start), carries, sums))
            return apply("less", 0, start), [start, apply("subtract", depth, 1), *stack, *sums]

        results = while_loop(apply("less", 0, steps), last_chunk, [steps, zero, *stack, *sums])
        return results[2 + len(stack) :]

    def _approach(self, end: Value, depth: Value, stack: Values) -> list[list[Value]]:
        """Go from the newest stored state to within a chunk of `end`, storing some on the way."""

        def far(start: Value) -> Value:
            return (Term(end) - Term(start) > self.chunk).value

        def step(k: Value, carries: Values, _: Values) -> tuple[Values, Values]:
            return inline(self.body, [*carries, *self.invariants]), []

        def advance(state: Values) -> tuple[Value, Values]:
            (depth, start), carries, stack = split(state, 2, self.count)
            distance = _stride(Term(end) - Term(start), self.chunk, _STATES - Term(depth)).value
            reached = [apply("add", start, distance)]
            reached += counted_loop(0, distance, step, carries)[0]
            depth = apply("add", depth, 1)
            return far(reached[0]), [depth, *reached, *_store(stack, depth, reached)]

        newest = _load(stack, depth)
        return split(while_loop(far(newest[0]), advance, [depth, *newest, *stack]), 2, self.count)

    def _reverse_chunk(self, steps: Value, carries: Values, sums: Values) -> Values:
        reversal, count = self.reversal, self.count

        def step(k: Value, state: Values, _: Values) -> tuple[Values, Values]:
            carries, saved = reversal.forward([*state[:count], *self.invariants])
            return [*carries, *_store(state[count:], k, saved)], []

        empty = _buffers(reversal.saved, self.chunk)
        filled, _ = counted_loop(0, steps, step, [*carries, *empty])
        last, tape = split(filled, count)

        def step_back(k: Value, state: Values, _: Values) -> tuple[Values, Values]:
            written, sums = split(state, len(reversal.restored))
            cotangents, totals = split(spread(sums, self.useful), count)
            saved = _load(tape, (Term(steps) - 1 - Term(k)).value)
            written, results = reversal.backward(
                saved, self.invariants, written, cotangents, [*[None] * count, *totals]
            )
            return [*written, *instantiate(self.body.inputs, results, self.useful)], []

        written = [last[k] for k in reversal.restored]
        results, _ = counted_loop(0, steps, step_back, [*written, *sums])
        return results[len(written) :]


def _stride(steps: Term, chunk: int, states: Term) -> Term:
    """How many of `steps` to run before storing a state. With one state, all but the last chunk.

    With s states and r repetitions, C(s + r, s) chunks can be reversed, of which a share of
    r / (s + r) comes before the second state.
    """
    chunks, slots = call("ceil", steps.astype(float) / chunk), states.astype(float)

    def one_more(state: Values) -> tuple[Value, Values]:
        repetitions = Term(state[0]) + 1
        covered = Term(state[1]) * (slots + repetitions) / repetitions
        return (covered < chunks - 0.5).value, [repetitions.value, covered.value]

    repetitions = Term(while_loop(constant(True), one_more, [constant(0.0), constant(1.0)])[0])
    share = call("rint", chunks * repetitions / (slots + repetitions))
    return call("minimum", call("maximum", share, 1), chunks - 1).astype(INDEX) * chunk


def _buffers(rows: Values, length: int) -> list[Value]:
    return [zeros(ArrayType((length, *x.shape), x.dtype)) for x in rows]


def _store(buffers: Values, index: Value, rows: Values) -> list[Value]:
    return [scatter(x, [0], [index], row) for x, row in zip(buffers, rows, strict=True)]


def _load(buffers: Values, index: Value) -> list[Value]:
    return [gather(x, [0], [index]) for x in buffers]
