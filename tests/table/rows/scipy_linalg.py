"""`scipy.linalg`. Variants are skipped where SciPy has no settled answer, as for empty stacks."""

import numpy as np
from scipy import linalg

from tests.table.row import complexes, definite, real, row
from tests.table.rows.linalg import shifted

STRUCTURES = ("gen", "pos", "sym", "her", "diagonal", "lower triangular", "upper triangular")


def triangular_solves(a, b):
    a = shifted(a)
    return (
        [linalg.solve_triangular(a, b, trans, lower=True) for trans in (0, "T", 2)],
        linalg.solve_triangular(a, b[:, 0], unit_diagonal=True, check_finite=False),
    )


def solves(a, b):
    return [
        linalg.solve(shifted(a), b, lower=k % 2 == 0, assume_a=structure)
        for k, structure in enumerate((None, *STRUCTURES, "tridiagonal"))
    ]


def transposed_solves(a, b):
    return [linalg.solve(shifted(a), b, assume_a=s, transposed=True) for s in STRUCTURES]


def inverses(a):
    return [linalg.inv(shifted(a), assume_a=structure) for structure in (None, *STRUCTURES)]


def cholesky_solves(a, b):
    return [linalg.cho_solve(linalg.cho_factor(shifted(a), lower), b) for lower in (False, True)]


def lu_solves(a, b):
    packed, swaps = linalg.lu_factor(shifted(a)[::-1])
    solutions = [linalg.lu_solve((packed, swaps), b, trans) for trans in (0, 1, 2)]
    return solutions, linalg.lu_solve((packed, swaps + 0), b)


def lus(a):
    return linalg.lu(a), linalg.lu(a, permute_l=True), linalg.lu(a, p_indices=True)


def banded(bands, b):
    return linalg.solve_banded((1, 2), bands, b), linalg.solve_banded((1, 1), bands[1:], b[:, 0])


def projectors(a):
    """SciPy's own signs flip under a finite difference, so only these can be differentiated."""
    found = linalg.eigh(a), linalg.eigh(a, subset_by_index=[1, 2], lower=False)
    return [(w, v[:, None] * v.conj()) for w, v in found]


def generalised(a, b):
    return [linalg.eigh(a, b, type=kind, lower=kind != 2) for kind in (1, 2, 3)]


def subsets(a, b):
    low = linalg.eigh(a, subset_by_value=(-np.inf, 0))
    return linalg.eigh(a), linalg.eigh(a, b, subset_by_index=[0, 1]), low


def norms(a):
    return linalg.norm(a), linalg.norm(a[0]), linalg.norm(a, 1), linalg.norm(a, 3, axis=0)


ROWS = [
    row(linalg.solve_triangular, triangular_solves, complexes(3, 3), real(3, 2)),
    row(linalg.solve_triangular, definite(2, 3), real(3), lower=True, skip="empty"),
    row(linalg.solve, solves, complexes(3, 3), real(3, 2)),
    row(linalg.solve, transposed_solves, real(3, 3), real(3)),
    row(linalg.solve, definite(2, 3), real(3)),
    row(linalg.inv, inverses, real(3, 3)),
    row(linalg.det, real(2, 3, 3), tolerance=1e-6),  # of float32 is a float64
    row(linalg.cholesky, lambda a: linalg.cholesky(shifted(a)), complexes(3, 3)),
    row(linalg.cholesky, definite(2, 3), lower=True, skip="empty"),
    row(linalg.cho_factor, lambda a: linalg.cho_factor(shifted(a))[0], real(3, 3)),
    row(linalg.cho_solve, cholesky_solves, complexes(3, 3), real(3)),
    row(linalg.cho_solve, cholesky_solves, real(2, 3, 3), real(3, 2), skip="empty"),
    row(linalg.lu_factor, real(4, 4), skip="tied scalar"),
    row(linalg.lu_solve, lu_solves, complexes(4, 4), real(4, 2)),
    row(linalg.lu, lus, real(4, 4), skip="tied"),
    row(linalg.solve_banded, banded, real(4, 5), real(5, 2), skip="scalar"),
    row(linalg.eigh, projectors, complexes(4, 4)),
    row(linalg.eigh, generalised, real(3, 3), definite(3), skip="float32"),
    row(linalg.eigh, subsets, real(4, 4), definite(4), smooth=False, skip="float32 tied vmap"),
    row(linalg.eigvalsh, real(3, 3), definite(3), subset_by_index=[1, 2]),
    row(linalg.eig, complexes(3, 3), skip="float32"),
    row(linalg.eigvals, real(3, 3)),
    row(linalg.svd, real(4, 3), skip="float32"),
    row(linalg.svdvals, complexes(3, 4)),
    row(linalg.qr, lambda a: [linalg.qr(a, mode=m) for m in ("full", "economic", "r")], real(4, 3)),
    row(linalg.pinv, real(4, 3), return_rank=True),
    row(linalg.pinv, real(4, 4), atol=1.5),
    row(linalg.pinvh, real(3, 3), lower=False),
    row(linalg.lstsq, real(5, 3), real(5), skip="vmap"),  # the rank decides the residuals' shape
    row(linalg.lstsq, complexes(3, 4), real(3, 2), skip="empty"),
    row(linalg.norm, norms, real(3, 4)),
    row(linalg.expm, real(2, 3, 3)),
    row(linalg.expm, lambda a: linalg.expm(8j * (a + a.T)), real(4, 4)),
    row(linalg.sqrtm, definite(2, 3), skip="empty scalar"),
    row(linalg.sqrtm, lambda a: linalg.sqrtm(shifted(a)), complexes(3, 3), skip="nan"),
    row(linalg.logm, lambda a: linalg.logm(shifted(a)), real(3, 3), skip="nan empty float32"),
    row(linalg.solve_discrete_are, real(3, 3), real(3, 2), definite(3), definite(2), skip="empty"),
    row(
        linalg.solve_toeplitz,
        lambda c, b: linalg.solve_toeplitz((c, -c), b),
        real(4),
        real(4),
        skip="scalar",
    ),
    row(linalg.eigh_tridiagonal, real(5), real(4), skip="float32 tied ints"),
    row(linalg.eigh_tridiagonal, real(5), real(4), select="i", select_range=(1, 2), skip="ints"),
    row(linalg.eigvalsh_tridiagonal, real(5), real(4), "v", (-1, 1), skip="vmap ints"),
    row(linalg.solve_sylvester, definite(3), real(2, 2), real(3, 2), skip="scalar"),
    row(linalg.solve_continuous_lyapunov, definite(3), real(3, 3)),
    row(
        linalg.solve_discrete_lyapunov,
        real(3, 3, low=-0.3, high=0.3),
        real(3, 3),
        tolerance=1e-7,
        skip="scalar",
    ),
    row(
        linalg.toeplitz,
        lambda c, r: (linalg.toeplitz(c), linalg.toeplitz(c, r)),
        complexes(3),
        real(2, 4),
    ),
    row(linalg.circulant, real(2, 4)),
    row(
        linalg.hankel,
        lambda c, r: (linalg.hankel(c), linalg.hankel(c, r)),
        real(3),
        real(4),
        skip="scalar",
    ),
    row(linalg.block_diag, real(2, 3), real(2), complexes(2, 1, 1), 3),
    row(linalg.khatri_rao, real(2, 3), real(4, 3)),
]
