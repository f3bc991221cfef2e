"""Lowers loops and branches. A carry lives in one buffer, which the body updates in place."""

from collections.abc import Sequence

from tracejit.ir import Node, Value
from tracejit.ops.control import Cond, Scan, While
from tracejit.schedule import expressions as ex
from tracejit.schedule.lower import Recipes, lower, lower_graph
from tracejit.schedule.program import Branch, Buffer, Repeat, dense_strides
from tracejit.schedule.recipes import Recipe, whole_of, without_unit_axes
from tracejit.schedule.scope import Scope


@lower.register
def _scan(operation: Scan, node: Node, scope: Scope) -> Recipes:
    first, last, length = operation.carries, operation.sequences, operation.length
    counter = ex.variable(object(), length)
    carries = [scope.writable(node, k) for k in range(first)]
    others = _computed(scope, node.inputs[first:])
    rows = [x.viewed(x.shape[1:], (counter, *ex.axes(x.shape[1:]))) for x in others[:last]]
    starts = map(scope.result, carries, node.inputs)
    stacks = [scope.allocate(value.type) for value in node.outputs[first:]]
    places = [
        (stack, without_unit_axes((counter, *ex.axes(value.shape[1:])), value.shape))
        for stack, value in zip(stacks, node.outputs[first:], strict=True)
    ]
    body = Scope(scope.choices, operation.body, [*starts, *rows, *others[last:]], carries, places)
    trades = _hand_over(body, lower_graph(body), carries)
    if length:
        scope.steps.append(Repeat(body.steps, counter, operation.reverse, trades=trades))
    return list(map(scope.result, carries + stacks, node.outputs))


@lower.register
def _while(operation: While, node: Node, scope: Scope) -> Recipes:
    count = len(operation.body.outputs)
    flag, *carries = [scope.writable(node, k) for k in range(count)]
    starts = map(scope.result, carries, node.outputs)
    inputs = [*starts, *_computed(scope, node.inputs[count:])]
    body = Scope(scope.choices, operation.body, inputs, carries)
    trades = _hand_over(body, lower_graph(body), [flag, *carries])
    scope.steps.append(Repeat(body.steps, flag=flag, trades=trades))
    return list(map(scope.result, carries, node.outputs))


@lower.register
def _cond(operation: Cond, node: Node, scope: Scope) -> Recipes:
    flag = scope.copy(scope[node.inputs[0]])
    returned = {value.type for value in node.outputs}
    spare = [
        buffer
        for k, value in enumerate(node.inputs)
        if k and value.type in returned and (buffer := scope.reclaim(node, k))
    ]
    inputs = [scope[value] for value in node.inputs[1:]]
    arms = [Scope(scope.choices, graph, inputs, spare) for graph in operation.subgraphs]
    results = [lower_graph(arm) for arm in arms]
    homes = []
    for value, *recipes in zip(node.outputs, *results, strict=True):
        home = next((b for recipe in recipes if (b := recipe.backing()) in spare), None)
        if home:
            spare.remove(home)
        homes.append(home or scope.allocate(value.type))
    for arm, recipes in zip(arms, results, strict=True):
        _overwrite(arm, dict(zip(homes, recipes, strict=True)))
    scope.steps.append(Branch(flag, arms[0].steps, arms[1].steps))
    return list(map(scope.result, homes, node.outputs))


def _computed(scope: Scope, values: Sequence[Value]) -> list[Recipe]:
    """Recipes for a loop's body to read, with any work in them done before the loop."""
    return [scope.stored(scope[value]) if scope[value].cost else scope[value] for value in values]


def _hand_over(
    body: Scope, results: Recipes, carries: Sequence[Buffer]
) -> list[tuple[Buffer, Buffer]]:
    """Make each result the next pass's carry. Large ones trade memory rather than be copied."""
    pending = dict(zip(carries, results, strict=True))
    taken: dict[Buffer, Buffer] = {}
    large = [carry for carry in carries if carry.nbytes > body.target.stack_bytes]
    for carry in large:
        source = pending[carry].backing()
        if source in body.owned and source not in (*carries, *taken.values()):
            taken[carry] = source
        elif source not in carries and _reads_elsewhere(pending[carry], carry, set(large)):
            taken[carry] = body.copy(pending[carry])
    for _ in large:  # a carry that is given new memory can pass its old memory on
        for carry in large:
            source = pending[carry].backing()
            if carry not in taken and source in taken and source not in taken.values():
                taken[carry] = source
    _overwrite(body, {carry: recipe for carry, recipe in pending.items() if carry not in taken})
    trades, taker = list(taken.items()), {source: carry for carry, source in taken.items()}
    for source in (source for source in taker if source not in taken):
        chain = [source]
        while chain[-1] in taker:
            chain.append(taker[chain[-1]])
        trades.append((source, chain[-1]))
        ring = list(dict.fromkeys(member for b in chain for member in b.ring or [b]))
        for member in ring:
            member.ring, member.strides = ring, dense_strides(member.shape)
    return trades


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
