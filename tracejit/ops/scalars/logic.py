"""Comparisons, truth values and bit operations. None has a derivative."""

from typing import Any

import numpy as np

from tracejit.ops.elementwise import Term, call, define
from tracejit.ops.primitive import BOOL


def predicate(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return BOOL


def _is_infinite(x: Term) -> Term:
    return abs(x).equals(np.inf) if x.dtype.kind == "f" else x.differs(x)


def _is_finite(x: Term) -> Term:
    return abs(x) < np.inf if x.dtype.kind == "f" else x.equals(x)


def _define_logical(name: str, bitwise: str, arity: int) -> None:
    def expansion(*operands: Term) -> Term:
        return call(bitwise, *[x.astype(BOOL) for x in operands])

    define(name, arity, "biufc", result=predicate, expansion=expansion)


define("equal", 2, "biufc", result=predicate)
define("not_equal", 2, "biufc", result=predicate)
define("less", 2, "biufc", result=predicate)
define("less_equal", 2, "biufc", result=predicate)
define("greater", 2, "biufc", result=predicate, expansion=lambda x, y: y < x)
define("greater_equal", 2, "biufc", result=predicate, expansion=lambda x, y: y <= x)

define("isnan", 1, "biufc", result=predicate, expansion=lambda x: x.differs(x))
define("isinf", 1, "biufc", result=predicate, expansion=_is_infinite)
define("isfinite", 1, "biufc", result=predicate, expansion=_is_finite)

_define_logical("logical_and", "bitwise_and", 2)
_define_logical("logical_or", "bitwise_or", 2)
_define_logical("logical_xor", "bitwise_xor", 2)
_define_logical("logical_not", "invert", 1)

define("bitwise_and", 2, "biu")
define("bitwise_or", 2, "biu")
define("bitwise_xor", 2, "biu")
define("invert", 1, "biu")
define("left_shift", 2, "iu", cost=2)
define("right_shift", 2, "iu", cost=2)
define("bitwise_count", 1, "iu", result=lambda dtype: np.dtype(np.uint8), cost=2)
