"""`vmap`: a function of one example, traced once and run for a whole batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from tracejit import ops
from tracejit.api.compiled import Compiled, Options
from tracejit.api.leaves import complain
from tracejit.ir import ArrayType, Value
from tracejit.tracing import trees
from tracejit.tracing.array import ArrayTracer, flavour_of, to_value, wrap
from tracejit.tracing.control.subgraphs import trace_subgraph
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.trees import Abstract, Structure
from tracejit.transforms.batching import batch, widen
from tracejit.transforms.pipeline import prepare


def vmap(
    fun: Callable[..., Any],
    in_axes: Any = 0,
    out_axes: Any = 0,
    *,
    axis_size: int | None = None,
    **options: Unpack[Options],
) -> Compiled[..., Any]:
    """`fun` mapped over an axis of its arguments. Keyword arguments are mapped over their first.

    `in_axes` and `out_axes` are an axis, None for no axis, or a tree of these that is a prefix of
    the arguments or of the result.
    """
    for name, axes in (("in_axes", in_axes), ("out_axes", out_axes)):
        for node in trees.walk(axes):
            is_axis = isinstance(node, int | np.integer) and not isinstance(node, bool)
            if not (is_axis or node is None or trees.items(node)):
                raise TypeError(f"{name} must hold ints and None, not {node!r}")
    in_axes = tuple(in_axes) if isinstance(in_axes, list) else in_axes
    return Compiled(fun, Vectorised(in_axes, out_axes, axis_size), **options)


@dataclass(frozen=True)
class Vectorised:
    in_axes: Any
    out_axes: Any
    size: int | None

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        positional, keywords = structure.children
        names = [*positional.names("argument"), *keywords.names()]
        axes = [*_axes(self.in_axes, positional, "in_axes"), *[0] * len(keywords.names())]
        mapped = {
            k: ops.move_axis(x, _position(axis, x.ndim, names[k], "in_axes"), 0)
            for k, axis in enumerate(axes)
            if axis is not None and (x := to_value(leaves[k]))
        }
        size = self._size({names[k]: x.shape[0] for k, x in mapped.items()})

        def one(*rows: Any) -> Any:
            """The rows as the function leaves them, and its result."""
            own = dict(zip(mapped, rows, strict=True))
            args, kwargs = structure.build(own.get(k, leaf) for k, leaf in enumerate(leaves))
            return rows, function(*args, **kwargs)

        subgraph = trace_subgraph(
            one, [Abstract(ArrayType(x.shape[1:], x.dtype)) for x in mapped.values()]
        )
        before, after = subgraph.graph.inputs, subgraph.graph.outputs
        written = {k: x is not y for k, x, y in zip(mapped, before, after, strict=False)}
        graph, notes = prepare(subgraph.graph)
        current_trace().notes += notes
        inputs = [*mapped.values(), *subgraph.captured]
        outputs, batched = batch(graph, inputs, [k < len(mapped) for k in range(len(inputs))])
        wide = widen(outputs, batched, size)
        for k, new in zip(mapped, wide, strict=False):
            if written[k] and isinstance(leaves[k], ArrayTracer):
                _require_one_name(leaves[k], leaves, subgraph.captured, names[k])
                leaves[k].write(ops.move_axis(new, 0, int(axes[k] % new.ndim)))

        def result(k: int, axis: int | None, name: str) -> Any:
            if axis is not None:
                return wrap(
                    ops.move_axis(wide[k], 0, _position(axis, wide[k].ndim, name, "out_axes"))
                )
            if batched[k]:
                cause = f"gives None in out_axes for `{name}`, which depends on a mapped argument"
                complain(cause, "Give it an axis.", ValueError)
            return wrap(outputs[k], flavour_of(subgraph.results[k]))

        gives = subgraph.structure.children[1]
        out_axes, places = _axes(self.out_axes, gives, "out_axes"), range(len(mapped), len(wide))
        return gives.build(map(result, places, out_axes, gives.names("result")))

    def _size(self, sizes: dict[str, int]) -> int:
        sizes |= {} if self.size is None else {"axis_size": int(self.size)}
        if not sizes:
            complain("calls vmap with nothing to map", "Give in_axes an axis.", ValueError)
        if len(set(sizes.values())) > 1:
            found = ", ".join(f"`{name}` has {n}" for name, n in sizes.items())
            remedy = "Give None in in_axes for what all examples share."
            complain(f"maps over axes of different lengths: {found}", remedy, ValueError)
        return next(iter(sizes.values()))


def _require_one_name(
    array: ArrayTracer, leaves: Sequence[Any], captured: Sequence[Value], name: str
) -> None:
    """Each example writes to a copy of its row, which the array's other names would not see."""
    sharing = sum(isinstance(leaf, ArrayTracer) and leaf.cell is array.cell for leaf in leaves)
    if sharing > 1 or array.cell.value in captured:
        refuse(
            f"maps a function that writes into `{name}`, which it also reaches by another name",
            "Pass a copy of it.",
        )


def _axes(prefix: Any, structure: Structure, name: str) -> list[Any]:
    """An axis or None for each leaf of `structure`."""
    found = trees.items(prefix)
    if found is None:
        return [prefix] * len(structure.names())
    by_key = dict(zip(*found, strict=True))
    keys = structure.keys or ()
    if isinstance(prefix, list | tuple) and len(prefix) == len(keys):
        by_key = dict(zip(keys, prefix, strict=True)) if structure.kind is not dict else by_key
    if structure.kind is None or set(by_key) != set(keys):
        remedy = f"Give {name} one entry for each part, or a single one for all."
        complain(f"has {prefix!r} in {name} for {structure}", remedy, ValueError)
    pairs = zip(keys, structure.children, strict=True)
    return [axis for key, child in pairs for axis in _axes(by_key[key], child, name)]


def _position(axis: int, rank: int, leaf: str, name: str) -> int:
    if not -rank <= axis < rank:
        cause = f"has axis {axis} in {name} for `{leaf}`, which has {rank} axes"
        complain(cause, "Give an axis that it has, or None.", ValueError)
    return int(axis % rank)
