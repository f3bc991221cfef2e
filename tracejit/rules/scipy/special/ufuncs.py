"""SciPy's ufuncs: entries of the table of scalar functions, and formulas in terms of those."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Value
from tracejit.ops.surrogates import differentiated_as
from tracejit.tracing.array import as_array, call, rule, to_value, ufunc_rule, wrap
from tracejit.tracing.array.coercion import operand
from tracejit.tracing.core.refusal import refuse

Formula = Callable[..., Any]

_ENTRIES = """erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri expit logit log_expit gamma rgamma
gammaln gammasgn digamma beta betaln xlogy xlog1py entr rel_entr kl_div exprel i0 i1 i0e i1e j0 j1
gammainc gammaincc betainc betaincc stdtr pseudo_huber log1p expm1 exp2 cbrt"""


def formula(ufunc: Any) -> Callable[[Formula], Formula]:
    """Trace `ufunc` as a formula on tracers, which have the dtypes of the loop that SciPy picks."""

    def register(compute: Formula) -> Formula:
        def on_values(*values: Value) -> Value:
            if any(x.dtype.kind == "c" for x in values):
                refuse(
                    f"calls scipy.special.{ufunc.__name__} on complex numbers",
                    "Use real arguments, or give the call a rule with tracejit.custom_vjp.",
                )
            return to_value(compute(*map(wrap, values)), values[-1].dtype)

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


def expm1_ratio(rate: Any, x: Any) -> Any:
    """`expm1(rate * x) / rate`, smooth in `rate` through 0."""
    power = np.where(rate == 0, np.where(np.isfinite(x), rate * x, 0), rate * x)
    return np.where(abs(power) < 1, x * special.exprel(power), np.expm1(power) / rate)


def log1p_ratio(rate: Any, x: Any) -> Any:
    """`log1p(rate * x) / rate`, smooth in `rate` through 0. Its derivatives need float64."""
    rate, x = rate.astype(float), x.astype(float)
    u = np.where(rate == 0, np.where(np.isfinite(x), rate * x, 0), rate * x)
    series = 1 - u * (1 / 2 - u * (1 / 3 - u * (1 / 4 - u * (1 / 5 - u / 6))))
    return np.where(abs(u) < 2e-3, x * series, np.log1p(u) / np.where(rate == 0, 1, rate))


formula(special.boxcox)(lambda x, power: expm1_ratio(power, np.log(x)))
formula(special.boxcox1p)(lambda x, power: expm1_ratio(power, np.log1p(x)))
formula(special.inv_boxcox)(lambda y, power: np.exp(log1p_ratio(power, y)))
formula(special.inv_boxcox1p)(lambda y, power: np.expm1(log1p_ratio(power, y)))
