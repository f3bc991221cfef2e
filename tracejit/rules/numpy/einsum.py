"""`einsum`: subscripts become labels, and the operands are multiplied two at a time.

The order is always optimised here, whatever `optimize` says: only the rounding of sums depends on
it. With `optimize`, though, NumPy promotes pair by pair, reads subscripts more freely, and may give
a 0-d array for a scalar. A call that could show any of these goes through NumPy's own code.
"""

import math
import operator
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.primitive import Array
from tracejit.rules.numpy.products import Labelled, multiply_labelled, padded_factors
from tracejit.rules.numpy.shapes import diagonal_view, rearranged
from tracejit.tracing.array import as_array, deliver, rule, stand_in, static, to_value, wrap
from tracejit.tracing.array.borrowing import borrowed, helper
from tracejit.tracing.array.coercion import destination, result_type, supported
from tracejit.tracing.array.layout import Strides, derived_strides, explicit, memory_order
from tracejit.tracing.array.masks import lengths_of, restricted
from tracejit.tracing.array.orders import strides_for
from tracejit.tracing.array.probing import laid_out_as
from tracejit.tracing.array.tracer import ArrayTracer

Labels = tuple[int, ...]
Steps = list[tuple[int, int, Labels]]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_ORDERS_TRIED = 5  # the first operands, each of which starts one search


@rule(np.einsum)
def einsum(*operands: Any, out: Any = None, optimize: Any = False, **options: Any) -> Any:
    optimize = static(optimize)
    if optimize is not False:
        if options or out is not None or not _is_plain(operands):
            return borrowed(np.einsum)(*operands, out=out, optimize=optimize, **options)
        subscripts, arrays = _read_operands(operands)
        path, _ = np.einsum_path(subscripts, *map(stand_in, arrays), optimize=optimize)
        return laid_out_as(np.einsum, _einsum(*operands), [subscripts, *arrays], {"optimize": path})
    return _einsum(*operands, out=out, **options)


def _is_plain(operands: Sequence[Any]) -> bool:
    """Whether `optimize` makes no difference to what the call means."""
    try:
        subscripts, arrays = _read_operands(operands)
    except (TypeError, ValueError):
        return False
    _, result = _parse(subscripts, [x.ndim for x in arrays])
    return bool(result) and len({x.dtype for x in arrays}) == 1


@helper("c_einsum")
def _einsum(
    *operands: Any, out: Any = None, dtype: Any = None, order: Any = "K", casting: Any = "safe"
) -> Any:
    subscripts, arrays = _read_operands(operands)
    terms, result = _parse(subscripts, [x.ndim for x in arrays])
    examples = [_single(x) for x in arrays]
    is_simple = len(arrays) > 1 and all(len(set(labels)) == len(labels) for labels in terms)
    if is_simple and out is None and any(map(lengths_of, arrays)):
        factors, counts = padded_factors(arrays, terms, None, set())
        product = _einsum(subscripts, *factors, dtype=dtype, order=order, casting=casting)
        return restricted(product, {k: counts[x] for k, x in enumerate(result) if x in counts})
    for k, labels in enumerate(terms):
        arrays[k], terms[k] = _without_repeats(arrays[k], labels)
    lengths = _lengths(arrays, terms)
    outs = [] if out is None else [destination(out)]
    target: dict[str, Any] = {"out": _single(out)} if outs else {}
    np.einsum(subscripts, *examples, dtype=dtype, order=order, casting=casting, **target)  # errors
    if len(arrays) == 1 and len(result) == len(terms[0]) and out is None:
        view = rearranged(arrays[0], [terms[0].index(label) for label in result])
        return view if result else view[()]
    dtype = result_type(*arrays, *outs) if dtype is None else supported(dtype)
    pairs = zip(arrays, terms, strict=True)
    value = _product([Labelled(to_value(x, dtype), labels) for x, labels in pairs], result, lengths)
    if not result:
        return deliver(wrap(value), out, casting)
    strides = _strides(order, arrays, terms, result, lengths)
    return deliver(ArrayTracer(value, strides), out, casting)


def _single(x: ArrayTracer) -> Array:
    """A real array of the same rank and dtype, with one element."""
    return np.zeros((1,) * x.ndim, x.dtype)


def _product(factors: list[Labelled], result: Labels, lengths: dict[int, int]) -> Value:
    if 0 in lengths.values():  # an empty sum that is taken early could meet an infinity
        return ops.full([lengths[label] for label in result], 0, factors[0].value.dtype)
    for first, second, labels in _best_steps([x.labels for x in factors], result, lengths):
        factors.append(Labelled(multiply_labelled(factors[first], factors[second], labels), labels))
    return factors[-1].summed(result).arranged(result)


def _strides(
    order: Any,
    arrays: Sequence[ArrayTracer],
    terms: Sequence[Labels],
    result: Labels,
    lengths: dict[int, int],
) -> Strides:
    """NumPy nests one loop for each label as the operands lie, and lays the result out alike."""
    shape = tuple(lengths[label] for label in result)
    if order not in ("K", "k"):
        return strides_for(order, shape, arrays)
    loops = [*result, *sorted(set(lengths) - set(result))]
    spread = []
    for x, labels in zip(arrays, terms, strict=True):
        own = dict(zip(labels, zip(x.shape, explicit(x.shape, x.layout), strict=True), strict=True))
        sizes, steps = zip(*[own.get(label, (1, 0)) for label in loops], strict=True)
        spread.append((sizes, steps))
    axes = [k for k in memory_order(len(loops), spread) if k < len(result)]
    return derived_strides(shape, axes, spread)


def _read_operands(operands: Sequence[Any]) -> tuple[str, list[ArrayTracer]]:
    """Subscripts that NumPy accepts, and the arrays. Lists of labels are spelt as a string."""
    if len(operands) < 2:
        raise ValueError("must specify the einstein sum subscripts string and at least one operand")
    first, *given = operands
    if isinstance(first, str | bytes):
        subscripts = first if isinstance(first, str) else first.decode()
    else:
        given = list(operands[:-1:2])
        subscripts = ",".join(map(_spelt, operands[1::2]))
        subscripts += "->" + _spelt(operands[-1]) if len(operands) % 2 else ""
    arrays = [as_array(x) for x in given]
    np.einsum(subscripts, *map(_single, arrays))  # for NumPy's errors
    return subscripts, arrays


def _spelt(labels: Any) -> str:
    text = ""
    for label in static(labels):
        if label is ... and "..." in text:
            raise ValueError("each subscripts list may have only one ellipsis")
        if label is ...:
            text += "..."
        elif isinstance(label, bool):
            raise TypeError("each subscript must be either an integer or an ellipsis")
        elif 0 <= operator.index(label) < len(_LETTERS):
            text += _LETTERS[label]
        else:
            raise ValueError("subscript is not within the valid range [0, 52)")
    return text


def _parse(subscripts: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """Letters get positive labels. The axes of an ellipsis count back from -1."""

    def labels(term: str, hidden: int) -> Labels:
        before, ellipsis, after = term.partition("...")
        return (*map(ord, before), *range(-hidden if ellipsis else 0, 0), *map(ord, after))

    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    pairs = zip(inputs.split(","), ranks, strict=True)
    terms = [labels(term, rank - len(term) + len("...")) for term, rank in pairs]
    if not arrow:
        output = "..." + "".join(letter for letter in _LETTERS if inputs.count(letter) == 1)
    return terms, labels(output, -min((0, *(label for term in terms for label in term))))


def _without_repeats(x: ArrayTracer, labels: Labels) -> tuple[ArrayTracer, Labels]:
    for label in dict.fromkeys(labels):
        axes = [k for k, found in enumerate(labels) if found == label]
        if len({x.shape[k] for k in axes}) > 1:
            raise ValueError(f"dimensions for collapsing index '{chr(label)}' don't match")
        if len(axes) > 1:
            x, labels = diagonal_view(x, axes), (*(k for k in labels if k != label), label)
    return x, labels


def _lengths(arrays: Sequence[ArrayTracer], terms: Sequence[Labels]) -> dict[int, int]:
    lengths: dict[int, int] = {}
    for x, labels in zip(arrays, terms, strict=True):
        for label, n in zip(labels, x.shape, strict=True):
            known = lengths.get(label, 1)
            if 1 not in (known, n) and known != n:
                shapes = " ".join(str(x.shape) for x in arrays)
                raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
            lengths[label] = n if known == 1 else known
    return lengths


def _best_steps(terms: list[Labels], result: Labels, lengths: dict[int, int]) -> Steps:
    """Each step multiplies two factors, and appends their product to the list of factors."""
    if len(terms) <= 2:
        return [(0, 1, result)] if len(terms) == 2 else []

    def cost(steps: Steps) -> tuple[int, int]:
        """The multiplications, and how many of them are not in a true matrix product."""
        factors = [set(labels) for labels in (*terms, *(step[2] for step in steps))]
        total = slow = 0
        for first, second, labels in steps:
            a, b, kept = factors[first], factors[second], set(labels)
            work = math.prod(lengths[label] for label in a | b)
            total += work
            slow += 0 if (a - b) & kept and (b - a) & kept and (a & b) - kept else work
        return total, slow

    return min(_candidate_steps(terms, result, lengths), key=cost)


def _candidate_steps(
    terms: list[Labels], result: Labels, lengths: dict[int, int]
) -> Iterator[Steps]:
    """opt_einsum breaks ties by position, so rotating the operands shows the orders that tie."""
    from opt_einsum import contract_path, get_symbol

    symbols = {label: get_symbol(k) for k, label in enumerate(lengths)}
    for shift in range(min(len(terms), _ORDERS_TRIED)):
        factors = list(terms)
        live = [*range(shift, len(terms)), *range(shift)]
        spelled = [
            "".join(map(symbols.__getitem__, labels))
            for labels in (*[terms[k] for k in live], result)
        ]
        shapes = [tuple(max(lengths[label], 1) for label in terms[k]) for k in live]
        path, _ = contract_path(",".join(spelled[:-1]) + "->" + spelled[-1], *shapes, shapes=True)
        steps: Steps = []
        for positions in path:
            group = [live.pop(k) for k in sorted(positions, reverse=True)]
            while len(group) > 1:
                first, second = group.pop(), group.pop()
                needed = {*result, *(label for k in live + group for label in factors[k])}
                labels = tuple(
                    k for k in dict.fromkeys(factors[first] + factors[second]) if k in needed
                )
                factors.append(labels if live or group else result)
                steps.append((first, second, factors[-1]))
                group.append(len(factors) - 1)
            live += group
        yield steps
