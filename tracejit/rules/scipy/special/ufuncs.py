"""SciPy's ufuncs: entries of the table of scalar functions, and formulas in terms of those."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from tracejit import ops
from tracejit.ir import Value
from tracejit.ops.elementwise import Term
from tracejit.ops.primitive import WIDER
from tracejit.ops.surrogates import differentiated_as
from tracejit.ops.ufuncs import find_ufunc, hosted_results
from tracejit.tracing.array import as_array, call, rule, to_value, ufunc_rule, wrap
from tracejit.tracing.array.coercion import operand

Formula = Callable[..., Any]

_ENTRIES = """erf erfc erfcx erfinv erfcinv ndtr log_ndtr ndtri expit logit log_expit gamma rgamma
gammaln gammasgn digamma beta betaln xlogy xlog1py entr rel_entr kl_div exprel i0 i1 i0e i1e j0 j1
gammainc gammaincc betainc betaincc stdtr pseudo_huber log1p expm1 exp2 cbrt"""


def by_scipy(name: str, *values: Value) -> Any:
    """The results of SciPy's own loop. It runs in double precision, since slopes may cancel."""
    ufunc = find_ufunc(name)
    dtypes = ufunc.resolve_dtypes((*[x.dtype for x in values], *[None] * ufunc.nout))[ufunc.nin :]
    wide = [Term(x).astype(WIDER.get(x.dtype, x.dtype)) for x in values]
    pairs = zip(hosted_results(name, *wide), dtypes, strict=True)
    results = tuple(ops.convert(x.value, dtype) for x, dtype in pairs)
    return results if ufunc.nout > 1 else results[0]


def formula(ufunc: Any, *, takes_complex: bool = False) -> Callable[[Formula], Formula]:
    """Trace `ufunc` as a formula on tracers, which have the dtypes of the loop that SciPy picks.

    Complex numbers go to SciPy's loop, unless the formula takes them.
    """

    def register(compute: Formula) -> Formula:
        def on_values(*values: Value) -> Any:
            if not takes_complex and any(x.dtype.kind == "c" for x in values):
                return by_scipy(ufunc.__name__, *values)
            return to_value(compute(*map(wrap, values)), values[-1].dtype)

        ufunc_rule(ufunc, on_values)
        return compute

    return register


def modelled(ufunc: Any) -> Callable[[Formula], Formula]:
    """Trace `ufunc` with SciPy's own values, and the derivatives of a formula in float64."""

    def register(model: Formula) -> Formula:
        formula(ufunc)(lambda *operands: with_scipy_value(ufunc, model, *operands))
        return model

    return register


def with_scipy_value(ufunc: Any, model: Formula, *operands: Any) -> Any:
    held = [ops.apply("stop_gradient", x.value) for x in operands]
    value = wrap(by_scipy(ufunc.__name__, *held))
    return with_derivative_of(
        value, model(*[x.astype(float) for x in operands]).astype(value.dtype)
    )


def entry(name: str) -> Formula:
    return lambda *operands: wrap(ops.apply(name, *[x.value for x in operands]))


def whole_part(n: Any) -> Any:
    """What SciPy makes of a number where it wants an integer, as a float64 with no derivative."""
    return entry("stop_gradient")(np.trunc(n.astype(float)))


def with_derivative_of(value: Any, model: Any) -> Any:
    """`value`, with the derivatives of another formula for it."""
    return wrap(differentiated_as(value.value, model.value))


for _name in _ENTRIES.split():
    formula(getattr(special, _name))(entry(_name))


@rule(special.zeta)
def zeta(x: Any, q: Any = None, out: Any = None) -> Any:
    if q is None:
        return call(special._ufuncs._riemann_zeta, operand(x), out=out)
    return call(special._ufuncs._zeta, operand(x), q, out=out)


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
