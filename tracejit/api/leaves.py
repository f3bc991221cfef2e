"""Compares trees that must match, like a carry before and after a step, and names what differs."""

from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from tracejit import ops
from tracejit.ir import ArrayType, Value
from tracejit.ops.sites import at_line
from tracejit.tracing import trees
from tracejit.tracing.array import Flavour, Tracer, flavour_of, to_value, wrap
from tracejit.tracing.core.refusal import user_source
from tracejit.tracing.trees import Abstract, Structure

_WEAK = {"b": False, "i": 0, "f": 0.0, "c": 0j}


def complain(cause: str, remedy: str, error: type[Exception] = TypeError) -> NoReturn:
    """Raise with the user's line. `cause` continues "model.py:41 ..."."""
    raise error(at_line(cause, remedy, user_source()))


def abstract(leaf: Any) -> Abstract:
    found = ArrayType(leaf.shape, leaf.dtype) if isinstance(leaf, Tracer) else to_value(leaf).type
    return Abstract(found, flavour_of(leaf))


def wrap_all(values: Sequence[Value], like: Sequence[Any]) -> list[Any]:
    """Tracers that are arrays, NumPy scalars or Python numbers as these leaves are."""
    flavours = [x.flavour if isinstance(x, Abstract) else flavour_of(x) for x in like]
    return list(map(wrap, values, flavours))


def wrap_derivative(value: Value | None, like: Any) -> Any:
    """A tangent or cotangent of the leaf `like`, where None is zero."""
    flavour = Flavour.ARRAY if flavour_of(like) is Flavour.ARRAY else None
    return wrap(value or ops.zeros(abstract(like).type), flavour)


def leaf_order(given: Structure, wanted: Structure) -> list[int] | None:
    """For each leaf of `wanted`, its position in `given`; None unless only dict order differs."""
    if given.kind is not wanted.kind or (given.keys is None) != (wanted.keys is None):
        return None
    if wanted.kind is None:
        return [0]
    if given.keys is None or wanted.keys is None:
        return [] if given.detail is wanted.detail or given.detail == wanted.detail else None
    if set(given.keys) != set(wanted.keys):
        return None
    children, start, order = {}, 0, []
    for key, child in zip(given.keys, given.children, strict=True):
        children[key] = start, child
        start += len(child.names())
    for key, child in zip(wanted.keys, wanted.children, strict=True):
        start, found = children[key]
        inner = leaf_order(found, child)
        if inner is None:
            return None
        order += [start + k for k in inner]
    return order


def leaves_like(tree: Any, wanted: Structure, what: str, remedy: str) -> list[Any]:
    """The leaves of `tree`, which must have the `wanted` structure. `what` says what it is."""
    leaves, structure = trees.flatten(tree)
    order = leaf_order(structure, wanted)
    if order is None:
        complain(f"has {what} of structure {structure}, where {wanted} is needed", remedy)
    return [leaves[k] for k in order]


def common_type(first: Abstract, second: Abstract) -> Abstract | None:
    """What both are, once a Python number has taken on the dtype of the other."""
    if first.type.shape != second.type.shape:
        return None
    for weak, other in ((first, second), (second, first)):
        if weak.flavour is Flavour.PYTHON:
            example = _WEAK[weak.type.dtype.kind]
            if np.result_type(example, other.type.dtype) == other.type.dtype:
                return other
    return first if first.type == second.type else None


def derivatives_like(tree: Any, primals: Any, what: str) -> list[Value | None]:
    """A tangent or cotangent for each leaf of `primals`. None in `tree` stands for zeros."""
    leaves, structure = trees.flatten(primals)
    remedy = f"Give the {what} the structure and the shapes of what it belongs to."
    given = leaves_like(_fill_none(tree, primals), structure, f"a {what}", remedy)
    values: list[Value | None] = []
    for name, leaf, primal in zip(structure.names(what), given, leaves, strict=True):
        wanted = abstract(primal).type
        if leaf is _ZERO or wanted.dtype.kind not in "fc":
            values.append(None)
            continue
        found = abstract(leaf).type
        if found.shape != wanted.shape or not np.can_cast(found.dtype, wanted.dtype, "same_kind"):
            error = ValueError if found.shape != wanted.shape else TypeError
            complain(f"has {found} as `{name}`, where {wanted} is needed", remedy, error)
        values.append(to_value(leaf, wanted.dtype))
    return values


_ZERO = Abstract(ArrayType((), np.dtype(float)))


def _fill_none(tree: Any, primals: Any) -> Any:
    """`tree` with `_ZERO` leaves for each None, and a tuple or a list where `primals` has one."""
    if tree is None:
        leaves, structure = trees.flatten(primals)
        return structure.build([_ZERO] * len(leaves))
    plain = type(primals) in (tuple, list) and isinstance(tree, tuple | list)
    if plain and len(tree) == len(primals):
        return type(primals)(map(_fill_none, tree, primals))
    if isinstance(tree, dict) and isinstance(primals, dict) and tree.keys() == primals.keys():
        filled = {key: _fill_none(tree[key], primals[key]) for key in primals}
        return filled if primals.__class__ is dict else tree
    return tree
