"""Derivatives through the vectors of repeated values, against formulas that need no vectors."""

import numpy as np
import pytest
import scipy.linalg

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


def beyond_a_loop(a):
    w, v = tj.scan(lambda _, x: ((), np.linalg.eigh(x)), (), np.stack([a, a]))[1]
    return weighed((v[0] * np.log(w[0])) @ v[0].T)


def within_and_beyond_a_loop(a):
    def step(total, x):
        w, v = np.linalg.eigh(x)
        return total + weighed((v * w) @ v.T), (w, v)

    total, (w, v) = tj.scan(step, 0.0, np.stack([a, a]))
    return total + weighed((v[0] * np.exp(w[0])) @ v[0].T)


@pytest.mark.parametrize(
    ("derivative", "words"),
    [
        (gradient(lambda a: weighed(np.linalg.eigh(a)[1])), "basis"),
        (gradient(beyond_a_loop), "cannot tell"),
        (gradient(within_and_beyond_a_loop), "cannot tell"),
        (tj.hessian(logarithm, backend="numpy"), "second derivative"),
    ],
)
def test_what_has_no_answer_raises(derivative, words):
    assert np.isfinite(derivative(MATRICES[-1])).all()
    for a in (ROUNDED, EXACT):
        with pytest.raises(tj.TraceError, match=rf"(?s)test_repeated_values\.py.*{words}"):
            derivative(a)


@pytest.mark.parametrize(
    "apart",
    [
        lambda f, a: tj.checkpoint(f)(a),
        lambda f, a: tj.cond(a[0, 0] > 0, f, lambda a: f(-a), a),
        lambda f, a: [x[0] for x in tj.scan(lambda _, x: ((), f(x)), (), np.stack([a, a]))[1]],
    ],
)
def test_a_cotangent_of_zero_from_out_of_sight_is_not_trusted(apart):
    def rows(a):
        w, v = np.linalg.eigh(a)
        return w, v.T

    def corner(a):
        w, u = apart(rows, a)
        return ((u.T * np.log(w)) @ u)[1, 0]

    with pytest.raises(tj.TraceError, match="cannot tell"):
        gradient(corner)(np.eye(2))

    def top(a):
        return np.linalg.eigh(a)[1][:, -1] ** 2, a

    found = gradient(lambda a: apart(top, a)[0] @ WEIGHTS[0])(ROUNDED)
    assert_close(found, slopes(lambda a: top(a)[0] @ WEIGHTS[0], ROUNDED))


def test_a_cotangent_of_nan_is_no_error():
    found = tj.grad(lambda a, k: k * logarithm(a), backend="numpy")(ROUNDED, np.nan)
    assert np.isnan(found).all()
