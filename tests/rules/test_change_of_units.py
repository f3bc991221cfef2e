"""A statistic's derivatives follow a change of units, however large or small the unit."""

import numpy as np
import pytest
from scipy import interpolate, signal, stats
from scipy.spatial import distance

import tracejit as tj
from tests.exact import JETS, flattened

SAMPLE = np.array([0.75, 2.5, 1.25, 4.0, 3.5, 6.5])
KNOTS = np.arange(6.0)

# The power of the unit that each result has.
STATISTICS = {
    "std": (1, np.std),
    "nanstd": (1, np.nanstd),
    "average": (1, lambda x: np.average(x[:3], weights=x[3:])),
    "corrcoef": (0, lambda x: np.corrcoef(x[:3], x[3:])[0, 1]),
    "quantile": (1, lambda x: np.quantile(x, 0.3)),
    "interp": (1, lambda x: np.interp(x[2], x[:2], x[3:5])),
    "gradient": (0, lambda x: np.gradient(x[:3], x[3:].cumsum())[1]),
    "zscore": (0, lambda x: stats.zscore(x)[0]),
    "skew": (0, stats.skew),
    "kurtosis": (0, stats.kurtosis),
    "sem": (1, stats.sem),
    "gmean": (1, stats.gmean),
    "hmean": (1, stats.hmean),
    "entropy": (0, lambda x: stats.entropy(x[:3], x[3:])),
    "braycurtis": (0, lambda x: distance.braycurtis(x[:3], x[3:])),
    "canberra": (0, lambda x: distance.canberra(x[:3], x[3:])),
    "correlation": (0, lambda x: distance.correlation(x[:3], x[3:])),
    "cosine": (0, lambda x: distance.cosine(x[:3], x[3:])),
    "euclidean": (1, lambda x: distance.euclidean(x[:3], x[3:])),
    "minkowski": (1, lambda x: distance.minkowski(x[:3], x[3:], 4)),
    "pchip": (1, lambda x: interpolate.PchipInterpolator(KNOTS, x.cumsum())(2.25)),
    "spline": (1, lambda x: interpolate.CubicSpline(x.cumsum(), x)(3 * x[1])),
    "lfilter": (0, lambda x: signal.lfilter(x[:2], x[2:4], KNOTS)[-1]),
}


@pytest.mark.parametrize(
    ("dtype", "mode", "unit", "tolerance"),
    [
        (np.float32, "reverse", 2.0**27, 1e-4),
        pytest.param(np.float32, "forward", 2.0**27, 1e-4, marks=pytest.mark.slow),
        pytest.param(np.float64, "twice reverse", 2.0**200, 1e-11, marks=pytest.mark.slow),
    ],
)
@pytest.mark.parametrize("name", STATISTICS)
def test_to_second_order(name, dtype, mode, unit, tolerance):
    power, function = STATISTICS[name]
    jet = tj.jit(JETS[mode](function), backend="numpy")
    want = flattened(jet(SAMPLE.astype(dtype)))
    for factor in (unit, 1 / unit):
        parts = enumerate(jet((SAMPLE * factor).astype(dtype)))
        got = flattened([np.float64(part) * factor ** (order - power) for order, part in parts])
        np.testing.assert_allclose(got, want, tolerance, tolerance * 0.1)
