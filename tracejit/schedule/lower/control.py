"""Lowers loops and branches. A carry lives in one buffer, which the body updates in place."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

from tracejit.ir import Node, Value
from tracejit.ir.lengths import c_strides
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
    stacks = [scope.take_place(x) or _new_stack(operation, x, scope) for x in node.outputs[first:]]
    for stack, _ in stacks:
        stack.is_tape = stack.nbytes > scope.target.tape_bytes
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


def _new_stack(loop: Scan, value: Value, scope: Scope) -> Place:
    """Rows beyond the count stay unwritten, and whatever reads them must mask them."""
    buffer = scope.allocate(value.type)
    if not loop.is_exact and buffer.nbytes <= scope.target.cleared_bytes:
        scope.copy(Recipe(buffer.shape, ex.constant(0, buffer.dtype)), buffer)
    return buffer, ex.axes(buffer.shape)


def _row_of(place: Place, stack: Value, k: ex.Expression) -> Place:
    row = dict(zip(ex.axes(stack.shape), (k, *ex.axes(stack.shape[1:])), strict=True))
    return place[0], ex.substitute(place[1], row)


def _at(place: Place, value: Value) -> Recipe:
    return Recipe(value.shape, ex.load(*place), 0, frozenset([place[0]]))


def _count(loop: Scan, count: Recipe, scope: Scope) -> Buffer:
    """Held to the bound, since accesses at the index have no masks."""
    if loop.trips is Trips.BOUNDED:
        count = replace(count, element=ex.apply("minimum", count.element, ex.size(loop.length)))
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
    large = {b: pending.pop(b) for b in carries if b.nbytes > body.target.stack_bytes}
    changing = {carry for carry, recipe in large.items() if recipe.backing() is not carry}
    for carry, recipe in pending.items():
        if _loads(recipe, changing):
            pending[carry] = whole_of(body.copy(recipe))
    moves = {carry: home for carry, home in _homes(body, large).items() if home is not carry}
    _overwrite(body, pending)
    # Close each path of moves into a cycle: `t` needs new memory, and that of `a` is now free.
    successor = {home: carry for carry, home in moves.items()}
    for first in successor:
        path = [first]
        while path[-1] in successor and successor[path[-1]] is not first:
            path.append(successor[path[-1]])
        moves.setdefault(first, path[-1])
        ring = list(dict.fromkeys(member for buffer in path for member in buffer.ring or [buffer]))
        for member in ring:
            member.ring, member.strides = ring, c_strides(member.shape)
    return list(moves.items())


def _homes(body: Scope, results: dict[Buffer, Recipe]) -> dict[Buffer, Buffer]:
    """Put the next value of each large carry in a buffer of its own, and in a carry's if possible.

    For `u, v = v + stencil(t), u` that is the buffer of `v`, so the two only trade places.
    """
    homes = {carry: carry for carry, recipe in results.items() if recipe.backing() is carry}
    for carry, recipe in results.items():
        if (home := recipe.backing()) in body.owned and home not in homes.values():
            homes[carry] = home
    loads = {c: _loads(recipe, results) for c, recipe in results.items() if c not in homes}
    # Overwriting what a stencil reads would keep the two out of one loop.
    shifted = {e.data for found in loads.values() for e in found if not _is_own_element(e)}

    def is_free(home: Buffer, carry: Buffer) -> bool:
        if (home.shape, home.dtype) != (carry.shape, carry.dtype) or home in homes.values():
            return False
        if any(e.data is home for c, found in loads.items() if c is not carry for e in found):
            return False
        stands_alone = all(e.data is carry and _is_own_element(e) for e in loads[carry])
        return home not in shifted or (home is carry and stands_alone)

    while loads:
        own = ((carry, carry) for carry in loads)
        read = ((carry, e.data) for carry, found in loads.items() for e in found)
        free = ((carry, home) for carry, home in chain(own, read) if is_free(home, carry))
        carry, home = next(free, (max(loads, key=lambda c: c in shifted), None))
        homes[carry] = body.copy(results[carry], home)
        del loads[carry]
    return homes


def _loads(recipe: Recipe, buffers: Collection[Buffer]) -> list[ex.Expression]:
    if recipe.buffers.isdisjoint(buffers):
        return []
    return [e for e in ex.walk([recipe.element]) if e.kind == "load" and e.data in buffers]


def _is_own_element(load: ex.Expression) -> bool:
    return load is whole_of(load.data).element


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
    return any(e is not whole_of(buffer).element for e in _loads(recipe, changing))
