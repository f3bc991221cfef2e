"""Whether a sum, a difference or a product of signed integers fits their dtype."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.ops.elementwise import Formula, Term, define
from tracejit.ops.primitive import Array
from tracejit.ops.scalars.logic import predicate


def _define(name: str, compute: Callable[[Any, Any], Any], expansion: Formula) -> None:
    def evaluate(x: Array, y: Array) -> Array:
        return np.asarray(compute(x.astype(object), y.astype(object)) == compute(x, y), bool)

    define(name, 2, "i", evaluate=evaluate, result=predicate, expansion=expansion, cost=4)


def _product_fits(x: Term, y: Term) -> Term:
    """A product that wraps is off by at least twice the dtype's limit, which floats can tell."""
    error = x.astype(np.float64) * y.astype(np.float64) - (x * y).astype(np.float64)
    return abs(error) < float(np.iinfo(x.dtype).max)


_define("add_fits", operator.add, lambda x, y: (x ^ (x + y)) & (y ^ (x + y)) >= 0)
_define("subtract_fits", operator.sub, lambda x, y: (x ^ y) & (x ^ (x - y)) >= 0)
_define("multiply_fits", operator.mul, _product_fits)
