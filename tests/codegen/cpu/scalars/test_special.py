"""The compiled special functions: against mpmath inside their domains, and SciPy at the edges."""

import os

import mpmath as mp
import numpy as np
import pytest

from tests.codegen.cpu.scalars.machine import HOST, MACHINES, combinations, run
from tracejit.ops.elementwise import SCALAR_FUNCTIONS

# A larger number makes the sweep behind the table in docs/numerics.md; `pytest -s` prints it.
COUNT = int(os.environ.get("TRACEJIT_TEST_SAMPLES", "4000")) // 100
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def between(low, high):
    return lambda random: random.uniform(low, high, COUNT)


def decades(low, high, sign=1):
    return lambda random: sign * 10 ** random.uniform(low, high, COUNT)


def erfcinv(y):
    if y > 0.01:
        return mp.erfinv(1 - y)
    return mp.findroot(lambda x: mp.log(mp.erfc(x) / y), mp.sqrt(-mp.log(y)))


def log_ndtr(x):
    return mp.log(mp.ncdf(x)) if x < 0 else mp.log1p(-mp.ncdf(-x))


def envelope(x):
    return min(1, abs(x) ** -0.5)


def one(*_):
    return 1


LINE = [between(-1, 1), between(-6, 6), between(-26, 26), decades(-300, 0)]
POSITIVE = [between(0, 3), between(0, 12), decades(-300, 0), decades(0, 2.2)]
UNIT = [between(0, 1), decades(-300, 0), decades(-5, 0)]
NEGATIVE = [between(-8, 0), between(-160, 0), decades(-100, 0, -1)]
WIDE = [*LINE, between(-700, 700)]
# Name, reference, ranges, bound in ULP and, near zeros, the size that a ULP is taken of instead.
UNARY = [
    ("erf", mp.erf, LINE, 4, None),
    ("erfc", mp.erfc, LINE, 6, None),
    ("erfcx", lambda x: mp.erfc(x) * mp.exp(x * x), [*LINE, decades(0, 10)], 6, None),
    ("ndtr", mp.ncdf, [*LINE, between(-37, 0)], 6, None),
    ("log_ndtr", log_ndtr, [*LINE, decades(0, 10, -1)], 6, None),
    ("inverse_mills", lambda x: mp.npdf(x) / mp.ncdf(x), [*LINE, decades(0, 8, -1)], 6, None),
    ("erfinv", mp.erfinv, [between(-1, 1), between(0.999, 1), decades(-300, 0)], 4, None),
    ("erfcinv", erfcinv, [*UNIT, between(1, 2)], 4, None),
    ("ndtri", lambda p: -mp.sqrt(2) * erfcinv(2 * p), UNIT, 6, None),
    ("logit", lambda p: mp.log(p / (1 - p)), UNIT, 4, None),
    ("gamma", mp.gamma, POSITIVE + NEGATIVE, 10, None),
    ("rgamma", mp.rgamma, POSITIVE + NEGATIVE, 10, None),
    ("gammaln", mp.loggamma, [*POSITIVE, decades(0, 300)], 10, None),
    ("gammaln", lambda x: mp.loggamma(x).real, NEGATIVE, 10, one),
    ("digamma", mp.digamma, [*POSITIVE, decades(0, 300)], 6, None),
    ("digamma", mp.digamma, NEGATIVE, 20, one),
    ("trigamma", lambda x: mp.psi(1, x), [*POSITIVE, between(-20, 0)], 12, None),
    ("exprel", lambda x: mp.expm1(x) / x, WIDE, 4, None),
    ("i0", lambda x: mp.besseli(0, x), WIDE, 8, None),
    ("i1", lambda x: mp.besseli(1, x), WIDE, 8, None),
    ("i0e", lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [*WIDE, decades(0, 12)], 8, None),
    ("i1e", lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), [*WIDE, decades(0, 12)], 8, None),
    ("j0", mp.j0, [*WIDE, decades(0, 14)], 6, envelope),
    ("j1", mp.j1, [*WIDE, decades(0, 14)], 6, lambda x: min(abs(x), envelope(x))),
]


def check(name, reference, operands, bound, least_size=None, machines=(HOST,)):
    dtype, info = operands[0].dtype, np.finfo(operands[0].dtype)
    rows = [[mp.mpf(float(x)) for x in row] for row in zip(*operands, strict=True)]
    with mp.workdps(45):
        expected = [reference(*row) for row in rows]
        sizes = [
            max(abs(y), least_size(*row) if least_size else 0)
            for y, row in zip(expected, rows, strict=True)
        ]
        for machine in machines:
            actual = run(name, *operands, machine=machine)
            errors = [
                float(abs(float(x) - y) / float(np.spacing(dtype.type(size))))
                if size < info.max
                else 0
                for x, y, size in zip(actual, expected, sizes, strict=True)
            ]
            print(f"{name} {dtype} {machine.cpu}: {np.max(errors):.2f} ULP")
            assert np.max(errors) <= bound, [x[np.argmax(errors)] for x in operands]


def draw(ranges, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    return np.concatenate([each(random) for each in ranges]).astype(dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("case", UNARY, ids=lambda case: case[0])
def test_functions_of_one_operand(case, dtype):
    name, reference, ranges, bound, least_size = case
    x = draw(ranges, dtype)
    x = x[np.isfinite(x) & (x != np.rint(np.minimum(x, 1)))]
    machines = [each.values[0] for each in MACHINES if each.values[0].features <= HOST.features]
    native = dtype == np.float64 or SCALAR_FUNCTIONS[name].cost <= 100
    check(name, reference, [x], bound, least_size, machines if native else [HOST])


def test_zeta():
    s = draw([between(1, 4), between(1, 60), lambda random: random.integers(2, 8, COUNT)])
    q = draw([decades(-3, 3), between(0, 30), between(-20, 20)], seed=1)
    with_guard_digits = mp.workdps(150)(mp.zeta)
    check("zeta", with_guard_digits, [s, q], 20, lambda s, q: 2**s if q < 0 else 0)


def test_beta_functions():
    ranges = [between(0, 3), between(0, 20), decades(-5, 8), between(-8, 20)]
    a, b = draw(ranges), draw(ranges, seed=1)
    check("betaln", lambda a, b: mp.log(abs(mp.beta(a, b))), [a, b], 100, one)
    check("beta", mp.beta, [a[a + b < 40], b[a + b < 40]], 200)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    def reference(a, x):
        if name == "gammainc" and x < a:
            weight = mp.exp(a * mp.log(x) - x - mp.loggamma(a + 1))
            return weight * mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        upper = mp.gammainc(a, x, regularized=True)
        return upper if name == "gammaincc" else 1 - upper

    a = draw([decades(-6, 1), between(0, 30), decades(1, 3), lambda r: np.rint(decades(4, 6)(r))])
    x = abs(a + draw([between(-8, 8)] * 4, seed=1) * np.sqrt(a + 0.1))
    check(name, reference, [a, x], 400)


def test_incomplete_beta():
    def reference(a, b, x):
        if x > a / (a + b):
            return 1 - reference(b, a, 1 - x)
        weight = x**a * (1 - x) ** b / (a * mp.beta(a, b))
        return weight * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6, maxprec=10**5)

    ranges = [decades(-2, 1), between(0, 30), decades(-1, 3)]
    a, b = draw(ranges), draw(ranges, seed=1)
    spread = np.sqrt(a * b / (a + b + 1)) * draw([between(-6, 6)] * 3, seed=2)
    x = np.clip((a + spread) / (a + b), 1e-3, 1 - 1e-3)
    check("betainc", reference, [a, b, x], 5000)


SPECIAL = {case[0] for case in UNARY} | {"zeta", "beta", "betaln", "gammasgn", "sinc", "entr"}
SPECIAL |= {"gammainc", "gammaincc", "betainc", "betaincc"}
SPECIAL |= {"xlogy", "xlog1py", "rel_entr", "kl_div"}


@pytest.mark.parametrize("name", sorted(SPECIAL))
def test_poles_limits_and_bad_arguments_are_scipys(name):
    function = SCALAR_FUNCTIONS[name]
    values = np.array(
        [0, -0.0, 0.25, -0.25, 1, -1, 2, -3, 7.5, -2.25, 200, np.inf, -np.inf, np.nan]
    )
    operands = combinations(*[values] * function.arity)
    actual, expected = run(name, *operands), function.evaluate(*operands)
    if name in ("beta", "betaln", "zeta"):
        # These have no one limit at a double pole or with a second operand that is not finite.
        defined = np.isfinite(operands).all(axis=0) & ~(np.isinf(actual) & np.isinf(expected))
        actual = np.where(defined, actual, expected)
    wrong = ~np.isclose(actual, expected, rtol=1e-11, atol=1e-15, equal_nan=True)
    assert not wrong.any(), np.transpose([*operands, actual, expected])[wrong].tolist()


@pytest.mark.parametrize("name", ["zeta", "gammainc", "gammaincc", "betainc"])
def test_loops_end_on_any_bits_and_ignore_other_lanes(name):
    random = np.random.default_rng(0)
    arity = SCALAR_FUNCTIONS[name].arity
    operands = abs(np.frombuffer(random.bytes(8 * 2000 * arity))).reshape(arity, -1)
    operands[:, :500] = random.uniform(0, 1, (arity, 500)) * [[30], [30], [1]][-arity:]
    operands[1, 500:700] = operands[0, 500:700]
    np.testing.assert_array_equal(run(name, *operands), run(name, *operands, lanes=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_landmarks_are_exact(dtype):
    def values(name, *x):
        return run(name, np.array(x, dtype)).tolist()

    assert values("erf", 0, 6, -np.inf) == [0, 1, -1]
    assert values("erfc", 0, np.inf, -np.inf) == [1, 0, 2]
    assert values("ndtr", 0, np.inf, -np.inf) == [0.5, 1, 0]
    assert values("gammaln", 1, 2) == [0, 0]
    assert values("gamma", 1, 2, 5, 11) == [1, 1, 24, 3628800]
    assert values("j0", 0) == values("i0", 0) == [1]
