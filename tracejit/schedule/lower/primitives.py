"""Lowers each primitive: to a recipe where it can be computed on demand, else to stages."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import singledispatch

from tracejit.ir import Graph, Node, Operation, Shape, Value, dense_strides
from tracejit.ir.lengths import c_strides, product, total, varies
from tracejit.ops.checks import Check
from tracejit.ops.contraction import Contract
from tracejit.ops.elementwise import Convert, Map
from tracejit.ops.general import Given, Size
from tracejit.ops.indexing import Concatenate, Gather, Record, Scatter, Slice, Update
from tracejit.ops.library import Library
from tracejit.ops.prefixes import Prefix
from tracejit.ops.reductions import Cumulative, Reduce, identity
from tracejit.ops.shapes import Broadcast, Constant, Empty, Iota, Reshape, Transpose
from tracejit.schedule.loop_ir import expressions as ex
from tracejit.schedule.loop_ir.expressions import Expression, Indices
from tracejit.schedule.loop_ir.program import Buffer, Call, Step, may_regroup
from tracejit.schedule.lower.recipes import (
    Recipe,
    in_reals,
    is_affine,
    made_from,
    squeezed,
    whole_of,
    without_unit_axes,
)
from tracejit.schedule.lower.scope import Choices, Scope

Recipes = Sequence[Recipe]


def lower_function(
    graph: Graph, strides: Sequence[tuple[int, ...]], choices: Choices
) -> list[Step]:
    """The steps that fill the results of a whole program, from inputs with these strides."""
    inputs = list(map(_argument, itertools.count(), graph.inputs, strides))
    scope = Scope(choices, graph, inputs)
    for place, recipe in enumerate(lower_graph(scope), len(inputs)):
        # A temporary that holds a result becomes the result, unless it could live in registers.
        buffer = recipe.dense_backing()
        is_spare = buffer in scope.owned and buffer.home == "temporary" and not buffer.ring
        if not (buffer and is_spare and buffer.nbytes > choices.target.stack_bytes):
            buffer = scope.copy(recipe)
        buffer.home, buffer.place, buffer.strides = "argument", place, c_strides(buffer.shape)
    return scope.steps


def _argument(place: int, value: Value, strides: tuple[int, ...]) -> Recipe:
    shape, dtype = in_reals(value.type)
    if value.dtype.kind == "c":
        strides = (*(product(2, stride) for stride in strides), 1)
    strides = tuple(stride for stride, n in zip(strides, shape, strict=True) if n != 1)
    return whole_of(Buffer(squeezed(shape), dtype, "argument", strides, place), shape)


def lower_graph(scope: Scope) -> list[Recipe]:
    """Add the steps of the scope's graph to it, and return the recipes of its outputs."""
    for node in scope.graph.nodes:
        scope.source = node.source
        if node.operation.has_effect or any(value.size for value in node.outputs):
            results = lower(node.operation, node, scope)
        else:
            types = [in_reals(value.type) for value in node.outputs]
            results = [Recipe(shape, ex.constant(0, dtype)) for shape, dtype in types]
        scope.finish(node, results)
    return [scope[value] for value in scope.outputs]


@singledispatch
def lower(operation: Operation, node: Node, scope: Scope) -> Recipes:
    raise NotImplementedError(f"{type(operation).__name__} cannot be compiled")


@lower.register
def _constant(operation: Constant, node: Node, scope: Scope) -> Recipes:
    shape, dtype = in_reals(node.outputs[0].type)
    contents = operation.array.reshape(-1).view(dtype).reshape(squeezed(shape))
    buffer = Buffer(contents.shape, dtype, "constant", dense_strides(contents.shape), 0, contents)
    return [made_from(shape, whole_of(buffer).element, [])]


@lower.register
def _given(operation: Given, node: Node, scope: Scope) -> Recipes:
    shape, dtype = in_reals(operation.type)
    held = squeezed(shape)
    return [whole_of(Buffer(held, dtype, "constant", c_strides(held), operation.slot), shape)]


@lower.register
def _size(operation: Size, node: Node, scope: Scope) -> Recipes:
    return [Recipe((), ex.size(operation.length))]


@lower.register
def _empty(operation: Empty, node: Node, scope: Scope) -> Recipes:
    shape, dtype = operation.type
    return [Recipe(shape, ex.constant(0, dtype), is_empty=True)]


@lower.register
def _iota(operation: Iota, node: Node, scope: Scope) -> Recipes:
    return [Recipe((operation.size,), ex.axes([operation.size])[0])]


@lower.register
def _broadcast(operation: Broadcast, node: Node, scope: Scope) -> Recipes:
    return [scope[node.inputs[0]].viewed(operation.shape, ex.axes(operation.shape))]


@lower.register
def _transpose(operation: Transpose, node: Node, scope: Scope) -> Recipes:
    shape = node.outputs[0].shape
    axes = ex.axes(shape)
    indices = [axes[operation.axes.index(k)] for k in range(len(shape))]
    return [scope[node.inputs[0]].viewed(shape, indices)]


@lower.register
def _slice(operation: Slice, node: Node, scope: Scope) -> Recipes:
    return [scope[node.inputs[0]].viewed(operation.shape, _places(operation))]


def _places(region: Slice) -> list[Expression]:
    steps = zip(ex.axes(region.shape), region.starts, region.steps, strict=True)
    return [ex.affine([(axis, step), (ex.size(start), 1)]) for axis, start, step in steps]


@lower.register
def _reshape(operation: Reshape, node: Node, scope: Scope) -> Recipes:
    x, shape = scope[node.inputs[0]], operation.shape
    if squeezed(shape) == squeezed(x.shape):
        return [Recipe(shape, x.element, x.cost, x.buffers)]
    indices = _reshaped_indices(x.shape, shape)
    result = x.viewed(shape, indices)
    if not any(e.kind == "quotient" for e in ex.walk(indices)):
        return [result]
    if _still_divides(result.element):
        result = whole_of(scope.copy(x), x.shape).viewed(shape, indices)
    for buffer in result.buffers:  # in another layout, the divisions would not cancel
        buffer.fix_layout()
    return [result]


def _reshaped_indices(old: Shape, new: Shape) -> list[Expression]:
    """Dividing by a `Length` is slow, so the axes that stay as they are keep their own indices."""
    axes, first, last = ex.axes(new), 0, 0
    if varies((*old, *new)):
        most = min(len(old), len(new)) - 1
        first = next((k for k in range(most) if old[k] != new[k]), most)
        last = next((k for k in range(most - first) if old[~k] != new[~k]), most - first)
    middle, indices = slice(first, len(new) - last), list[Expression]()
    rest = ex.weighted(axes[middle], c_strides(new[middle]))
    for n in reversed(old[first + 1 : len(old) - last]):
        indices.insert(0, ex.apply("remainder", rest, ex.size(n)))
        rest = ex.apply("floor_divide", rest, ex.size(n))
    return [*axes[:first], rest, *indices, *axes[middle.stop :]]


def _still_divides(element: Expression) -> bool:
    """Whether index divisions remain once each load's indices are joined into an offset."""

    def joined(e: Expression) -> Expression | None:
        if e.kind != "load":
            return None
        strides = e.data.strides or dense_strides(e.data.shape)
        offset = ex.affine(zip(e.operands, strides, strict=False))
        return ex.make("fetch", (offset, e.operands[-1]), e.dtype, e.data)

    return any(e.kind in ("quotient", "residue") for e in ex.walk(ex.transform([element], joined)))


@lower.register
def _convert(operation: Convert, node: Node, scope: Scope) -> Recipes:
    x = scope[node.inputs[0]]
    return [made_from(x.shape, ex.convert(x.element, operation.dtype), [x], 1)]


@lower.register
def _map(operation: Map, node: Node, scope: Scope) -> Recipes:
    parts, name = [scope[value] for value in node.inputs], operation.name
    shape = in_reals(node.outputs[0].type).shape
    axes = ex.axes(shape)
    if name in ("real", "imag"):
        return [parts[0].viewed(shape, (*axes, ex.constant(name == "imag")))]
    if name == "complex":
        first = ex.apply("less", axes[-1], ex.constant(1))
        element = ex.apply("where", first, *[part.at(axes[:-1]) for part in parts])
        return [made_from(shape, element, parts)]
    operands = [part.at(axes) for part in parts]
    element = ex.apply(name, *operands)
    if node.derived and name == "add" and element.dtype.kind == "f":
        # Decided here, once, so that a value which is computed twice gives the same bits.
        for k in (1, 0):
            if operands[k].kind == "multiply" and scope.is_read_once(node.inputs[k]):
                element = ex.apply("fma", *operands[k].operands, operands[1 - k])
                break
    return [made_from(shape, element, parts, operation.function.cost)]


@lower.register
def _prefix(operation: Prefix, node: Node, scope: Scope) -> Recipes:
    x, *lengths = [scope[value] for value in node.inputs]
    axes, element, tests = ex.axes(x.shape), x.element, []
    for axis, n in zip(operation.axes, lengths, strict=True):
        fill = ex.constant(operation.fill, element.dtype)
        tests.append(ex.apply("less", axes[axis], ex.length(n.at(axes))))
        element = ex.apply("where", tests[-1], element, fill)
    result = made_from(x.shape, element, [x, *[replace(n, cost=0) for n in lengths]])
    return [replace(result, tests=tuple(tests)) if operation.is_loose else result]


@lower.register
def _reduce(operation: Reduce, node: Node, scope: Scope) -> Recipes:
    x = scope[node.inputs[0]]
    axes = ex.axes(x.shape)
    kept = [axis for k, axis in enumerate(axes) if k not in operation.axes]
    product = node.derived and operation.combine == "add" and x.element.kind == "multiply"
    return [_combined(scope, node, x, kept, operation.combine, product)]


@lower.register
def _contract(operation: Contract, node: Node, scope: Scope) -> Recipes:
    a, b = (scope[value] for value in node.inputs)
    matrices = operation.as_matrices(a.shape, b.shape) if a.element.dtype.kind == "f" else None
    size, is_symmetric = (
        a.element.dtype.itemsize,
        bool(matrices and matrices.is_symmetric(*node.inputs)),
    )
    if matrices and scope.target.prefers_library(matrices, size, is_symmetric):
        return _call(operation, node, scope)
    lengths = dict(zip(operation.left + operation.right, a.shape + b.shape, strict=True))
    labels = list(dict.fromkeys(operation.result + operation.left))
    shape = tuple(lengths[label] for label in labels)
    axes = dict(zip(labels, ex.axes(shape), strict=True))
    left, right = a.at([axes[k] for k in operation.left]), b.at([axes[k] for k in operation.right])
    terms = made_from(shape, ex.apply("multiply", left, right), [a, b], 1)
    return [_combined(scope, node, terms, [axes[k] for k in operation.result], "add", True)]


def _combined(
    scope: Scope, node: Node, x: Recipe, kept: Sequence[Expression], combine: str, product: bool
) -> Recipe:
    """`x` reduced along its axes other than `kept`: written out if they are short."""
    (out,), axes = node.outputs, ex.axes(x.shape)
    start = Recipe(out.shape, ex.constant(identity(combine, out.dtype), out.dtype))
    reduced = [axis for axis in axes if axis.kind == "variable" and axis not in kept]
    count = math.prod(axis.extent for axis in reduced)
    if count == 0:
        return start
    if count <= scope.target.short_axis:
        renamed = dict(zip(kept, ex.axes(out.shape), strict=True))
        terms = [ex.substitute([x.element], renamed | place)[0] for place in ex.places(reduced)]
        if combine == "add" and len(kept) < len(x.shape) and not node.derived:
            terms.insert(0, start.element)  # NumPy's sums start at 0.0, so none is -0.0
        cost = (count - 1) * x.cost + len(terms) - 1
        return made_from(out.shape, ex.fold(combine, terms, product), [x], cost)
    indices = without_unit_axes(kept, out.shape)
    if may_regroup(combine, out.dtype):
        buffer = scope.allocate(out.type)
        scope.write(axes, buffer, indices, x.element, combine=combine, fresh=True, product=product)
    else:
        buffer = scope.copy(start)
        scope.write(axes, buffer, indices, x.element, combine=combine, ordered=True)
    return whole_of(buffer, out.shape)


@lower.register
def _cumulative(operation: Cumulative, node: Node, scope: Scope) -> Recipes:
    x = scope[node.inputs[0]]
    if x.shape[operation.axis] == 1:
        return [x]
    if x.cost > scope.target.repeated_cost:  # apart, it can be computed in vectors
        x = scope.stored(x)
    axes, buffer = ex.axes(x.shape), scope.allocate(node.outputs[0].type)
    along = {"running": axes[operation.axis], "reverse": operation.reverse}
    indices = ex.axes(buffer.shape)
    scope.write(axes, buffer, indices, x.element, combine=operation.combine, fresh=True, **along)
    return [whole_of(buffer, x.shape)]


@lower.register
def _concatenate(operation: Concatenate, node: Node, scope: Scope) -> Recipes:
    (out,), axis = node.outputs, operation.axis
    parts = [scope[value] for value in node.inputs if value.size]
    starts = list(itertools.accumulate((x.shape[axis] for x in parts), total, initial=0))[:-1]

    def shifted(axes: Indices, distance: int, sign: int = 1) -> Indices:
        index = ex.affine([(axes[axis], 1), (ex.size(distance), sign)])
        return (*axes[:axis], index, *axes[axis + 1 :])

    are_cheap = len(parts) <= 3 and all(part.cost <= scope.target.repeated_cost for part in parts)
    # Every part is evaluated at the edges, so nearly all of the result should be one part.
    sizes = [part.shape[axis] for part in parts if part.buffers]
    is_mostly_one = 4 * max(sizes, default=0) >= 3 * sum(sizes)
    if (are_cheap and is_mostly_one) or out.size <= scope.target.short_axis:
        axes = ex.axes(out.shape)
        element = parts[0].at(axes)
        for part, start in zip(parts[1:], starts[1:], strict=True):
            before = ex.apply("less", axes[axis], ex.size(start))
            element = ex.apply("where", before, element, part.at(shifted(axes, start, -1)))
        return [made_from(out.shape, element, parts, len(parts) - 1)]
    buffer = scope.allocate(out.type)
    for part, start in zip(parts, starts, strict=True):
        axes = ex.axes(part.shape)
        scope.write(axes, buffer, without_unit_axes(shifted(axes, start), out.shape), part.element)
    return [whole_of(buffer, out.shape)]


@lower.register
def _update(operation: Update, node: Node, scope: Scope) -> Recipes:
    (out,), (base, new) = node.outputs, (scope[value] for value in node.inputs)
    if not node.inputs[1].size:
        return [base]
    is_most = 2 * node.inputs[1].size >= out.size and set(operation.steps) <= {1}
    if is_most and not scope.is_last_write(node):
        # Most of the array changes, so a choice between old and new costs little, and it fuses.
        starts = zip(ex.axes(out.shape), operation.starts, strict=True)
        indices = [ex.affine([(axis, 1), (ex.size(start), -1)]) for axis, start in starts]
        # Adding -0.0 changes nothing, and adding 0.0 only the sign of a zero.
        nothing = ex.constant(0 if node.derived else -0.0, out.dtype)
        outside = nothing if operation.combine else base.element
        element = ex.apply("where", ex.within(indices, new.shape), new.at(indices), outside)
        return [
            made_from(out.shape, _joined(operation.combine, base.element, element), [base, new], 2)
        ]
    buffer, new = scope.writable(node, 0), scope[node.inputs[1]]
    indices = without_unit_axes(_places(operation.region(new.shape)), out.shape)
    value = _joined(operation.combine, ex.load(buffer, indices), new.element)
    scope.write(ex.axes(new.shape), buffer, indices, value)
    return [whole_of(buffer, out.shape)]


def _joined(combine: str | None, old: Expression, new: Expression) -> Expression:
    return ex.apply(combine, old, new) if combine else new


def _indexed(
    scope: Scope, axes: Sequence[int], rank: int, node: Node, shape: Shape
) -> tuple[list[Expression], list[Expression]]:
    """For a gather or scatter of `shape`, the index into each of its array's `rank` axes.

    Padding in an index points nowhere. It is given apart, as tests, so that a slice stays affine.
    """
    variables, split = ex.axes(shape), len(shape) - (rank - len(axes))
    picked = zip(axes, node.inputs[-len(axes) :], strict=True)
    chosen = {axis: scope[index].at(variables[:split]) for axis, index in picked}
    others, tests = iter(variables[split:]), []
    for axis, index in chosen.items():
        for test, _ in itertools.takewhile(lambda x: x[1].data < 0, ex.padding_of(index)):
            chosen[axis] = chosen[axis].operands[1]
            tests.append(test)
    return [chosen[axis] if axis in chosen else next(others) for axis in range(rank)], tests


@lower.register
def _gather(operation: Gather, node: Node, scope: Scope) -> Recipes:
    (out,), parts = node.outputs, [scope[value] for value in node.inputs]
    indices, tests = _indexed(scope, operation.axes, node.inputs[0].ndim, node, out.shape)
    inside, zero = ex.within(indices, parts[0].shape), ex.constant(0, out.dtype)
    element = ex.apply("where", inside, parts[0].at(indices), zero)
    for test in tests:
        element = ex.apply("where", test, element, zero)
    loose = [index for index in indices if not (tests and is_affine(index, out.shape))]
    scattered = any(not index.bounds and index.variables for index in loose)
    return [made_from(out.shape, element, parts, 4 * scope.target.repeated_cost * scattered)]


@lower.register
def _scatter(operation: Scatter, node: Node, scope: Scope) -> Recipes:
    (out,), buffer, new = node.outputs, scope.writable(node, 0), scope[node.inputs[1]]
    indices, tests = _indexed(scope, operation.axes, out.ndim, node, new.shape)
    buffer.is_tape |= isinstance(operation, Record) and buffer.nbytes > scope.target.tape_bytes
    several = any(index.size > 1 for index in node.inputs[2:])
    place, value, combine = without_unit_axes(indices, out.shape), new.element, operation.combine
    if several and operation.unique:  # not a reduction, so it is never regrouped
        value, combine = _joined(combine, ex.load(buffer, place), value), None
    scope.write(
        ex.axes(new.shape),
        buffer,
        place,
        value,
        mask=ex.both(ex.within(indices, out.shape), *tests, *new.tests),
        combine=combine,
        ordered=several and not operation.combine and not operation.unique,
    )
    return [whole_of(buffer, out.shape)]


@lower.register(Library)
@lower.register(Check)
def _call(operation: Operation, node: Node, scope: Scope) -> Recipes:
    dense = {value: scope.dense(scope[value]) for value in dict.fromkeys(node.inputs)}
    reads = [dense[value] for value in node.inputs]
    writes = [scope.allocate(value.type, dense=True) for value in node.outputs]
    scope.steps.append(Call(node, reads, writes))
    return list(map(scope.result, writes, node.outputs))
