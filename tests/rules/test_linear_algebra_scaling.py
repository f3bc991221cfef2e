"""Linear algebra on operands scaled from 1e-8 to 1e8, against differences in 150 digits.

Each row has a function, the same in mpmath, and the scalings under which the problem stays well
conditioned. Elements change in proportion to their size. Each element of the result is judged by
its own size too, unless LAPACK itself is accurate only beside the largest.
"""

from typing import NamedTuple

import mpmath
import numpy as np
import pytest
import scipy.linalg
from mpmath import mp

import tracejit as tj

RANDOM = np.random.default_rng(3)
TALL, COLUMNS = RANDOM.uniform(0.5, 2, (2, 6, 4)) * RANDOM.choice([-1, 1], (2, 6, 4))
SQUARE = TALL[:4] + 5 * np.eye(4)
DEFINITE = SQUARE @ SQUARE.T / 10
REAL_SPECTRUM = SQUARE @ np.diag([1.0, 2, 3, 5]) @ np.linalg.inv(SQUARE)
STABLE, RIGHT = SQUARE / 12, COLUMNS[:4]
CHAIN = np.diag([-1.0, -2, -1.5, -0.7]) + np.diag([1.0, 2, 1.5], -1)
ORDER = [0.3, -1, 1, -0.4, 0.8, 0]  # exponents of the rows or columns, in no order

WHOLE = {f"whole {size:g}": lambda m, n, size=size: np.full((m, n), size) for size in (1e-8, 1e8)}


def graded(reach, row, column):
    """Rows and columns are scaled by powers, of these signs, of numbers up to `10**reach`."""

    def scales(m, n):
        steps = 10.0 ** (reach * np.array(ORDER))
        return np.outer(steps[:m] ** row, steps[:n] ** column)

    return scales


def lines(reach):
    return {"rows": graded(reach, 1, 0), "columns": graded(reach, 0, 1)}


def one_large(m, n):
    return np.ones((m, 1)) * np.where(np.arange(n) == 1, 1e8, 1)


ANY = WHOLE | lines(8)
FITS = WHOLE | lines(6) | {"one column": one_large}  # beyond that the rank is cut
CONGRUENT, SIMILAR = {"congruent": graded(8, 1, 1)}, {"similar": graded(8, 1, -1)}
ROOTS = ANY | SIMILAR | {"congruent": graded(6, 1, 1)}
SMALL = {"whole 1e-08": WHOLE["whole 1e-08"]}


class Row(NamedTuple):
    function: object
    exact: object
    matrix: np.ndarray
    scalings: dict
    by_element: bool = True


def precise(x):
    return mp.matrix(np.asarray(x).tolist())


def entries(x):
    return np.array(x.tolist() if isinstance(x, mp.matrix) else x, object).ravel()


def symmetric(a):
    return (a + a.T) / 2


def exact_pinv(a):
    return (a.T * a) ** -1 * a.T if a.rows >= a.cols else exact_pinv(a.T).T


def exact_fit(a, b):
    x = exact_pinv(a) * b
    return [*x, mp.norm(b - a * x) ** 2]


def fit(lstsq):
    return lambda a: np.hstack(lstsq(a[:, :3], a[:, 3])[:2])


def exact_polyfit(a):
    powers = mp.matrix([[x**k for k in (2, 1, 0)] for x in a[:, 0]])
    return exact_pinv(powers) * a[:, 1]


def exact_qr(a):
    r = mp.cholesky(a.T * a).T
    return [*(a * r**-1), *r]


def signed_qr(a):
    q, r = np.linalg.qr(a)
    signs = np.sign(np.diag(r))
    return np.hstack([(q * signs).ravel(), (signs[:, None] * r).ravel()])


def exact_upper(a):
    for k in range(a.rows):
        pivot = max(range(k, a.rows), key=lambda i: abs(a[i, k]))
        a[k, :], a[pivot, :] = a[pivot, :], a[k, :]
        for i in range(k + 1, a.rows):
            a[i, :] -= a[k, :] * (a[i, k] / a[k, k])
    return [a[i, j] for i, j in zip(*np.triu_indices(a.rows), strict=True)]


def exact_eig(a):
    w, v = mp.eig(a)
    order = sorted(range(a.rows), key=lambda k: w[k].real)
    return [w[k].real for k in order], [v[:, k] / mp.norm(v[:, k]) for k in order]


def top_vector(a):
    w, v = np.linalg.eig(a)
    return v[:, np.argmax(w)] ** 2


def squares(x):
    return [abs(element) ** 2 for element in x]


def exact_equation(operator, q):
    """Solves `operator(x) = q` for a linear operator."""
    units = np.eye(q.size).reshape(-1, *q.shape)
    system = precise([entries(operator(precise(unit))) for unit in units]).T
    return system**-1 * precise(q.ravel())


def exact_riccati(a):
    cost, reach, unit = precise(DEFINITE), precise(RIGHT) * precise(RIGHT).T, mp.eye(4)
    for _ in range(12):
        mixed = (unit + reach * cost) ** -1
        cost, reach, a = (
            cost + a.T * cost * mixed * a,
            reach + a * mixed * reach * a.T,
            a * mixed * a,
        )
    return cost


def exact_function(function):
    def of_matrix(a):
        w, v = mp.eig(a)
        return (v * mp.diag([function(x) for x in w]) * v**-1).apply(mp.re)

    return of_matrix


def masked(a, mask):
    return precise(entries(a).reshape(mask.shape) * mask)


def bands_of(a):
    return np.stack([np.r_[0, np.diag(a, 1)], np.diag(a), np.r_[np.diag(a, -1), 0]])


def singular_values(a):
    return mp.svd_r(a, compute_uv=False)


B = RIGHT[:, 0]
TRIDIAGONAL = np.tri(4, k=1) - np.tri(4, k=-2)
ROWS = {
    "solve": Row(lambda a: np.linalg.solve(a, B), lambda a: a**-1 * precise(B), SQUARE, ANY),
    "inv": Row(lambda a: np.linalg.inv(a), lambda a: a**-1, SQUARE, ANY | SIMILAR),
    "scipy inv": Row(lambda a: scipy.linalg.inv(a), lambda a: a**-1, SQUARE, ANY),
    "matrix_power": Row(lambda a: np.linalg.matrix_power(a, -3), lambda a: a**-3, SQUARE, ANY),
    "det": Row(lambda a: np.linalg.det(a), mp.det, SQUARE, ANY | CONGRUENT | SIMILAR),
    "small det": Row(lambda a: np.linalg.det(a), mp.det, SQUARE[:3, :3], ANY),
    "slogdet": Row(lambda a: np.linalg.slogdet(a)[1], lambda a: mp.log(mp.det(a)), SQUARE, ANY),
    "cholesky": Row(
        lambda a: np.linalg.cholesky(symmetric(a)),
        lambda a: mp.cholesky(symmetric(a)),
        DEFINITE,
        WHOLE | CONGRUENT,
    ),
    "cho_solve": Row(
        lambda a: scipy.linalg.cho_solve(scipy.linalg.cho_factor(symmetric(a)), B),
        lambda a: symmetric(a) ** -1 * precise(B),
        DEFINITE,
        WHOLE | CONGRUENT,
    ),
    "solve_triangular": Row(
        lambda a: scipy.linalg.solve_triangular(a, B, lower=True),
        lambda a: masked(a, np.tri(4)) ** -1 * precise(B),
        SQUARE,
        ANY,
    ),
    "solve_banded": Row(
        lambda a: scipy.linalg.solve_banded((1, 1), bands_of(a), B),
        lambda a: masked(a, TRIDIAGONAL) ** -1 * precise(B),
        SQUARE,
        ANY,
    ),
    "solve_toeplitz": Row(
        lambda a: scipy.linalg.solve_toeplitz(a[0], B),
        lambda a: precise(scipy.linalg.toeplitz(entries(a[0, :]))) ** -1 * precise(B),
        SQUARE,
        WHOLE,
    ),
    "lu": Row(lambda a: scipy.linalg.lu(a)[2][np.triu_indices(4)], exact_upper, SQUARE, ANY),
    "lu_solve": Row(
        lambda a: scipy.linalg.lu_solve(scipy.linalg.lu_factor(a), B),
        lambda a: a**-1 * precise(B),
        SQUARE,
        ANY,
    ),
    "qr": Row(signed_qr, exact_qr, TALL, WHOLE | {"columns": graded(8, 0, 1)}),
    "pinv": Row(lambda a: np.linalg.pinv(a), exact_pinv, TALL, FITS),
    "square pinv": Row(lambda a: np.linalg.pinv(a), exact_pinv, SQUARE, FITS),
    "wide pinv": Row(lambda a: scipy.linalg.pinv(a), exact_pinv, TALL.T, FITS),
    "pinv with a cutoff": Row(lambda a: np.linalg.pinv(a, 1e-14), exact_pinv, TALL, FITS),
    "pinvh": Row(
        lambda a: scipy.linalg.pinvh(symmetric(a)),
        lambda a: symmetric(a) ** -1,
        DEFINITE,
        WHOLE | {"congruent": graded(3, 1, 1)},
    ),
    "lstsq": Row(
        fit(lambda a, b: np.linalg.lstsq(a, b)), lambda a: exact_fit(a[:, :3], a[:, 3]), TALL, FITS
    ),
    "scipy lstsq": Row(
        fit(lambda a, b: scipy.linalg.lstsq(a, b)),
        lambda a: exact_fit(a[:, :3], a[:, 3]),
        TALL,
        FITS,
    ),
    "polyfit": Row(lambda a: np.polyfit(a[:, 0], a[:, 1], 2), exact_polyfit, TALL, FITS),
    "Polynomial.fit": Row(
        lambda a: np.polynomial.Polynomial.fit(a[:, 0], a[:, 1], 2)(a[:, 0]),
        lambda a: [mp.fdot(exact_polyfit(a), [x * x, x, 1]) for x in a[:, 0]],
        TALL,
        WHOLE | {"columns": graded(8, 0, 1)},
    ),
    "eigvalsh": Row(
        lambda a: np.linalg.eigvalsh(symmetric(a)),
        lambda a: mp.eigsy(symmetric(a), eigvals_only=True),
        DEFINITE,
        WHOLE | CONGRUENT,
        by_element=False,
    ),
    "eigh": Row(
        lambda a: np.linalg.eigh(symmetric(a))[1][:, 3] ** 2,
        lambda a: squares(mp.eigsy(symmetric(a))[1][:, 3]),
        DEFINITE,
        WHOLE | {"congruent": graded(2, 1, 1)},
        by_element=False,
    ),
    "eigvals": Row(
        lambda a: np.sort(np.linalg.eigvals(a)),
        lambda a: exact_eig(a)[0],
        REAL_SPECTRUM,
        WHOLE | SIMILAR,
    ),
    "eig": Row(top_vector, lambda a: squares(exact_eig(a)[1][3]), REAL_SPECTRUM, WHOLE | SIMILAR),
    "svdvals": Row(lambda a: np.linalg.svdvals(a), singular_values, TALL, ANY, by_element=False),
    "svd": Row(
        lambda a: np.linalg.svd(a, full_matrices=False)[0][:, 0] ** 2,
        lambda a: squares(mp.svd_r(a)[0][:, 0]),
        TALL,
        ANY,
        by_element=False,
    ),
    "norms": Row(
        lambda a: np.stack([np.linalg.norm(a, order) for order in (None, 1, 2, "nuc")]),
        lambda a: [mp.mnorm(a, "f"), mp.mnorm(a, 1), (s := singular_values(a))[0], sum(s)],
        TALL,
        ANY,
    ),
    "vector norms": Row(
        lambda a: np.stack([scipy.linalg.norm(a[0], order) for order in (2, 3, np.inf)]),
        lambda a: [mp.norm(a[0, :], order) for order in (2, 3, mp.inf)],
        TALL,
        ANY,
    ),
    "cond": Row(
        lambda a: np.linalg.cond(a, 1), lambda a: mp.mnorm(a, 1) * mp.mnorm(a**-1, 1), SQUARE, ANY
    ),
    "expm": Row(lambda a: scipy.linalg.expm(a), mp.expm, TALL[:4], SMALL | SIMILAR),
    "expm of a chain": Row(
        lambda a: scipy.linalg.expm(a), mp.expm, CHAIN, SMALL | SIMILAR | lines(8)
    ),
    "sqrtm": Row(
        lambda a: scipy.linalg.sqrtm(a),
        exact_function(mp.sqrt),
        DEFINITE,
        ROOTS,
    ),
    "logm": Row(lambda a: scipy.linalg.logm(a), exact_function(mp.log), DEFINITE, ROOTS),
    "solve_sylvester": Row(
        lambda a: scipy.linalg.solve_sylvester(a, DEFINITE[:2, :2], RIGHT[:, :2]),
        lambda a: exact_equation(lambda x: a * x + x * precise(DEFINITE[:2, :2]), RIGHT[:, :2]),
        SQUARE,
        WHOLE | lines(8) | SIMILAR,
        by_element=False,
    ),
    "solve_continuous_lyapunov": Row(
        lambda a: scipy.linalg.solve_continuous_lyapunov(a, DEFINITE),
        lambda a: exact_equation(lambda x: a * x + x * a.T, DEFINITE),
        SQUARE,
        WHOLE | SIMILAR,
    ),
    "solve_discrete_lyapunov": Row(
        lambda a: scipy.linalg.solve_discrete_lyapunov(a, DEFINITE),
        lambda a: exact_equation(lambda x: x - a * x * a.T, DEFINITE),
        STABLE,
        WHOLE | SIMILAR,
    ),
    "solve_discrete_are": Row(
        lambda a: scipy.linalg.solve_discrete_are(a, RIGHT, DEFINITE, np.eye(4)),
        exact_riccati,
        STABLE,
        WHOLE | {"similar": graded(2, 1, -1)},
    ),
}
QUICK = {"lstsq", "expm of a chain", "det"}
TOLERANCE = 1e-9


def exact_derivatives(row, a, first, second):
    """The value, the derivative along `first`, and the derivative of that along `second`."""
    with mpmath.workdps(150):
        step = mp.mpf(10) ** -30
        centre, first, second = map(precise, (a, first, second))
        here, ahead, aside, both = (
            entries(row.exact(centre + step * i * first + step * j * second))
            for j in (0, 1)
            for i in (0, 1)
        )
        found = here, (ahead - here) / step, (both - ahead - aside + here) / step**2
        return [x.astype(float) for x in found]


def derivatives(function):
    def flat(a):
        return np.ravel(function(a))

    def found(a, first, second, weights):
        value, slope = tj.jvp(flat, (a,), (first,))
        bend = tj.jvp(lambda a: tj.jvp(flat, (a,), (first,))[1], (a,), (second,))[1]

        def pulled(a):
            return np.sum(tj.grad(lambda a: np.sum(weights * flat(a)))(a) * first)

        back, twice = tj.value_and_grad(pulled)(a)
        return value, slope, bend, back, np.sum(twice * second)

    return tj.jit(found, backend="numpy")


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in ROWS]
)
def test_values_and_two_derivatives_in_both_modes(name):
    row, errors = ROWS[name], {}
    compiled, random = derivatives(row.function), np.random.default_rng(0)
    for scaling, scales in row.scalings.items():
        a = row.matrix * scales(*row.matrix.shape)
        first, second = a * random.normal(size=(2, *a.shape))
        exact = exact_derivatives(row, a, first, second)
        sizes = np.max(np.abs(exact), axis=0)
        sizes = np.where(row.by_element & (sizes > 1e-60), sizes, sizes.max())
        weights = random.uniform(0.5, 1, sizes.shape) / sizes
        *forward, back, twice = compiled(a, first, second, weights)
        found = [np.max(abs(x - y) / sizes) for x, y in zip(forward, exact, strict=True)]
        found += [abs(back - weights @ exact[1]), abs(twice - weights @ exact[2])]
        if not np.max(found) < TOLERANCE:
            errors[scaling] = " ".join(f"{x:.0e}" for x in found)
    assert not errors, str(errors)
