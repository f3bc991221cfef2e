"""Lowers loops and branches. A carry lives in one buffer, which the body updates in place."""

from collections.abc import Sequence
from dataclasses import replace

from tracejit.ir import Node, Value, dense_strides
from tracejit.ops.control import Cond, Scan, Trips, While
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.program import ENDLESS, Branch, Buffer, Repeat
from tracejit.schedule.lower.primitives import Recipes, lower, lower_graph
from tracejit.schedule.lower.recipes import Recipe, whole_of
from tracejit.schedule.lower.scope import Place, Scope


@lower.register
def _scan(operation: Scan, node: Node, scope: Scope) -> Recipes:
    first, last = operation.carries, operation.sequences
    extent = ENDLESS if operation.trips is Trips.UNBOUNDED else operation.length
    counter = ex.variable(object(), extent)
    count = None if operation.is_exact else _count(operation, scope[node.inputs[0]], scope)
    carries = [scope.writable(node, 1 + k) for k in range(first)]
    others = _computed(scope, node.inputs[1 + first :])
    rows = [x.viewed(x.shape[1:], (counter, *ex.axes(x.shape[1:]))) for x in others[:last]]
    starts = [Recipe((), counter), *map(scope.result, carries, node.inputs[1:])]
    # A stack that is a row of an outer loop's stack is written there directly.
    stacks = [scope.take_place(x) or _whole(scope.allocate(x.type)) for x in node.outputs[first:]]
    places = {
        first + k: _row_of(stack, value, counter)
        for k, (stack, value) in enumerate(zip(stacks, node.outputs[first:], strict=True))
    }
    body = Scope(scope.choices, operation.body, [*starts, *rows, *others[last:]], carries, places)
    trades = _update_carries(body, lower_graph(body), carries)
    if extent:
        loop = Repeat(body.steps, counter, operation.reverse, trades=trades, count=count)
        scope.steps.append(loop)
    return [*map(scope.result, carries, node.outputs), *map(_at, stacks, node.outputs[first:])]


def _whole(buffer: Buffer) -> Place:
    return buffer, ex.axes(buffer.shape)


def _row_of(place: Place, stack: Value, k: ex.Expression) -> Place:
    row = dict(zip(ex.axes(stack.shape), (k, *ex.axes(stack.shape[1:])), strict=True))
    return place[0], ex.substitute(place[1], row)


def _at(place: Place, value: Value) -> Recipe:
    return Recipe(value.shape, ex.load(*place), 0, frozenset([place[0]]))


def _count(loop: Scan, count: Recipe, scope: Scope) -> Buffer:
    """Held to the bound, since accesses at the index have no masks."""
    if loop.trips is Trips.BOUNDED:
        count = replace(count, element=ex.apply("minimum", count.element, ex.constant(loop.length)))
    return scope.copy(count)


@lower.register
def _while(operation: While, node: Node, scope: Scope) -> Recipes:
    count = len(operation.body.outputs)
    flag, *carries = [scope.writable(node, k) for k in range(count)]
    starts = map(scope.result, carries, node.outputs)
    inputs = [*starts, *_computed(scope, node.inputs[count:])]
    body = Scope(scope.choices, operation.body, inputs, carries)
    trades = _update_carries(body, lower_graph(body), [flag, *carries])
    scope.steps.append(Repeat(body.steps, flag=flag, trades=trades))
    return list(map(scope.result, carries, node.outputs))


@lower.register
def _cond(operation: Cond, node: Node, scope: Scope) -> Recipes:
    flag = scope.copy(scope[node.inputs[0]])
    places = {k: place for k, x in enumerate(node.outputs) if (place := scope.take_place(x))}
    outputs = [value for k, value in enumerate(node.outputs) if k not in places]
    returned = {value.type for value in outputs}
    spare = [
        buffer
        for k, value in enumerate(node.inputs)
        if k and value.type in returned and (buffer := scope.reclaim(node, k))
    ]
    inputs = [scope[value] for value in node.inputs[1:]]
    arms = [Scope(scope.choices, graph, inputs, spare, places) for graph in operation.subgraphs]
    results = [lower_graph(arm) for arm in arms]
    homes = []
    for value, *recipes in zip(outputs, *results, strict=True):
        home = next((b for recipe in recipes if (b := recipe.backing()) in spare), None)
        if home:
            spare.remove(home)
        homes.append(home or scope.allocate(value.type))
    for arm, recipes in zip(arms, results, strict=True):
        _overwrite(arm, dict(zip(homes, recipes, strict=True)))
    scope.steps.append(Branch(flag, arms[0].steps, arms[1].steps))
    found = dict(zip(outputs, map(scope.result, homes, outputs), strict=True))
    return [found.get(x) or _at(places[k], x) for k, x in enumerate(node.outputs)]


def _computed(scope: Scope, values: Sequence[Value]) -> list[Recipe]:
    """Recipes for a loop's body to read, with any work in them done before the loop."""
    return [scope.stored(scope[value]) if scope[value].cost else scope[value] for value in values]


def _update_carries(
    body: Scope, results: Recipes, carries: Sequence[Buffer]
) -> list[tuple[Buffer, Buffer]]:
    """Make each result the next pass's carry. Gives the `(buffer, source)` pointer moves for that.

    A small carry is copied. A large one is multi-buffered: it takes over the memory that holds its
    next value, and its old memory is reused. For `a, b = b, f(a, b)`, with `f` computed into `t`:

        b <- t      a <- b      t <- a      (all at once, so three buffers rotate)
    """
    pending = dict(zip(carries, results, strict=True))
    sources = _rotated_carries(body, pending)
    _overwrite(body, {carry: recipe for carry, recipe in pending.items() if carry not in sources})
    moves, successor = list(sources.items()), {source: carry for carry, source in sources.items()}
    # Close each path of moves into a cycle: `t` needs new memory, and that of `a` is now free.
    for temporary in (source for source in successor if source not in sources):
        path = [temporary]
        while path[-1] in successor:
            path.append(successor[path[-1]])
        moves.append((temporary, path[-1]))
        ring = list(dict.fromkeys(member for buffer in path for member in buffer.ring or [buffer]))
        for member in ring:
            member.ring, member.strides = ring, dense_strides(member.shape)
    return moves


def _rotated_carries(body: Scope, results: dict[Buffer, Recipe]) -> dict[Buffer, Buffer]:
    """For large carries, the buffer that holds the next value. No buffer serves two carries."""
    taken: dict[Buffer, Buffer] = {}
    large = [carry for carry in results if carry.nbytes > body.target.stack_bytes]
    backings, changing = {carry: results[carry].backing() for carry in large}, set(large)
    for carry, source in backings.items():
        if source in results:
            continue
        if source in body.owned and source not in taken.values():
            taken[carry] = source
        elif _reads_elsewhere(results[carry], carry, changing):
            taken[carry] = body.copy(results[carry])
    count = 0
    while count < len(taken):  # a carry that is given new memory can pass its old memory on
        count = len(taken)
        for carry, source in backings.items():
            if carry not in taken and source in taken and source not in taken.values():
                taken[carry] = source
    return taken


def _overwrite(scope: Scope, recipes: dict[Buffer, Recipe]) -> None:
    """Write each recipe into its buffer, as if all at once."""
    changing = {buffer for buffer, recipe in recipes.items() if recipe.backing() is not buffer}
    safe = {
        buffer: whole_of(scope.copy(recipe))
        if _reads_elsewhere(recipe, buffer, changing)
        else recipe
        for buffer, recipe in recipes.items()
        if buffer in changing
    }
    for buffer, recipe in safe.items():
        scope.copy(recipe, buffer)


def _reads_elsewhere(recipe: Recipe, buffer: Buffer, changing: set[Buffer]) -> bool:
    """Whether a recipe for `buffer` loads anything changing but the element being replaced."""
    if changing.isdisjoint(recipe.buffers):
        return False
    own, loads = whole_of(buffer).element, ex.walk([recipe.element])
    return any(e.kind == "load" and e.data in changing and e is not own for e in loads)
