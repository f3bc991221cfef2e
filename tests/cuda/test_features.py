"""Each kind of program runs on the device, or else warns that a part of it runs on the host."""

import warnings

import numpy as np
import pytest
from scipy import integrate, interpolate, ndimage, optimize, sparse, special, stats
from scipy.sparse import linalg as sparse_linalg

import tracejit as tj
from tests.cuda.transfers import download

pytestmark = pytest.mark.slow
X = np.array([0.7, 1.3, 0.4, 1.9, 1.1, 0.8])


def counted_loop(x):
    level = np.zeros(301)
    for t in range(300):
        level[t + 1] = np.tanh(x[0] * level[t] + x[t % 6])
    return level.sum()


def converging_loop(x):
    root = x
    while np.abs(root * root - x).max() > 1e-12:
        root = (root + x / root) / 2
    return root.sum()


def stiffness(x):
    return sparse.diags_array([-x[1:] / 4, 2 + x, -x[1:] / 4], offsets=[-1, 0, 1]).tocsc()


def decay(x, method):
    found = integrate.solve_ivp(lambda t, y: -x[:2] * y, (0, 1), [1.0, 2.0], method, rtol=1e-9)
    return found.y[:, -1].sum()


def grouped(x):
    import pandas as pd

    frame = pd.DataFrame({"group": [0, 1, 0, 1, 2, 2], "x": x})
    return (frame.groupby("group")["x"].mean() ** 2).sum()


ON_THE_DEVICE = {
    "for": counted_loop,
    "while": converging_loop,
    "sparse product": lambda x: np.sum((stiffness(x) @ x) ** 2),
    "explicit ODE": lambda x: decay(x, "RK45"),
    "special formulas": lambda x: np.sum(special.gammaln(x) + special.erfcx(x) + special.i0e(x)),
    "distribution": lambda x: stats.norm.logcdf(x[1:], x[0]).sum(),
    "stiff ODE": lambda x: decay(x, "Radau"),
    "brentq": lambda x: optimize.brentq(lambda y: y**3 - x[0], 0, 2),
    "data frame": grouped,
}
ON_THE_HOST = {
    "spline": lambda x: interpolate.CubicSpline(np.arange(6.0), x)(2.5) ** 2,
    "no rule": lambda x: np.sum(x * ndimage.median_filter(tj.stop_gradient(x), 3)),
    "spsolve": lambda x: sparse_linalg.spsolve(stiffness(x), x).sum(),
    "cg": lambda x: sparse_linalg.cg(stiffness(x), x, rtol=1e-12)[0].sum(),
    "fsolve": lambda x: optimize.fsolve(lambda y: y**3 - x, np.ones(6)).sum(),
    "minimize": lambda x: optimize.minimize(lambda y: np.sum(np.cosh(y - x)), np.ones(6)).x.sum(),
    "quad": lambda x: integrate.quad(lambda t: np.exp(-x[0] * t * t), 0, x[1])[0],
    "SciPy's special functions": lambda x: special.airy(x)[0].sum(),
}


@pytest.mark.parametrize("name", ON_THE_DEVICE | ON_THE_HOST)
def test_value_and_gradient_are_right_and_the_host_is_named(cupy, name):
    if name == "data frame":
        pytest.importorskip("pandas")
    loss = (ON_THE_DEVICE | ON_THE_HOST)[name]
    step = tj.value_and_grad(loss)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [step(cupy.asarray(x)) for x in (X, 1.01 * X)]
    said = [str(each.message) for each in caught if each.category is tj.PerformanceWarning]
    assert len(said) == (name in ON_THE_HOST), said
    assert all("on the host" in text or "runs in Python" in text for text in said)
    for x, (value, gradient) in zip((X, 1.01 * X), download(cupy, results), strict=True):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", tj.PerformanceWarning)
            expected = tj.value_and_grad(loss, backend="numpy")(x)
        np.testing.assert_allclose([value, *gradient], [expected[0], *expected[1]], 1e-6, 1e-9)
    assert type(results[0][1]) is cupy.ndarray
