"""NumPy's functions that write in place, and the layouts that decide what a write reaches."""

import copy

import numpy as np
import pytest

from tracejit import Parameter, Variable, no_grad

pytestmark = pytest.mark.usefixtures("interpreted")

M = np.sin(np.arange(1.0, 10)).reshape(3, 3)
MASK = M > 0.2

WRITES = [
    "np.fill_diagonal(m, 0)",
    "np.fill_diagonal(a=m, val=v[0])",
    "np.copyto(m, v[1], where=MASK)",
    "np.put(m, [0, 5], v[2, :2])",
    "np.putmask(m, MASK, v * v)",
    "np.place(m, MASK, v[0])",
    "np.put_along_axis(m, np.array([[0], [2], [1]]), v[:, :1], 1)",
    "np.add.at(m, [0, 0, 2], v)",
    "np.add.at(m, ([0, 0], [1, 1]), v.sum())",
    "np.negative.at(m, [1])",
    "np.nan_to_num(m, copy=False)[0] = 3",
    "np.cumsum(v, axis=0, out=m)",
    "np.clip(v, -0.5, 0.5, m)",
    "np.multiply(v, v, m)",
]
RESULTS = [
    "v.T * 2",
    "np.exp(v.T) + v.T",
    "v.T + v",
    "v[0, 0] * M.T",
    "v[:, [2, 0]]",
    "v.copy(order='F')",
    "copy.copy(v.T * 2)",
    "np.concatenate([v.T, v.T])",
    "(v[:, :, None] * v).transpose(1, 2, 0) * 2",
    "((v[:, :, None] * v).T * 2).sum(1)",
    "np.where(MASK.T, v.T, 0)",
]
THROUGH = """
m.reshape(-1)[1] = 7
m.T.reshape(-1)[2] = v[1, 1]
flat = m.ravel("K")
flat *= np.arange(m.size)
m[1] += v[0, 0]
m[0, 1] = flat[3]
"""


def run(program, v):
    names = {"np": np, "copy": copy, "v": v, "M": M, "MASK": MASK}
    exec(program, names)
    return names["result"]


def check(program):
    v = Variable(M)
    result = run(program, v)
    np.sin(result).backward()
    np.testing.assert_allclose(result.data, run(program, M))
    nudges = 1e-6 * np.eye(M.size).reshape(-1, *M.shape)
    slopes = [np.sum(np.sin(run(program, M + h)) - np.sin(run(program, M - h))) for h in nudges]
    np.testing.assert_allclose(v.grad.data.ravel(), np.array(slopes) / 2e-6, atol=1e-5)


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("target", ["result", "result.T[::-1]"])
def test_a_function_writes_in_place(write, target):
    check(f"result = v * 2; m = {target}; {write}")


@pytest.mark.filterwarnings("ignore:you are shuffling")
def test_a_shuffle_keeps_every_row():
    check("rng = np.random.default_rng(3); result = v * 2; rng.shuffle(result)")


def test_a_function_writes_to_a_parameter_only_under_no_grad():
    w = Parameter(M)
    with pytest.raises(RuntimeError, match="collects gradients"):
        np.fill_diagonal(w, 0)
    with no_grad():
        np.fill_diagonal(w, 0)
    np.testing.assert_array_equal(w.data, M * (1 - np.eye(3)))


def test_a_write_that_is_not_recorded_is_refused():
    v = Variable(M)
    with pytest.raises(TypeError, match="`out=`"):
        v.cumsum(0, None, v * 2)
    with pytest.raises(TypeError, match="gradient"):
        np.copyto(np.zeros((3, 3)), v)


@pytest.mark.parametrize("result", RESULTS)
def test_a_result_has_numpys_layout(result):
    check(f"result = m = {result}{THROUGH}")
    program = f"result = {result}"
    assert run(program, Variable(M)).data.strides == run(program, M).strides


def test_a_result_in_another_order_follows_writes_to_its_data():
    m = Variable(M).T * 2
    flat, expected = m.T.reshape(-1), M.T * 2
    held = flat.data
    assert (m + 1).tolist() == (expected + 1).tolist()
    held[1] = expected[1, 0] = 5
    del held
    (m * m).backward()
    np.testing.assert_allclose(m.grad.data, 2 * expected)
    assert flat.tolist() == expected.T.ravel().tolist()
    assert m[m > 0].tolist() == expected[expected > 0].tolist()
