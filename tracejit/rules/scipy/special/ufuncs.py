"""SciPy's ufuncs: entries of the table of scalar functions, and formulas in terms of those."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.scipy.naming import called_as
from tracejit.tracing.array import as_array, call, rule, to_value, ufunc_rule, wrap
from tracejit.tracing.array.coercion import operand
from tracejit.tracing.core.refusal import refuse

Formula = Callable[..., Any]

_ENTRIES = """erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri expit logit log_expit gamma rgamma
gammaln gammasgn digamma beta betaln xlogy xlog1py entr rel_entr kl_div exprel i0 i1 i0e i1e j0 j1
gammainc gammaincc betainc log1p expm1 exp2 cbrt"""


# As SciPy's manual names them, for the formulas that lack a derivative in some.
_PARAMETERS = {
    "betaincc": "a b x",
    "chdtr": "v x",
    "chdtrc": "v x",
    "fdtr": "dfn dfd x",
    "fdtrc": "dfn dfd x",
    "gdtr": "a b x",
    "gdtrc": "a b x",
    "stdtr": "df t",
}


def formula(ufunc: Any) -> Callable[[Formula], Formula]:
    """Trace `ufunc` as a formula on tracers, which have the dtypes of the loop that SciPy picks."""

    def register(compute: Formula) -> Formula:
        def on_values(*values: Value) -> Value:
            if any(x.dtype.kind == "c" for x in values):
                refuse(
                    f"calls scipy.special.{ufunc.__name__} on complex numbers",
                    "Use real arguments, or give the call a rule with tracejit.custom_vjp.",
                )
            operands, names = list(map(wrap, values)), _PARAMETERS.get(ufunc.__name__)
            if names is None:
                return to_value(compute(*operands), values[-1].dtype)
            named = dict(zip(names.split(), operands, strict=True))
            with called_as(f"scipy.special.{ufunc.__name__}", named):
                return to_value(compute(*operands), values[-1].dtype)

        ufunc_rule(ufunc, on_values)
        return compute

    return register


def entry(name: str) -> Formula:
    return lambda *operands: wrap(ops.apply(name, *[x.value for x in operands]))


def with_derivative_of(value: Any, model: Any) -> Any:
    """`value`, with the derivatives of another formula for it."""
    return wrap(differentiated_as(value.value, model.value))


for _name in _ENTRIES.split():
    formula(getattr(special, _name))(entry(_name))


@rule(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if q is None:
        message = "tracejit computes scipy.special.zeta(s) only for s >= 1."
        ops.check((~(as_array(x) < 1)).value, TraceError, message)
    return call(special._ufuncs._zeta, operand(x), 1.0 if q is None else q, out=out)


formula(special._ufuncs._zeta)(entry("zeta"))


@rule(special.polygamma)
def polygamma(n: Any, x: Any) -> Any:
    """The order is guarded."""
    orders, x = as_array(n).concrete(), as_array(x, float)
    result = call(np.zeros, np.broadcast_shapes(orders.shape, x.shape))
    for order in np.unique(orders).tolist():
        if order in (0, 1):
            value = entry("trigamma" if order else "digamma")(x)
        else:
            value = (-1.0) ** (order + 1) * special.gamma(order + 1.0) * zeta(order + 1.0, x)
        result = np.where(orders == order, value, result)
    return result


@formula(special.loggamma)
def _loggamma(x: Any) -> Any:
    return np.where(x < 0, np.nan, special.gammaln(x))


@formula(special.exp10)
def _exp10(x: Any) -> Any:
    return 10.0**x


@formula(special.cosm1)
def _cosm1(x: Any) -> Any:
    return -2 * np.sin(x / 2) ** 2


@formula(special.powm1)
def _powm1(x: Any, y: Any) -> Any:
    exponent = y * np.log(x)
    return np.where(abs(exponent) < 1, np.expm1(exponent), x**y - 1)


@formula(special.huber)
def _huber(delta: Any, r: Any) -> Any:
    loss = np.where(abs(r) <= delta, r * r / 2, delta * (abs(r) - delta / 2))
    return np.where(delta < 0, np.inf, loss)


@formula(special.pseudo_huber)
def _pseudo_huber(delta: Any, r: Any) -> Any:
    loss = delta * delta * np.expm1(np.log1p((r / delta) ** 2) / 2)
    return np.where(delta < 0, np.inf, np.where(delta == 0, 0, loss))


def expm1_ratio(rate: Any, x: Any) -> Any:
    """`expm1(rate * x) / rate`, smooth in `rate` through 0."""
    power = np.where(rate == 0, np.where(np.isfinite(x), rate * x, 0), rate * x)
    return np.where(abs(power) < 1, x * special.exprel(power), np.expm1(power) / rate)


def log1p_ratio(rate: Any, x: Any) -> Any:
    """`log1p(rate * x) / rate`, smooth in `rate` through 0."""
    u = np.where(rate == 0, np.where(np.isfinite(x), rate * x, 0), rate * x)
    series = 1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6))))
    return np.where(abs(u) < 2e-3, x * series, np.log1p(u) / np.where(rate == 0, 1, rate))


formula(special.boxcox)(lambda x, power: expm1_ratio(power, np.log(x)))
formula(special.boxcox1p)(lambda x, power: expm1_ratio(power, np.log1p(x)))
formula(special.inv_boxcox)(lambda y, power: np.exp(log1p_ratio(power, y)))
formula(special.inv_boxcox1p)(lambda y, power: np.expm1(log1p_ratio(power, y)))

formula(special.chdtr)(lambda df, x: special.gammainc(df / 2, x / 2))
formula(special.chdtrc)(lambda df, x: special.gammaincc(df / 2, x / 2))


def _if_defined(defined: Any, value: Any) -> Any:
    return np.where(defined, value, np.nan)


def _beta_below(a: Any, b: Any, x: Any, rest: Any) -> Any:
    """`betainc(a, b, x)`, given `1 - x` too, which is the more accurate of the two near 1."""
    complement = 1 - special.betainc(b, a, rest)
    return np.where(complement > rest, complement, special.betainc(a, b, x))


def _f_tail(m: Any, n: Any, x: Any, upper: bool) -> Any:
    shapes, parts = [m / 2, n / 2], [1 / (1 + n / (m * x)), n / (n + m * x)]
    order = -1 if upper else 1
    return _if_defined((m > 0) & (n > 0) & (x >= 0), _beta_below(*shapes[::order], *parts[::order]))


formula(special.betaincc)(lambda a, b, x: _if_defined(x >= 0, _beta_below(b, a, 1 - x, x)))
formula(special.fdtr)(lambda m, n, x: _f_tail(m, n, x, False))
formula(special.fdtrc)(lambda m, n, x: _f_tail(m, n, x, True))
formula(special.gdtr)(lambda a, b, x: _if_defined(x >= 0, special.gammainc(b, a * x)))
formula(special.gdtrc)(lambda a, b, x: _if_defined(x >= 0, special.gammaincc(b, a * x)))


def count_of(k: Any) -> Any:
    """`floor(k)`, as a number with no derivative at all: the incomplete functions lack some."""
    return entry("stop_gradient")(np.floor(k))


formula(special.pdtr)(lambda k, m: _if_defined(k >= 0, special.gammaincc(count_of(k) + 1, m)))
formula(special.pdtrc)(lambda k, m: _if_defined(k >= 0, special.gammainc(count_of(k) + 1, m)))


@formula(special.stdtr)
def _stdtr(df: Any, t: Any) -> Any:
    square, half = t * t, np.full_like(t, 0.5)
    tail = special.betainc(df / 2, half, df / (df + square)) / 2
    middle = np.sign(t) * special.betainc(half, df / 2, square / (df + square)) / 2
    # That has no slope at 0, so its series takes over.
    series = t * (1 - square * (df + 1) / (6 * df)) / (np.sqrt(df) * special.beta(half, df / 2))
    middle = np.where(square < 1e-8 * np.minimum(df, 1), series, middle)
    result = np.where(square < 1, 0.5 + middle, np.where(t < 0, tail, 1 - tail))
    return _if_defined(df > 0, np.where(df == np.inf, special.ndtr(t), result))
