"""`Rotation` and `Slerp`, with their derivatives at the identity and at gimbal lock."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation, Slerp

import tracejit as tj
from tests.rules.scipy.object_checks import assert_slopes, assert_traces, assert_values, cases

RNG = np.random.default_rng(0)
V = RNG.normal(size=(4, 3)) * 1.5
W = RNG.normal(size=(4, 3))
FIXED = Rotation.from_rotvec(W)
PATH = Slerp([0.0, 1, 2, 4], FIXED)


def forms(r):
    quaternions = r.as_quat(), r.as_quat(True, scalar_first=True)
    return quaternions, r.as_matrix(), r.as_rotvec(True), r.as_mrp(), r.magnitude()


def aligned(*args, **options):
    rotation, *rest = Rotation.align_vectors(*args, **options)
    return rotation.as_quat(), rest


def stored(v):
    rotations = Rotation.identity(4)
    rotations[1:3] = Rotation.from_rotvec(v[:2])
    return rotations.as_quat()


def chained(v):
    total = Rotation.identity()
    for k in range(len(v)):
        total = total * Rotation.from_rotvec(v[k]) * FIXED[k]
    return total.as_quat()


@pytest.mark.slow
@cases(
    vectors=lambda v: (forms(Rotation.from_rotvec(v)), forms(Rotation.from_rotvec(v[0], True))),
    quaternions=lambda v: Rotation.from_quat(v.T, scalar_first=True).as_quat(),
    davenport=lambda v: Rotation.from_davenport(FIXED[0].as_matrix(), "i", v).as_quat(),
    mrp=lambda v: Rotation.from_mrp(v).as_quat(),
    euler=lambda v: [Rotation.from_euler(s, v[:, : len(s)]).as_quat() for s in ("z", "XY", "zxz")],
    matrix=lambda v: Rotation.from_matrix(Rotation.from_rotvec(v).as_matrix()).as_quat(),
    skewed=lambda v: Rotation.from_matrix(FIXED.as_matrix() + v[:3] / 20).as_quat(),
    products=lambda v: (FIXED * Rotation.from_rotvec(v[0]).inv() * FIXED[1]).apply(v, True),
    captured=lambda v: (FIXED.apply(v), FIXED[0].apply(v[0]), FIXED.apply(v[0])),
    powers=lambda v: [(Rotation.from_rotvec(v) ** n).as_quat() for n in (0, 1, -1, v[0, 0])],
    mean=lambda v: Rotation.from_rotvec(v).mean(v[:, 0] ** 2).as_matrix(),
    items=lambda v: Rotation.concatenate([*Rotation.from_rotvec(v)[::2], FIXED]).as_quat(),
    align=lambda v: aligned(v, W, 1 + v[:, 0] ** 2, return_sensitivity=True),
    align_one=lambda v: aligned(v[0], v[1]),
    align_exactly=lambda v: aligned(v, W, [1, np.inf, 2, 1]),
    slerp=lambda v: Slerp(np.arange(4) + v[:, 0] / 9, Rotation.from_rotvec(v))([1.5, 2]).as_quat(),
    captured_slerp=lambda v: (PATH(abs(v[0])).as_quat(), PATH(abs(v[0, 0])).as_quat()),
    stored=stored,
    chained=chained,
)
def test_values_and_slopes(function):
    assert_traces(function, V)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Gimbal")
def test_every_sequence_of_euler_angles():
    names = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]
    for name in names + [name.upper() for name in names]:
        lock = [[0.3, (name[0] != name[2]) * np.pi / 2 - turn, 0.5] for turn in (0, np.pi)]
        q = Rotation.from_euler(name, np.vstack([V, lock])).as_quat()
        assert_values(lambda q, name=name: Rotation.from_quat(q).as_euler(name), q)


@pytest.mark.slow
@cases(
    round_trip=lambda v: (Rotation.from_rotvec(v) * Rotation.from_mrp(v[::-1])).as_rotvec(),
    angle=lambda v: Rotation.from_euler("zyx", v).magnitude() ** 2,
    matrix=lambda v: Rotation.from_matrix(np.eye(3) + np.outer(v, W[0])).as_rotvec(),
    mean=lambda v: Rotation.from_rotvec(W * v).mean().as_matrix(),
    align=lambda v: Rotation.align_vectors(np.eye(3) + np.outer(W[0], v), np.eye(3))[0].as_quat(),
    align_one=lambda v: Rotation.align_vectors(W[0] + v, W[0])[0].as_quat(),
)
def test_second_derivatives_at_the_identity(function):
    assert_slopes(function, np.zeros(3), order=2, step=1e-4)


def test_gimbal_lock_has_no_derivative():
    slope = tj.grad(lambda x: Rotation.from_euler("zyx", x).as_euler("zyx")[0], backend="numpy")
    assert_allclose(slope(np.array([0.3, 0.4, 0.5])), [1, 0, 0], atol=1e-12)
    assert np.isnan(slope(np.array([0.3, np.pi / 2, 0.5]))).all()


def test_a_loop_carries_a_rotation():
    rates = RNG.normal(size=(200, 3))

    def attitude(bias):
        total = FIXED[0]
        for rate in rates:
            total = total * Rotation.from_rotvec((rate - bias) / 100)
        return total.as_quat()

    assert_values(attitude, V[0])
    assert 0 < str(tj.trace(attitude, V[0])).count("cos(") < 5


def test_a_rotation_goes_in_and_comes_out():
    compiled = tj.jit(lambda r, v: r * Rotation.from_rotvec(v), backend="numpy")
    for r in (FIXED, FIXED.inv(), FIXED[0]):
        assert_allclose(compiled(r, V[0]).as_quat(), (r * Rotation.from_rotvec(V[0])).as_quat())
