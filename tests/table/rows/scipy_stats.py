"""`scipy.stats`. A row for each common distribution; `tests/tracing/scipy` compares them all.

SciPy computes some float64 results partly in float32 for float32 parameters. tracejit does not.
"""

import numpy as np
from scipy import stats

from tests.table.row import definite, integers, positive, real, row, unit

SHAPE_COUNTS = {
    "norm": 0,
    "t": 1,
    "gamma": 1,
    "beta": 2,
    "lognorm": 1,
    "expon": 0,
    "weibull_min": 1,
}
COUNTS = np.array([[2, 0, 3], [1, 1, 3]])


def density(name, count):
    function = getattr(stats, name).logpdf
    return row(
        function,
        unit(4),
        *[positive(4)] * count,
        real(low=-0.1, high=0),
        real(low=1.1, high=2),
        tolerance=1e-8,
        rounds_to_float32=True,
        skip="ints",
    )


def normal_densities(x, mean, cov):
    logpdf = stats.multivariate_normal.logpdf
    return logpdf(x, mean, cov), logpdf(x[0], mean, cov.diagonal()), logpdf(x[:, 0], cov=cov[0, 0])


def along_axes(function, **options):
    return row(
        function,
        lambda x: (function(x), function(x, axis=None, **options)),
        positive(5, 2),
        skip="empty scalar",
    )


ROWS = [
    *[density(name, count) for name, count in SHAPE_COUNTS.items()],
    *[
        row(getattr(stats.norm, name), real(4), real(), positive())
        for name in ("pdf", "cdf", "logcdf", "sf", "logsf")
    ],
    *[
        row(getattr(stats.norm, name), unit(4), real(), positive(), rounds_to_float32=True)
        for name in ("ppf", "isf")
    ],
    row(stats.genextreme.logpdf, real(3), np.array([0.0, 0.2, -0.1])),
    row(stats.genpareto.logpdf, positive(3), np.array([0.0, 0.2, -0.1])),
    row(stats.truncnorm.logpdf, unit(3), real(high=0), real(low=1), rounds_to_float32=True),
    row(stats.poisson.logpmf, integers(4), positive(4)),
    row(stats.poisson.cdf, integers(4), positive(4)),
    row(stats.binom.pmf, integers(4), 6, unit(4)),
    row(stats.nbinom.logpmf, integers(4), positive(), unit(4), rounds_to_float32=True),
    row(stats.bernoulli.logpmf, integers(4, high=2), unit(4)),
    row(
        stats.multivariate_normal.logpdf,
        normal_densities,
        real(4, 3),
        real(3),
        definite(3),
        skip="empty",
    ),
    row(
        stats.multivariate_normal.pdf,
        lambda x, cov: stats.multivariate_normal(x[0], cov).pdf(x),
        real(4, 2),
        definite(2),
        skip="empty",
    ),
    row(
        stats.multivariate_t.logpdf,
        real(4, 2),
        real(2),
        definite(2),
        positive(),
        skip="empty float32",
    ),
    row(
        stats.dirichlet.logpdf,
        lambda x, alpha: stats.dirichlet.logpdf(x / 4, alpha),
        unit(2, 4),
        positive(3),
    ),
    row(
        stats.multinomial.logpmf,
        lambda p: stats.multinomial.logpmf(COUNTS, 5, p / p.sum()),
        positive(3),
        skip="empty scalar",
    ),
    row(
        stats.entropy,
        lambda p, q: (stats.entropy(p), stats.entropy(p, q, 2, axis=1)),
        positive(3, 4),
        positive(4),
        skip="empty scalar",
    ),
    along_axes(stats.zscore, ddof=1),
    along_axes(stats.skew, bias=False),
    along_axes(stats.kurtosis, bias=False, fisher=False),
    along_axes(stats.sem, keepdims=True),
    *[
        row(
            f,
            lambda x, w, f=f: (f(x), f(x, 1, weights=w)),
            positive(2, 3),
            positive(3),
            skip="empty scalar",
        )
        for f in (stats.gmean, stats.hmean)
    ],
    row(
        stats.rankdata,
        lambda x: [
            stats.rankdata(x, m, axis=0) for m in ("average", "min", "max", "dense", "ordinal")
        ],
        real(5, 3),
        skip="empty scalar vmap",
    ),
    row(stats.boxcox, positive(4), real()),
]
