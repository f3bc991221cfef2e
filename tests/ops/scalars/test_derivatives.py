"""Every entry's partials against finite differences, and the conventions at awkward points."""

import numpy as np
import pytest
from scipy import special

from tracejit import ops
from tracejit.ir import ArrayType, build_graph
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Map
from tracejit.transforms.autodiff.entry import Gradients
from tracejit.transforms.autodiff.zeros import with_structural_zeros

POSITIVE = "sqrt log log2 log10 log1p power real_power xlogy xlog1py entr rel_entr kl_div"
POSITIVE += " log1pmx gammaln_rise digamma_rise trigamma_rise log_ratio pseudo_huber stdtr"
UNIT = "arcsin arccos arctanh logit erfinv erfcinv ndtri betainc betaincc"
DOMAINS = dict.fromkeys(POSITIVE.split(), (0.2, 3)) | dict.fromkeys(UNIT.split(), (0.1, 0.9))
DOMAINS |= dict.fromkeys(["arccosh", "zeta", "gammainc", "gammaincc", "beta", "betaln"], (1.3, 4))
FIXED = {"where": [0], "held": [0], "ldexp": [1]}
NO_DERIVATIVE = {"stop_gradient", "spacing", "product_error"}
# Operands of these are functions of one another. They are checked through those that use them.
NO_DERIVATIVE |= {"leg_share", "gamma_kernel", "beta_kernel", "kv_moment", "kve_moment"}
# Derivatives in shapes are checked as those of the functions that they are taken from.
NO_DERIVATIVE |= {name for name in SCALAR_FUNCTIONS if name.split("_")[-1].isdigit()}
CASES = [
    (name, kind)
    for name, function in SCALAR_FUNCTIONS.items()
    for kind in "fc"
    if kind in function.kinds and name not in NO_DERIVATIVE
    if (function.result or np.dtype)(np.dtype({"f": "f8", "c": "c16"}[kind])).kind in "fc"
]


def evaluate(body, *arrays):
    arrays = [np.asarray(x) for x in arrays]
    graph = build_graph(lambda *v: [body(*v)], [ArrayType(x.shape, x.dtype) for x in arrays])
    return ops.interpret(with_structural_zeros(graph), arrays)[0]


def pulled_back(body, k, cotangent=1.0):
    """The function that gives the cotangent of operand `k`."""

    def derivative(*values):
        graph = build_graph(lambda *v: [body(*v)], [x.type for x in values])
        tape = Gradients(graph, values, [j == k for j in range(len(values))])
        (out,) = tape.outputs
        seed = cotangent if out.dtype.kind == "c" else np.real(cotangent)
        return tape.backward([ops.full(out.shape, seed, out.dtype)])[k] or ops.zeros(values[k].type)

    return derivative


def function_of(name):
    return lambda *values: ops.apply(name, *values)


def difference(body, operands, k, direction):
    def moved(step):
        return evaluate(body, *operands[:k], operands[k] + step * direction, *operands[k + 1 :])

    return (moved(1e-6) - moved(-1e-6)) / 2e-6


def check_reverse(body, operands, k, direction):
    cotangent = 0.7 - 0.4j
    gradient = evaluate(pulled_back(body, k, cotangent), *operands)
    expected = (np.conj(cotangent) * difference(body, operands, k, direction)).real
    np.testing.assert_allclose((gradient.conj() * direction).real, expected, rtol=1e-5, atol=1e-7)


@pytest.mark.parametrize(("name", "kind"), CASES)
def test_partials_to_second_order(name, kind):
    random, function, body = np.random.default_rng(0), SCALAR_FUNCTIONS[name], function_of(name)
    operands = list(random.uniform(*DOMAINS.get(name, (-3, 3)), (function.arity, 12)))
    direction = random.normal(size=12)
    if kind == "c":
        operands = [x + 1j * random.normal(size=12) for x in operands]
        direction = direction + 1j * random.normal(size=12)
    if name == "held":
        operands[0] = np.zeros(12, bool)
    if name in ("where", "ldexp"):
        operands[FIXED[name][0]] = operands[0].real > 0 if name == "where" else np.rint(operands[1])
    free = [k for k in range(function.arity) if k not in FIXED.get(name, ())]
    for k in free:

        def tangent(*values, k=k):
            seeds = [ops.constant(direction) if j == k else None for j in range(len(values))]
            out = body(*values)
            return Map(name).jvp(values, [out], seeds)[0] or ops.zeros(out.type)

        expected = difference(body, operands, k, direction)
        np.testing.assert_allclose(evaluate(tangent, *operands), expected, rtol=1e-5, atol=1e-7)
        check_reverse(body, operands, k, direction)
        for j in free:
            check_reverse(pulled_back(body, k, 0.3 + 0.8j), operands, j, direction)


INF = np.inf


@pytest.mark.parametrize(
    ("name", "point", "order", "expected"),
    [
        ("absolute", [0.0], [0], 0),
        ("absolute", [0j], [0], 0),
        ("angle", [0j], [0], 0),
        ("hypot", [0.0, 0.0], [0], 0),
        ("arctan2", [0.0, 0.0], [0], 0),
        ("arctan2", [0.0, 1e-200], [0], 1e200),
        ("maximum", [1.0, 1.0], [0], 0.5),
        ("fmin", [1.0, 1.0], [1], 0.5),
        ("fmax", [1.0, np.nan], [0], 1),
        ("clip", [0.0, 0.0, 1.0], [0], 1),
        ("clip", [1.0, 0.0, 1.0], [0], 1),
        ("clip", [1.0, 0.0, 1.0], [2], 0),
        ("clip", [0.0, 2.0, 1.0], [2], 1),
        ("power", [0.0, 0.0], [0], 0),
        ("power", [0.0, 1.0], [0], 1),
        ("power", [0.0, 1.0], [0, 0], 0),
        ("power", [0.0, 2.0], [0, 0], 2),
        ("power", [0.0, 3.0], [0, 0, 0], 6),
        ("power", [0.0, 2.0], [0, 0, 0, 0], 0),
        ("power", [0.0, 2.0], [1], 0),
        ("power", [0.0, 2.0], [0, 1], 0),
        ("power", [0.0, 2.0], [1, 0], 0),
        ("power", [2.0, 0.0], [0, 1], 0.5),
        ("power", [-2.0, 3.0], [0], 12),
        ("logaddexp", [-INF, 0.0], [0], 0),
        ("logaddexp", [-INF, 0.0], [1], 1),
        ("logaddexp", [-INF, 0.0], [1, 1], 0),
        ("logaddexp", [-INF, -INF], [0], 0.5),
        ("logaddexp", [2.0, 2.0], [0, 0], 0.25),
        ("logaddexp", [2.0, 2.0], [0, 1], -0.25),
        ("expit", [0.0], [0, 0, 0], -0.125),
        ("expit", [50.0], [0], np.exp(-50)),
        ("expm1", [-50.0], [0], np.exp(-50)),
        ("arcsinh", [1e200], [0], 1e-200),
        ("xlogy", [0.0, 0.0], [1], 0),
        ("xlogy", [0.0, 2.0], [1, 0], 0.5),
        ("log_ndtr", [-1e10], [0], 1e10),
        ("log_ndtr", [50.0], [0, 0], 0),
        ("log_ndtr", [-1e10], [0, 0], -1),
        ("erfcx", [1e8], [0], -1e-16 / np.sqrt(np.pi)),
        ("erfcx", [13.0], [0], 26 * special.erfcx(13.0) - 2 / np.sqrt(np.pi)),
        ("erf", [INF], [0, 0], 0),
        ("ndtr", [-INF], [0, 0], 0),
        ("gammainc", [2.0, 0.0], [1, 1], 1),
        ("betainc", [2.0, 1.0, 0.0], [2, 2], 2),
        ("betainc", [1.0, 2.0, 1.0], [2, 2], -2),
        ("sinc", [0.0], [0, 0], -(np.pi**2) / 3),
        ("exprel", [0.0], [0, 0], 1 / 3),
        ("i1", [0.0], [0, 0, 0], 3 / 8),
        ("j0", [0.0], [0, 0], -0.5),
        ("rgamma", [-2.0], [0], 2),
        ("gammaln", [2.5], [0, 0, 0, 0], special.polygamma(3, 2.5)),
    ],
)
def test_awkward_points(name, point, order, expected):
    body = function_of(name)
    for k in order:
        body = pulled_back(body, k)
    assert evaluate(body, *point) == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_zero_cotangent_wins():
    def guarded(x):
        return ops.apply("where", ops.apply("greater", x, 0), ops.apply("log", x), 0)

    np.testing.assert_array_equal(evaluate(pulled_back(guarded, 0), [0.0, -1, 2]), [0, 0, 0.5])


def test_zero_wins_leaves_higher_orders_whole():
    body = lambda x: ops.apply("multiply", ops.apply("sin", x), ops.apply("sin", x))
    derivatives = []
    for _ in range(4):
        body = pulled_back(body, 0)
        derivatives.append(evaluate(body, 0.0))
    assert derivatives == [0, 2, 0, -8]
