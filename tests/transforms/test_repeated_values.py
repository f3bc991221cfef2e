"""Derivatives through the vectors of repeated values, against formulas that need no vectors."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import tracejit as tj

RANDOM = np.random.default_rng(0)
WEIGHTS, DIRECTION = RANDOM.normal(size=(2, 4, 4))
TURN = np.linalg.qr(RANDOM.normal(size=(4, 4)))[0]
UNITARY = np.linalg.qr(WEIGHTS + 1j * DIRECTION)[0]


def with_values(*values, basis=TURN):
    return (basis * values) @ basis.conj().T


ROUNDED, EXACT = with_values(2, 2, 2, 5), np.diag([1.0, 1.0, 1.0, 5.0])
MATRICES = [ROUNDED, EXACT, with_values(2, 2 + 1e-13, 2 + 1e-9, 5), with_values(1, 2, 3, 5)]


def weighed(a):
    return np.sum(WEIGHTS[: a.shape[0], : a.shape[1]] * a).real


def hermitian(a):
    return (a + a.conj().T) / 2


def logarithm(a):
    w, v = np.linalg.eigh(hermitian(a))
    return weighed((v * np.log(w)) @ v.conj().T)


def known_logarithm(a):
    return weighed(scipy.linalg.logm(hermitian(a)))


def gradient(function):
    return tj.grad(function, backend="numpy")


def slopes(function, a, step=1e-5):
    steps = step * np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([(function(a + h) - function(a - h)) / (2 * step) for h in steps], a.shape)


def assert_close(got, expected, tolerance=1e-7):
    np.testing.assert_allclose(got, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
def test_a_function_of_a_matrix(backend):
    found, expected = tj.grad(logarithm, backend=backend), gradient(known_logarithm)
    for a in MATRICES:
        assert_close(found(a), expected(a))


def test_other_dtypes_a_stack_and_forward_mode():
    found, expected = gradient(logarithm), gradient(known_logarithm)
    assert_close(found(ROUNDED.astype(np.float32)), expected(ROUNDED), 1e-5)
    mixed = with_values(2, 2, 2, 5, basis=UNITARY)
    assert_close(found(mixed), expected(mixed))
    each = [expected(a) for a in MATRICES]
    assert_close(tj.vmap(found, backend="numpy")(np.stack(MATRICES)), each)
    change = tj.jit(lambda a: tj.jvp(logarithm, (a,), (DIRECTION,))[1], backend="numpy")
    assert_close([change(a) for a in MATRICES], [np.vdot(x, DIRECTION) for x in each])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-6), (np.float32, 3e-3)])
def test_gaps_of_every_width(dtype, tolerance):
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(40, 40)))[0]
    a = with_values(*np.logspace(-14, 0, 40), basis=turn).astype(dtype)
    weights = turn.astype(dtype)

    def loss(a):
        w, v = np.linalg.eigh(hermitian(a))
        return np.sum(weights * ((v / (w + 1e-3)) @ v.T))

    inverse = np.linalg.inv(hermitian(a) + 1e-3 * np.eye(40))
    assert_close(gradient(loss)(a), -inverse @ hermitian(turn) @ inverse, tolerance)


def test_a_plain_loop_over_matrices():
    found = gradient(lambda stack: sum(logarithm(a) for a in stack))(np.stack([ROUNDED] * 40))
    assert_close(found[7], gradient(known_logarithm)(ROUNDED))


def projector(a):
    v = np.linalg.eigh(a)[1][:, :3]
    return weighed(v @ v.T)


def simple_pair(a):
    w, v = np.linalg.eigh(a)
    return w[-1] * (WEIGHTS[0] @ v[:, -1]) ** 2 + np.sum(w**2)


def quadratic_form(a):
    return np.sum((WEIGHTS[0] @ scipy.linalg.eigh(a)[1]) ** 2 / scipy.linalg.eigvalsh(a))


def in_a_loop(a):
    def step(x, _):
        w, v = np.linalg.eigh(x)
        return v @ np.diag(w + np.sin(w) / 4) @ v.T, None

    return weighed(tj.scan(step, a, None, length=3)[0])


def whitened_problem(a):
    w, v = np.linalg.eigh(a)
    whiten = v / np.sqrt(w)
    return np.linalg.eigvalsh(whiten.T @ hermitian(WEIGHTS) @ whiten)[0]


@pytest.mark.parametrize(
    "loss", [projector, simple_pair, quadratic_form, in_a_loop, whitened_problem]
)
def test_losses_that_are_smooth_at_a_repeated_eigenvalue(loss):
    found, value = gradient(loss), tj.jit(loss, backend="numpy")
    for a in (ROUNDED, EXACT):
        assert_close(found(a), slopes(value, a))


def test_a_matrix_that_is_not_symmetric():
    def loss(a):
        w, v = np.linalg.eig(a)
        return weighed((v * np.exp(w)) @ np.linalg.inv(v))

    for a in (EXACT, DIRECTION @ EXACT @ np.linalg.inv(DIRECTION)):
        assert_close(gradient(loss)(a), scipy.linalg.expm_frechet(a.T, WEIGHTS)[1])


@pytest.mark.parametrize(
    "a", [TURN, np.eye(4, 3), TURN[:2], np.outer(TURN[0], TURN[1, :3]), np.zeros((3, 4))]
)
def test_repeated_and_zero_singular_values(a):
    def loss(a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return weighed((u * (s / (1 + s * s))) @ vh)

    assert_close(gradient(loss)(a), slopes(loss, a))


@pytest.mark.parametrize(
    "loss",
    [
        lambda a: np.sum(np.linalg.eigvalsh(a) ** 3),
        lambda a: np.linalg.norm(a, 2),
        lambda a: (WEIGHTS[0] @ np.linalg.eigh(a)[1][:, -1]) ** 2,
    ],
)
def test_second_derivatives_of_values_and_of_a_simple_vector(loss):
    hessian, first = tj.hessian(loss, backend="numpy"), gradient(loss)
    for a in (ROUNDED, EXACT):
        expected = (first(a + 1e-5 * DIRECTION) - first(a - 1e-5 * DIRECTION)) / 2e-5
        assert_close(np.tensordot(hessian(a), DIRECTION), expected)


def corner(a):
    return scipy.linalg.logm(hermitian(a))[1, 0]


def by_while(f, a):
    return tj.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(a)), (0, (a[0], a)))[1]


def by_count(f, a):
    count = np.sum(a > 0).astype(int)
    return tj.fori_loop(0, count, lambda k, _: f(a * (1 + 0 * k)), (a[0], a))


APART = {
    "checkpoint": lambda f, a: tj.checkpoint(f)(a),
    "branch": lambda f, a: tj.cond(a[0, 0] > 0, f, lambda a: f(-a), a),
    "scan": lambda f, a: [x[0] for x in tj.scan(lambda _, x: ((), f(x)), (), np.stack([a, a]))[1]],
    "while": by_while,
    "run-time count": by_count,
}


@pytest.mark.parametrize(
    "way", [pytest.param(x, marks=() if x == "scan" else pytest.mark.slow) for x in APART]
)
def test_vectors_that_leave_their_subgraph(way):
    def pieces(a):
        w, v = np.linalg.eigh(hermitian(a))
        return np.log(w), np.stack([v[0] * v[1]] * 4)

    def loss(a):
        logarithms, products = APART[way](pieces, a)
        return logarithms @ products[0]

    found, expected = gradient(loss), gradient(corner)
    change = tj.jit(lambda a: tj.jvp(loss, (a,), (DIRECTION,))[1], backend="numpy")
    for a in (np.eye(4), EXACT, ROUNDED):  # the first gives the vectors a cotangent of zero
        assert_close(found(a), expected(a))
    if way != "scan":
        assert_close(change(EXACT), np.vdot(expected(EXACT), DIRECTION))


@pytest.mark.parametrize("steps", [pytest.param(2, marks=pytest.mark.slow), 40])
def test_a_chain_of_decompositions_in_a_plain_loop(steps):
    def loss(a, root):
        for _ in range(steps):
            a = a + root(hermitian(a)) / 8
        return weighed(a)

    def by_vectors(a):
        w, v = np.linalg.eigh(a)
        return (v * np.sqrt(w)) @ v.T

    found = gradient(lambda a: loss(a, by_vectors))
    for a in (ROUNDED, np.eye(4)):
        assert_close(found(a), slopes(lambda a: loss(a, scipy.linalg.sqrtm), a))


@pytest.mark.slow
def test_a_result_that_a_callback_takes_further():
    @tj.custom_vjp
    def foreign(x):
        return np.asarray(scipy.special.zeta(x + 20, 1.0) + x)

    foreign.defvjp(lambda x: (foreign(x), x), lambda x, g: (g,))
    found = gradient(lambda a: foreign(logarithm(a)))
    assert_close(found(ROUNDED), gradient(known_logarithm)(ROUNDED))


def rayleigh_quotients(a):
    v = np.linalg.eigh(hermitian(a))[1]
    return weighed((v * np.log(np.diag(v.T @ a @ v))) @ v.T)


def values_of_another_matrix(a):
    w, v = np.linalg.eigvalsh(a @ a.T), np.linalg.eigh(a)[1]
    return weighed((v * w) @ v.T)


@pytest.mark.parametrize(
    ("derivative", "words"),
    [
        (gradient(lambda a: weighed(np.linalg.eigh(a)[1])), "basis"),
        (gradient(rayleigh_quotients), "cannot tell"),
        (tj.hessian(logarithm, backend="numpy"), "second derivative"),
        pytest.param(gradient(values_of_another_matrix), "cannot tell", marks=pytest.mark.slow),
        pytest.param(
            gradient(lambda a: tj.jvp(logarithm, (a,), (DIRECTION,))[1]),
            "second derivative",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_what_has_no_answer_raises(derivative, words):
    assert np.isfinite(derivative(MATRICES[-1])).all()
    for a in (ROUNDED, EXACT, np.eye(4)):
        with pytest.raises(tj.TraceError, match=rf"(?s)test_repeated_values\.py.*{words}"):
            derivative(a)


def test_a_cotangent_of_nan_is_no_error():
    found = tj.grad(lambda a, k: k * logarithm(a), backend="numpy")(ROUNDED, np.nan)
    assert np.isnan(found).all()


def test_limits_are_compiled_only_once_values_repeat():
    found, expected = gradient(logarithm), gradient(known_logarithm)
    for a, traces in ((MATRICES[-1], 1), (EXACT, 2), (MATRICES[-1], 2), (ROUNDED, 2)):
        assert_close(found(a), expected(a))
        assert found.cache_info().misses == traces


def test_tracing_again_for_limits_repeats_no_effect_and_reaches_no_handler():
    def step(a, random, log):
        log.append(random.normal())
        try:
            slopes = tj.grad(logarithm)(a)
        except Exception:
            return a
        return slopes if slopes[0, 0] < np.inf else a

    for matrices in ([EXACT], [MATRICES[-1], EXACT]):
        compiled, random, log = tj.jit(step, backend="numpy"), np.random.default_rng(0), []
        for a in matrices:
            assert_close(compiled(a, random, log), gradient(known_logarithm)(a))
        assert [*log, random.normal()] == list(np.random.default_rng(0).normal(size=len(log) + 1))
        assert len(log) == len(matrices)


@pytest.mark.parametrize("count", [2, 40])
def test_vectors_that_a_plain_loop_collects(count):
    def corners(stack):
        logarithms, products = [], []
        for a in stack:
            w, v = np.linalg.eigh(a)
            logarithms.append(np.log(w))
            products.append(v[0] * v[1])
        return np.sum(np.array(logarithms) * np.array(products))

    found = gradient(corners)(np.tile(np.eye(2), (count, 1, 1)))
    assert_close(found, np.tile([[0, 0], [1, 0]], (count, 1, 1)))
