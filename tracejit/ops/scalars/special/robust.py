"""The pseudo-Huber loss, whose derivatives would cancel if they came from its formula."""

import numpy as np

from tracejit.ops.elementwise import Term, call
from tracejit.ops.scalars.arithmetic import scale, where
from tracejit.ops.scalars.special.entries import define_special


def _pseudo_huber(delta: Term, r: Term) -> Term:
    loss = delta * delta * call("expm1", 0.5 * call("log1p", call("square", r / delta)))
    return where(delta < 0, np.inf, where(delta.equals(0), 0, loss))


def _shares(delta: Term, r: Term) -> tuple[Term, Term, Term]:
    """Each operand over their hypotenuse, and where the loss has no slope."""
    length = call("hypot", delta, r)
    is_flat = (delta < 0) | length.equals(0)
    return call("leg_share", delta, r, length), call("leg_share", r, delta, length), is_flat


def _by_delta(t: Term, delta: Term, r: Term, out: Term) -> Term:
    cosine, sine, is_flat = _shares(delta, r)
    return scale(t, where(is_flat, 0, r * sine * call("square", sine / (1 + cosine))))


def _by_residual(t: Term, delta: Term, r: Term, out: Term) -> Term:
    cosine, sine, is_flat = _shares(delta, r)
    return scale(t, where(is_flat, 0, where(abs(r) < delta, r * cosine, delta * sine)))


define_special("pseudo_huber", _by_delta, _by_residual, expansion=_pseudo_huber, cost=60)
