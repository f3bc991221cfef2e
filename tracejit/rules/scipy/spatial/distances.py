"""Distances from `scipy.spatial`. A Euclidean distance of zero has the derivative zero."""

import math
from typing import Any

import numpy as np
from scipy import spatial
from scipy.spatial import distance

from tracejit import ops
from tracejit.ops.linalg.lengths import length
from tracejit.ops.surrogates import differentiated_as
from tracejit.rules.numpy.linalg.norms import flat_at_zero
from tracejit.rules.numpy.sorting import element
from tracejit.rules.scipy.special.ufuncs import entry, with_derivative_of
from tracejit.tracing.array import (
    ArrayTracer,
    Tracer,
    as_array,
    deliver,
    result_type,
    rule,
    to_value,
    wrap,
)
from tracejit.tracing.array.coercion import require
from tracejit.tracing.array.registry import Rule
from tracejit.tracing.core.refusal import refuse

# Each metric takes points on the last axis of `u` and `v`, whose other axes broadcast.


def _total(terms: Any, w: Any) -> Any:
    return (terms if w is None else terms * as_array(w)).sum(-1)


def _minkowski(u: Any, v: Any, p: Any = 2, w: Any = None) -> Any:
    if not isinstance(p, Tracer) and p == 2:
        return _euclidean(u, v, w)
    p = as_array(p, result_type(u, v))
    require(~(p <= 0), "p must be greater than 0")
    if p == np.inf:
        return _chebyshev(u, v, w)
    gap = u - v  # above 1, the power has no kink where a gap is 0, and either side serves
    sizes = np.where((gap == 0) & (p > 1), gap, abs(gap))

    def norm(sizes: Any) -> Any:
        return flat_at_zero(_total(sizes**p, w)) ** (1 / p)

    # The derivatives are taken in units of the distance, where no power of it leaves the range.
    value = norm(sizes)
    unit = entry("stop_gradient")(np.where((value > 0) & (value < np.inf), value, 1))
    return with_derivative_of(value, unit * norm(sizes / unit[..., None]))


def _euclidean(u: Any, v: Any, w: Any = None) -> Any:
    if w is None:
        return np.linalg.norm(u - v, axis=-1)
    return wrap(length(to_value(_sqeuclidean(u, v, w))))


def _sqeuclidean(u: Any, v: Any, w: Any = None) -> Any:
    return _total(np.square(u - v), w)


def _cityblock(u: Any, v: Any, w: Any = None) -> Any:
    return _total(abs(u - v), w)


def _chebyshev(u: Any, v: Any, w: Any = None) -> Any:
    return (abs(u - v) if w is None else abs(u - v) * (as_array(w) > 0)).max(-1)


def _cosine(u: Any, v: Any, w: Any = None) -> Any:
    gap = 1 - _total(u * v, w) / (np.sqrt(_total(u * u, w)) * np.sqrt(_total(v * v, w)))
    # Only rounding leaves the range, and it does so just where a fit ends up.
    return wrap(differentiated_as(to_value(np.clip(gap, 0, 2)), to_value(gap)))


def _correlation(u: Any, v: Any, w: Any = None, centered: Any = True) -> Any:
    if centered:
        u, v = (x - np.average(x, -1, w, keepdims=True) for x in (u, v))
    return _cosine(u, v, w)


def _canberra(u: Any, v: Any, w: Any = None) -> Any:
    size = abs(u) + abs(v)
    return _total(np.where(size == 0, 0, abs(u - v) / size), w)


def _braycurtis(u: Any, v: Any, w: Any = None) -> Any:
    return _cityblock(u, v, w) / _cityblock(u, -v, w)


def _hamming(u: Any, v: Any, w: Any = None) -> Any:
    return np.average(u != v, -1, w)


def _seuclidean(u: Any, v: Any, V: Any) -> Any:
    return _euclidean(u, v, 1 / as_array(V))


def _mahalanobis(u: Any, v: Any, VI: Any) -> Any:
    gap = u - v
    return wrap(length(to_value(((gap @ np.atleast_2d(as_array(VI))) * gap).sum(-1))))


_METRICS: dict[str, Rule] = {
    metric.__name__[1:]: metric
    for metric in (
        _braycurtis,
        _canberra,
        _chebyshev,
        _cityblock,
        _correlation,
        _cosine,
        _euclidean,
        _hamming,
        _mahalanobis,
        _minkowski,
        _seuclidean,
        _sqeuclidean,
    )
}


def _measure(metric: Any, u: Any, v: Any, points: list[Any], options: dict[str, Any]) -> Any:
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        found = [metric(u[k], v[k], **options) for k in np.ndindex(u.shape[:-1])]
        return as_array(found, float).reshape(u.shape[:-1])
    name, u, v = metric.lower(), u.astype(float), v.astype(float)
    points = [x.astype(float) for x in points]
    if name not in _METRICS:
        refuse(f"asks for the metric {metric!r}", f"Use one of {', '.join(_METRICS)}.")
    if name == "seuclidean" and options.get("V") is None:
        options["V"] = np.concatenate(points).var(0, ddof=1)
    if name == "mahalanobis" and options.get("VI") is None:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(points).T)))
    if options.get("w") is not None:
        require(~(as_array(options["w"]) < 0), "Input weights should be all non-negative")
    return _METRICS[name](u, v, **options)


def _points(x: Any) -> Any:
    x = as_array(x)
    if x.ndim != 2:
        raise ValueError("A 2-dimensional array must be passed.")
    return x


@rule(distance.cdist)
def cdist(XA: Any, XB: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    a, b = _points(XA), _points(XB)
    if a.shape[1] != b.shape[1]:
        raise ValueError("XA and XB must have the same number of columns")
    return deliver(_measure(metric, a[:, None], b, [a, b], options), out)


@rule(distance.pdist)
def pdist(X: Any, metric: Any = "euclidean", *, out: Any = None, **options: Any) -> Any:
    x = _points(X)
    u, v = (element(x, as_array(index)) for index in np.triu_indices(len(x), 1))
    return deliver(_measure(metric, u, v, [x], options), out)


@rule(spatial.distance_matrix)
def distance_matrix(x: Any, y: Any, p: Any = 2, threshold: Any = None) -> Any:
    return cdist(x, y, "minkowski", p=p)


@rule(distance.squareform)
def squareform(X: Any, force: Any = "no", checks: Any = True) -> Any:
    x = as_array(X)
    if x.ndim not in {"tomatrix": (1,), "tovector": (2,)}.get(force.lower(), (1, 2)):
        raise ValueError(f"an array of {x.ndim} dimensions is not a form of distances here")
    if x.ndim == 2:
        if x.shape[0] != x.shape[1]:
            raise ValueError("The matrix argument must be square.")
        if checks:
            valid = (x == x.T).all() & (x.diagonal() == 0).all()
            require(valid, "Distance matrix must be symmetric, with a zero diagonal.")
        return x[np.triu_indices(len(x), 1)]
    n = math.isqrt(2 * len(x)) + 1
    if n * (n - 1) != 2 * len(x):
        raise ValueError("Incompatible vector size. It must be a binomial coefficient n choose 2.")
    rows, columns = ArrayTracer(ops.iota(n, 1)), ArrayTracer(ops.iota(n))
    low, high = np.minimum(rows, columns), np.maximum(rows, columns)
    place = (low * (2 * n - 3 - low) >> 1) + high - 1
    return wrap(ops.gather(x.value, [0], [to_value(np.where(low == high, -1, place))]))


def _of_vectors(metric: Rule) -> Rule:
    def composite(u: Any, v: Any, *args: Any, **options: Any) -> Any:
        u, v = (as_array(x, result_type(u, v, 0.0)) for x in (u, v))
        if u.ndim != 1 or v.ndim != 1:
            raise ValueError("Input vector should be 1-D.")
        if metric in (_euclidean, _minkowski, _seuclidean):
            require(np.isfinite(u - v), "array must not contain infs or NaNs")
        return metric(u, v, *args, **options)[()]

    return composite


for _name, _metric in _METRICS.items():
    rule(getattr(distance, _name))(_of_vectors(_metric))
