"""`einsum`: subscripts become labels, and the operands are multiplied two at a time.

The order is always optimised, whatever `optimize` says: only the rounding of sums depends on it.
"""

import math
import string
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.tracing.array import as_array, deliver, rule, static, to_value, wrap
from tracejit.tracing.array.coercion import result_type
from tracejit.tracing.array.tracer import ArrayTracer
from tracejit.tracing.numpy.products import Labelled, multiply_labelled
from tracejit.tracing.numpy.shapes import diagonal_view, rearranged

Labels = tuple[int, ...]
Steps = list[tuple[int, int, Labels]]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_ORDERS_TRIED = 5  # the first operands, each of which starts one search


@rule(np.einsum)
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Any:
    subscripts, given = _with_subscripts(operands)
    arrays = [as_array(x) for x in given]
    examples = [np.zeros((1,) * x.ndim, x.dtype) for x in arrays]
    np.einsum(subscripts, *examples, dtype=dtype, order=order, casting=casting)  # NumPy's errors
    terms, result = _parse(subscripts, [x.ndim for x in arrays])
    for k, labels in enumerate(terms):
        arrays[k], terms[k] = _without_repeats(arrays[k], labels)
    lengths = _lengths(arrays, terms)
    if len(arrays) == 1 and len(result) == len(terms[0]) and result and out is None:
        return rearranged(arrays[0], [terms[0].index(label) for label in result])
    dtype = result_type(*arrays) if dtype is None else dtype
    factors = [
        Labelled(to_value(x, dtype), labels) for x, labels in zip(arrays, terms, strict=True)
    ]
    for first, second, labels in _best_steps(terms, result, lengths):
        factors.append(Labelled(multiply_labelled(factors[first], factors[second], labels), labels))
    return deliver(wrap(factors[-1].summed(result).arranged(result)), out, casting)


def _with_subscripts(operands: Sequence[Any]) -> tuple[str, Sequence[Any]]:
    """The form that follows each array with a list of labels, as the form with a string."""
    if not operands:
        raise ValueError("must specify the einstein sum subscripts string and at least one operand")
    if isinstance(operands[0], str):
        return operands[0], operands[1:]

    def spell(labels: Any) -> str:
        if any(label is not ... and not 0 <= label < len(_LETTERS) for label in labels):
            raise ValueError("subscript is not within the valid range [0, 52)")
        return "".join("..." if label is ... else _LETTERS[label] for label in labels)

    arrow = "->" + spell(static(operands[-1])) if len(operands) % 2 else ""
    return ",".join(map(spell, static(operands[1::2]))) + arrow, operands[:-1:2]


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
