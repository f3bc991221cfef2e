"""Computes `t ** np.arange(n)` as products of two powers each, from about 2 sqrt(n) in all.

A running product would be quicker still, but its error grows with the exponent.
"""

import math

from tracejit.ir import Operation, Value
from tracejit.ops import convert, iota, reshape, slice_axis
from tracejit.ops.elementwise import Convert, Map, Term, call
from tracejit.ops.primitive import Values, operands, producer
from tracejit.ops.shapes import Iota, Reshape, uniform_value

_FEWEST_POWERS = 12


def as_table(operation: Operation, inputs: Values) -> Values | None:
    if operation != Map("power") or inputs[0].dtype.kind != "f":
        return None
    base, exponents = inputs
    n, first = exponents.size, _first_of(exponents)
    if first is None or not base.shape or base.shape[-1] != 1 or exponents.shape[-1] != n:
        return None
    if n < _FEWEST_POWERS or base.size < n or exponents.ndim > base.ndim:
        return None
    near = range(math.isqrt(n), 2 * math.isqrt(n))
    width = next((k for k in near if n % k == 0), near[0])
    height = -(-n // width)
    column = Term(reshape(base, (*base.shape, 1)))
    coarse, fine = Term(iota(height, 1)) * width + first, Term(iota(width))
    high, low = (
        call("real_power", column, Term(convert(k.value, base.dtype))) for k in (coarse, fine)
    )
    table = reshape((high * low).value, (*base.shape[:-1], height * width))
    return [slice_axis(table, base.ndim - 1, 0, n)]


def _first_of(x: Value) -> int | None:
    """If the elements count up in ones from a whole number that is not negative."""
    if producer(x, Iota):
        return 0
    if producer(x, Reshape) or (producer(x, Convert) and x.dtype.itemsize >= 4):
        return _first_of(operands(x)[0])
    if producer(x, Map) == Map("add"):
        for start, rest in (operands(x), operands(x)[::-1]):
            number, first = uniform_value(start), _first_of(rest)
            if number is not None and first is not None and number in range(1024):
                return first + int(number)
    if producer(x, Map) == Map("multiply") and uniform_value(operands(x)[1]) == 1:
        return _first_of(operands(x)[0])
    return None
