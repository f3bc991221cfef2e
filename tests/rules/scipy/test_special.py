"""Special functions whose values come from SciPy's loops: their derivatives, and their limits."""

import itertools
import sys
import warnings
from functools import reduce

import mpmath as mp
import numpy as np
import pytest
from scipy import special

import tracejit as tj
from tests.rules.scipy.special_cases import CASES

UFUNCS = {x.__name__: x for x in map(vars(special).get, special.__all__) if isinstance(x, np.ufunc)}


def along(function, k, direction):
    return lambda *x: tj.jvp(
        lambda y: function(*x[:k], y, *x[k + 1 :]), (x[k],), (x[k] * 0 + direction,)
    )[1]


def exact_slope(reference, point, moves):
    """By central differences with digits to spare. `moves` has operands and their directions."""
    if not moves:
        return reference(*point)
    (k, direction), size = moves[0], abs(point[moves[0][0]])
    step = mp.ldexp(size if 0 < size < 1e-3 or size > 1e3 else 1, -32)
    up, down = (
        exact_slope(reference, [*point[:k], point[k] + h * direction, *point[k + 1 :]], moves[1:])
        for h in (step, -step)
    )
    return (up - down) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].__name__)
def test_two_derivatives_against_mpmath(case):
    _, function, reference, points = case
    columns = [np.array(x) for x in zip(*points, strict=True)]
    free = [k for k, x in enumerate(columns) if x.dtype.kind != "i"]
    firsts = [(k, 0.6 + 0.8j if columns[k].dtype.kind == "c" else 1) for k in free]
    orders = [(), *[(x,) for x in firsts], *itertools.combinations_with_replacement(firsts, 2)]

    def everything(*moving):
        given = iter(moving)
        arguments = [next(given) if k in free else x for k, x in enumerate(fixed)]
        return [reduce(lambda f, move: along(f, *move), x, function)(*arguments) for x in orders]

    fixed = [x.tolist() for x in columns]
    found = tj.jit(everything, backend="numpy")(*[columns[k] for k in free])
    for point, row in zip(points, np.transpose(found), strict=True):
        with mp.workdps(45):
            at = [x if isinstance(x, int) else mp.mpmathify(x) for x in point]
            exact = np.array([complex(exact_slope(reference, at, moves)) for moves in orders])
        for moves, got, want in zip(orders, row, exact, strict=True):
            # A slope in a parameter may err by a little of the value, and the next of that slope.
            scale = abs(want) + 1e-2 * abs(exact[: 1 + len(free) * (len(moves) > 1)]).max()
            assert abs(got - want) <= [1e-12, 1e-9, 1e-7][len(moves)] * scale + 1e-17, (
                point,
                moves,
            )


def assert_scipys(function, *arrays, backend="numpy", tolerance=1e-12):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = function(*arrays)
    found = tj.jit(lambda *x: function(*x), backend=backend)(*arrays)
    pairs = (
        zip(found, expected, strict=True) if isinstance(expected, tuple) else [(found, expected)]
    )
    for got, want in pairs:
        np.testing.assert_allclose(got, want, tolerance, tolerance * 1e-3, strict=True)


@pytest.mark.parametrize(
    "dtype",
    [
        "f8",
        pytest.param("f4", marks=pytest.mark.slow),
        pytest.param("i8", marks=pytest.mark.slow),
        pytest.param("c16", marks=pytest.mark.slow),
    ],
)
def test_every_ufunc_has_scipys_values(dtype):
    for name, ufunc in UFUNCS.items():
        columns = np.array([[2.0, 0.25], [4, 0.75], [3, 0.5], [1, 0.125], [0.5, 2]])[: ufunc.nin]
        arrays = list(columns.real.astype("f8" if dtype == "c16" else dtype))
        if dtype == "c16":
            if not any(loop.split("->")[0].endswith("D") for loop in ufunc.types):
                continue
            arrays[-1] = arrays[-1] + 0.5j
        if dtype == "f4" and name.startswith(("mathieu", "pro_", "obl_", "pb")):
            continue  # SciPy's own loops for float32 fail at some points
        if name.startswith("eval_herm"):
            arrays[0] = arrays[0].astype(int)
        try:
            assert_scipys(ufunc, *arrays, tolerance=1e-4 if dtype == "f4" else 1e-12)
        except AssertionError as error:
            error.add_note(name)
            raise


EDGES = [-np.inf, -2.0, -0.5, 0.0, 0.3, 1.0, 2.0, 5.5, np.inf, np.nan]


@pytest.mark.parametrize(
    "name",
    [
        "bdtr",
        "bdtrc",
        "bdtri",
        "nbdtr",
        "nbdtrc",
        "pdtri",
        "chdtri",
        "fdtri",
        "stdtr",
        "kv",
        "kn",
        "yn",
        "expn",
    ],
)
def test_formulas_have_scipys_edges(name):
    axes = [EDGES[1:-2]] * (UFUNCS[name].nin - 1) + [EDGES]
    assert_scipys(UFUNCS[name], *[x.ravel() for x in np.meshgrid(*axes)])


X = np.array([-1.0, -0.3, 0.0, 0.8, 1.0])
DEGREES = np.array([[-2], [0], [3], [7]])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: special.legendre_p(DEGREES, x, diff_n=2),
        lambda x: special.assoc_legendre_p(DEGREES[1:], -2, x[1:-1], norm=True, diff_n=1),
        lambda x: special.sph_legendre_p(DEGREES, 1, x[3:], diff_n=2),
        lambda x: special.sph_harm_y(DEGREES, np.arange(-2, 3), x, x[::-1]),
        lambda x: special.legendre_p_all(3, x, diff_n=1),
        lambda x: special.assoc_legendre_p_all(3, 2, x),
        lambda x: special.sph_legendre_p_all(3, 2, x[3]),
        lambda x: special.sph_harm_y_all(2, 2, x, 0.3),
        lambda x: special.lpmv(np.arange(-2, 3), DEGREES, x),
        lambda x: special.eval_legendre(2.5, x),
        lambda x: special.spherical_jn(DEGREES, 3 * x, derivative=True),
        lambda x: special.spherical_kn(DEGREES, 3 * x),
    ],
)
def test_degrees_and_orders_broadcast(function):
    assert_scipys(function, X)


@pytest.mark.parametrize(
    ("forward", "inverses", "point"),
    [
        ("chndtr", "ix idf inc", [3.0, 2.5, 1.5]),
        ("nctdtr", "idf inc it", [4.0, 0.8, 2.3]),
        ("ncfdtr", "idfn idfd inc i", [3.0, 7.0, 1.5, 3.0]),
    ],
)
def test_an_inverse_undoes_the_derivatives(forward, inverses, point):
    for k, suffix in enumerate(inverses.split()):

        def round_trip(x, k=k, inverse=UFUNCS[forward + suffix], function=UFUNCS[forward]):
            return inverse(*x[:k], function(*x), *x[k + 1 :])

        found = tj.grad(round_trip, backend="numpy")(np.array(point))
        np.testing.assert_allclose(
            found, np.eye(len(point))[k], atol=1e-3 if forward == "ncfdtr" and k < 3 else 1e-8
        )  # those searches stop at five digits


@pytest.mark.slow
def test_a_compiled_step_calls_scipys_loops_without_python():
    x, calls = np.linspace(0.1, 40, 5000), []
    compiled = tj.jit(
        lambda x: (special.hankel1(2, x), *special.airy(x), special.spherical_jn(3, x))
    )
    compiled(x)
    sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name))
    try:
        found = compiled(x)
    finally:
        sys.setprofile(None)
    assert "evaluate" not in calls
    expected = special.hankel1(2, x), *special.airy(x), special.spherical_jn(3, x)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda q: special.mathieu_a(2, q), "mathieu_a with respect to argument 2"),
        (lambda a: special.wright_bessel(a, 1, 2), "wright_bessel with respect to `a`"),
        (lambda x: special.eval_legendre(0.5, x), "eval_legendre with respect to argument 2"),
    ],
)
def test_a_missing_derivative_is_refused(function, text):
    assert tj.jit(function, backend="numpy")(0.7) == function(0.7)
    with pytest.raises(tj.TraceError, match=text):
        tj.grad(function, backend="numpy")(0.7)


@pytest.mark.slow
def test_a_doubtful_slope_in_a_parameter_is_refused():
    slope = tj.grad(lambda nc, t: special.nctdtr(3.0, nc, t))
    assert slope(1.0, 0.0) == pytest.approx(-np.exp(-0.5) / np.sqrt(2 * np.pi), rel=1e-11)
    with pytest.raises(tj.TraceError, match="nctdtr with respect to `nc` cannot be found"):
        slope(6.0, -3.0)


def test_a_masked_singularity_leaves_the_other_elements_alone():
    def matern(p, r):
        z = r / p[1]
        return np.where(r > 0, z ** p[0] * (special.kv(p[0], z) + special.yv(p[0], z)), 1).sum()

    slope, p = tj.grad(matern, backend="numpy"), np.array([1.3, 2.0])
    np.testing.assert_allclose(slope(p, np.array([0, 0.5])), slope(p, np.array([0.5])))


def test_an_error_that_the_caller_asked_scipy_for_is_raised():
    compiled = tj.jit(lambda x: special.yv(1, x))
    assert compiled(0.0) == -np.inf
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        compiled(0.0)
