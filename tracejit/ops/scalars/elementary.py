"""Roots, exponentials, logarithms and trigonometry."""

from tracejit.ops.elementwise import define
from tracejit.ops.scalars.arithmetic import scale

define("sqrt", 1, "fc", lambda t, x, out: scale(t, 0.5 / out), cost=10)
define("exp", 1, "fc", lambda t, x, out: scale(t, out), cost=16)
define("log", 1, "fc", lambda t, x, out: scale(t, 1 / x), cost=24)
define("tanh", 1, "fc", lambda t, x, out: scale(t, 1 - out * out), cost=28)
