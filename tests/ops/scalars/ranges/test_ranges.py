"""First and second derivatives of every scalar function against mpmath, in both modes.

An error must be small next to the derivative itself, or else no more than a few roundings of the
operands would cause. A mixed derivative may also err by a little of the two plain ones.
"""

import functools
import itertools
import math

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tests.exact import IS_EXHAUSTIVE, exact_jets
from tests.ops.scalars.ranges.rows import ROWS, Density
from tests.rules.scipy.special_cases import CASES
from tracejit.rules.scipy.special.hosted import BY_SCIPY
from tracejit.tracing.array.registry import find_rule

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
TOLERANCE = {4: 2e-5, 8: 1e-10}
# Digits and the relative step of the differences. Each is tried if the one before does not agree.
PRECISIONS = [(70, "1e-20"), (130, "1e-25"), (300, "1e-60"), (750, "1e-170"), (2400, "1e-700")]
# Formulas in other special functions, which tests/rules/scipy/test_special.py compares with SciPy.
COMPOSED = """chdtri fdtri gdtria gdtrix bdtr bdtrc bdtri nbdtr nbdtrc nbdtri pdtri round smirnov
smirnovi eval_chebyc eval_chebys eval_sh_chebyt eval_sh_chebyu eval_sh_jacobi eval_sh_legendre
assoc_laguerre sph_legendre_p legendre_p_all assoc_legendre_p_all sph_legendre_p_all
sph_harm_y_all"""
FAR = mp.mpf(10) ** 700  # stands for infinity


def test_every_scalar_function_has_a_row():
    def is_scalar(function):
        loops = function.types if isinstance(function, np.ufunc) else []
        return any(loop.endswith(("d", "D")) for loop in loops) and not function.signature

    wanted = {x for x in vars(np).values() if is_scalar(x)} - {np.spacing}
    wanted |= {x for name, x in vars(special).items() if name in special.__all__}
    wanted -= {getattr(special, name) for name in COMPOSED.split()} | {x[0] for x in CASES}
    wanted = {x for x in wanted if find_rule(x) and x not in BY_SCIPY}
    assert not wanted - {row.function for row in ROWS}


def forward(function, k):
    def slope(*x):
        moved = lambda y: function(*x[:k], y, *x[k + 1 :])
        return tj.jvp(moved, (x[k],), (np.ones_like(x[k]),))[1]

    return slope


def reverse(function, k):
    def slope(*x):
        value, pull = tj.vjp(lambda y: function(*x[:k], y, *x[k + 1 :]), x[k])
        return np.conj(pull(np.ones_like(value))[0])

    return slope


def free_operands(row):
    return tuple(k for k in range(len(row.points[0])) if k not in row.fixed)


def derivatives(row):
    """By the operands that each is taken in, and the modes."""
    function, free = row.call or row.function, free_operands(row)
    found = {((), ""): function}
    for k in free:
        found |= {((k,), f" {mode.__name__}"): mode(function, k) for mode in (forward, reverse)}
    for j, k in itertools.combinations_with_replacement(free, 2):
        found[(j, k), " forward"] = forward(forward(function, j), k)
        found[(k, j), " reverse"] = reverse(reverse(function, k), j)
    return found


def exact_operand(x):
    """Zero in a part of a complex number is the side of the axis that its sign names."""
    if not isinstance(x, complex):
        return mp.sign(x) * FAR if math.isinf(x) else mp.mpf(x)
    off = abs(mp.mpc(x)) * mp.mpf(2) ** -200
    return mp.mpc(*[part or math.copysign(1, part) * off for part in (x.real, x.imag)])


@functools.cache
def exact_jet(reference, point, signs, free, precision, nudge):
    """`signs` keeps apart the points that differ only in the sign of a zero."""
    with mp.workdps(precision[0]):
        at = [exact_operand(x) for x in point]
        if nudge:
            at[nudge[0]] *= 1 + mp.mpf(nudge[1])
        function = reference.slope if isinstance(reference, Density) else reference
        return exact_jets(lambda *x: [function(*x)], at, free, precision[1])[0]


def expected(row, point, operands, precision, nudge=None):
    jet = exact_jet(row.reference, point, str(point), free_operands(row), precision, nudge)
    operands = operands[1:] if isinstance(row.reference, Density) else operands
    return jet[len(operands)][operands] if operands else jet[0]


def is_right(found, row, point, operands, info):
    tolerance, last = TOLERANCE[info.bits // 8], None
    is_extreme = any(not 1e-60 < abs(x) < 1e60 for x in point if x)
    precisions = PRECISIONS[: 5 if is_extreme else 4 if 0 < abs(found) < 1e-80 else 3]
    for precision in precisions:
        exact, is_final = expected(row, point, operands, precision), precision == precisions[-1]
        if not exact and not is_final:
            continue  # the difference may have been rounded away
        if is_final and last and abs(exact) < 1e-30 * abs(last):
            exact = 0  # what is left shrinks with the step
        if abs(exact) > float(info.max) / 16 and not abs(found) < float(info.max) / 32:
            return True
        error = abs(mp.mpmathify(found) - exact)
        allowed = tolerance * abs(exact) + 64 * float(info.tiny)
        if error <= allowed:
            return True
        # A step from zero may be long next to an extreme operand.
        is_settled = last and abs(last - exact) < 1e-6 * error and (all(point) or not is_extreme)
        if is_settled or is_final:
            if len(set(operands)) == 2:
                a, b = (expected(row, point, (k, k), precision) for k in operands)
                allowed += tolerance * 1e-4 * mp.sqrt(abs(a * b))
            nudges = [(k, float(info.eps)) for k in range(len(point))]
            moved = [expected(row, point, operands, precision, nudge) for nudge in nudges]
            return error <= allowed + 8 * sum(abs(each - exact) for each in moved)
        last = exact


def held_by(points, dtype):
    """The points that the dtype can hold, rounded to float32 where that can hold them."""
    exact = np.array(points, np.result_type(dtype, float))
    rounded = exact.astype("F" if dtype.kind == "c" else "f")
    fits = np.isclose(rounded, exact, rtol=1e-6, atol=0) & ((rounded != 1) | (exact == 1))
    fits &= (rounded != -1) | (exact == -1)
    return np.where(fits, rounded, exact)[fits.all(1) | (dtype == exact.dtype)].astype(dtype)


def failures(row, real, backend, every=1):
    dtype = np.result_type(real, 1j) if isinstance(row.points[0][-1], complex) else np.dtype(real)
    points, functions = held_by(row.points, dtype)[::every], derivatives(row)
    everything = tj.jit(lambda *x: [each(*x) for each in functions.values()], backend=backend)
    results = dict(zip(functions, everything(*points.T.copy()), strict=True))
    wrong, judge = {}, functools.cache(lambda *case: is_right(case[0], row, *case[1:3], info))
    info = np.finfo(real)
    for (operands, modes), values in list(results.items())[1:]:
        # Nothing is asked of the derivative of what has overflowed.
        firsts = [results[(k,), " forward"] for k in operands if len(operands) == 2]
        counts = np.isfinite([results[(), ""], *firsts]).all(0) | (
            np.isinf(points).any(1) & np.isfinite(firsts).all(0)
        )
        for point, found in zip(points[counts].tolist(), values[counts].tolist(), strict=True):
            case = tuple(point), tuple(sorted(operands))
            if case not in wrong and not judge(found, *case, str(point)):
                exact = mp.nstr(expected(row, *case, PRECISIONS[1]), 12)
                wrong[case] = f"at {point} by {operands},{modes}: {found:.12g}, not {exact}"
    return list(wrong.values())


@pytest.mark.slow
@pytest.mark.parametrize("row", ROWS, ids=lambda row: row.name)
def test_whole_range(row):
    if IS_EXHAUSTIVE:
        assert not failures(row, "f4", "cpu") + failures(row, "f8", "cpu")
    else:
        assert not failures(row, "f4", "numpy", every=3)


@pytest.mark.parametrize("mode", [forward, reverse])
def test_infinite_elements_share_the_slope_of_logsumexp(mode):
    slope = tj.jit(mode(lambda *x: special.logsumexp(np.stack(x), axis=0), 0), backend="numpy")
    found = slope(np.array([np.inf, np.inf, 1, -np.inf]), np.array([1, np.inf, np.inf, np.inf]))
    np.testing.assert_array_equal(found, [1, 0.5, 0, 0])


# Every value is in range, though the partial of the quotient or the power is not.
CHAINS = {
    "quotient": (lambda x, n: np.log(1 / (1 + np.exp(-x))), 1),
    "reciprocal": (lambda x, n: np.log(np.reciprocal(1 + np.exp(-x))), 1),
    "constant power": (lambda x, n: np.log((1 + np.exp(-x)) ** -1), 1),
    "power": (lambda x, n: np.log((1 + np.exp(-x)) ** -n), 0.75),
}


@pytest.mark.parametrize("points", [np.float32([-85, -60]), np.float64([-700, -400])])
@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize("name", CHAINS)
def test_the_logarithm_of_a_written_sigmoid(name, mode, points):
    function, slope = CHAINS[name]
    found = tj.jit(mode(function, 0))(points, np.full_like(points, 0.75))
    np.testing.assert_allclose(found, slope, 1e-5)
