"""Views of a Variable share its elements as NumPy's do, and gradients follow every write."""

import copy
import gc
import random
import weakref

import numpy as np
import pytest

from tracejit import Parameter, Variable, no_grad

M = np.arange(1.0, 13).reshape(3, 4) / 7

TAKE = [
    "x[{i} % len(x)]",
    "x[{i} % len(x) :]",
    "x[::-1]",
    "x[..., {i} % x.shape[-1]]",
    "x[..., ::2]",
    "x[None]",
    "x[np.argmax(x.reshape(len(x), -1).sum(1) + np.arange(len(x)) * 99)]",
    "x[[0, -1]]",
    "x.T",
    "x.ravel()",
    "x.flatten()",
    "x.reshape(-1, 1)",
    "x.reshape(x.shape[::-1])",
    "x.squeeze()",
    "np.flip(x)",
    "np.moveaxis(x, 0, -1)",
    "np.array_split(x, 2)[0]",
    "np.atleast_2d(x)",
    "x.astype(float, copy=False)",
    "x.copy()",
    "x.T * 0.5",
]
WRITE = [
    "x += y.sum() / 9",
    "x *= np.cos(x)",
    "x[{i} % len(x)] = y.mean()",
    "x[{i} % len(x)] *= y.mean()",
    "x[..., -1] += x[..., 0]",
    "x[1:] = x[:-1]",
    "x[[0]] = 0.5",
    "np.multiply(x, y.mean(), out=x)",
]


def random_program(seed):
    """Lines over the arrays `a0`, `a1`, ..., of which those that NumPy rejects are left out."""
    rng, lines, count = random.Random(seed), [], 1
    while len(lines) < 14:
        x, y, is_write = rng.randrange(count), rng.randrange(count), rng.random() < 0.45
        line = rng.choice(WRITE) + f"; a{x} = x" if is_write else f"a{count} = {rng.choice(TAKE)}"
        line = f"x, y = a{x}, a{y}; {line.format(i=rng.randrange(12))}"
        try:
            execute([*lines, line], M)
        except (TypeError, IndexError, ValueError):
            continue
        lines.append(line)
        count += not is_write
    return lines


def execute(lines, start, peek=lambda names: None):
    names = {"np": np, "a0": start * 1.0}
    for line in lines:
        exec(line, names)
        peek(names)
    return [array for name, array in names.items() if name[0] == "a"]


def total(arrays):
    return sum(np.sum(np.sin(array + k)) for k, array in enumerate(arrays))


def finite_differences(function):
    nudges = 1e-6 * np.eye(M.size).reshape(-1, *M.shape)
    return np.reshape([function(M + h) - function(M - h) for h in nudges], M.shape) / 2e-6


def check_program(seed):
    lines, start, held = random_program(seed), Variable(M), []
    # Every third program holds on to the `data` of what it has made.
    peek = lambda names: seed % 3 or held.append((names["a0"].data, names["x"].data))
    arrays, wanted = execute(lines, start, peek), execute(lines, M)
    total(arrays).backward()
    slopes = finite_differences(lambda m: total(execute(lines, m)))
    np.testing.assert_allclose(start.grad.data, slopes, 1e-5, 1e-6, err_msg="\n".join(lines))
    for got, want in zip(arrays, wanted, strict=True):
        np.testing.assert_allclose(got.data, want, strict=True, err_msg="\n".join(lines))
    for data, _ in held:
        np.testing.assert_allclose(data, wanted[0])


def test_a_random_program_compiled():
    check_program(100)


@pytest.mark.parametrize("seed", range(12))
def test_random_programs(seed, interpreted):
    check_program(seed)
    with no_grad():
        lines = random_program(seed)
        for got, want in zip(execute(lines, Variable(M)), execute(lines, M), strict=True):
            np.testing.assert_allclose(got.data, want)


@pytest.mark.parametrize(
    "program",
    [
        "m[1][2] = m[0, 0]",
        "for row in m: row /= row.sum()",
        "for x in m[0]: x += 1",
        "s = m.sum(); t = s.copy(); u = t; t *= 2; m[0] = s + u",
        "a, b = np.split(m, np.array([1]), axis=1); b *= a",
        "a, b = np.atleast_2d(m[0], m[1]); b *= a",
        "k = np.argmax(m[0]); m[:, k][1:] **= 2; m[k - 2 : k - 1][0] *= 3",
        "m.T.reshape(-1)[0] = 0; m.T.ravel('F')[1] = 0; m.T.ravel('K')[2] = m.T.ravel('A')[7]",
        "np.einsum('ii->i', m[:, :3])[:] *= m[:, 3]",
        "d, b = m.diagonal(), np.broadcast_to(m[0], (2, 4)); m *= m; m[2, :3] = d * b[1, 1:]",
        "z = m * (1 + 2j); z.imag[0] = z.real[1] ** 2; z[1:].real[:] *= 3; m[:] = abs(z)",
        "m[0] = m[0, ::-1]; m[1] = m[2]; m[:0][:] += 1",
    ],
)
def test_as_in_numpy(program, interpreted):
    def run(start):
        names = {"np": np, "m": start * 1.0}
        exec(program, names)
        return names["m"]

    start = Variable(M)
    result = run(start)
    total([result]).backward()
    np.testing.assert_allclose(result.data, run(M))
    slopes = finite_differences(lambda m: total([run(m)]))
    np.testing.assert_allclose(start.grad.data, slopes, atol=1e-6)


def test_what_cannot_be_written_to():
    w, m = Parameter(M), Variable(M) * 1
    with pytest.raises(RuntimeError, match="or a view of one"):
        w[0][1] = 0
    with pytest.raises(ValueError, match="read-only"):
        m.diagonal()[0] = 0
    with pytest.raises(TypeError, match="scalar"):
        m[0, 0][...] = 0
    np.testing.assert_equal([w.data, m.data], [M, M])


def test_a_view_of_a_parameter_follows_its_training(interpreted):
    w = Parameter(np.ones((2, 2)))
    tied = w.T[0]
    for _ in range(2):
        w.zero_grad()
        np.sum(tied**2).backward()
        w.data -= 0.25 * w.grad.data
    w[1].data += 1
    with no_grad():
        w[0][1] -= 3
    assert (w.data.tolist(), tied.tolist()) == ([[0.25, -2], [1.25, 2]], [0.25, 1.25])
    w.data = np.zeros(3)  # another array, as in PyTorch
    tied.data[0] = 7
    assert (w.data.tolist(), tied.tolist()) == ([0, 0, 0], [7, 1.25])


def test_a_write_under_no_grad_leaves_the_other_elements_their_history(interpreted):
    x = Variable([1.0, 2.0, 3.0])
    y = x * x
    with no_grad():
        y[0] = x[2]
        y[2:] *= 2
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([3, 4, 18], [0, 4, 0])


def test_a_detached_view_shares_elements_and_stops_gradients(interpreted):
    x, z = Variable(np.ones((2, 2))), Variable(3.0)
    y = x * 2
    row = y[0].detach()
    first = row[:1]
    y *= 5
    (first * row).backward()
    assert (x.grad, row.grad.tolist()) == (None, [30, 10])
    row.zero_grad()
    first *= z
    row.backward()
    assert (y.tolist(), z.grad.item(), x.grad) == ([[30, 10], [10, 10]], 10, None)


def test_what_is_trained_or_is_a_gradient_changes_in_place(interpreted):
    w = (Variable(1.0) * 2).detach()
    for _ in range(2):
        (w * w).backward()
    with no_grad():
        for gradient in [w.grad]:
            gradient /= 8
        for each in [w]:
            each -= each.grad
    assert w.item() == 1


def test_a_copy_of_a_view_is_its_own_and_views_form_no_cycle():
    gc.disable()
    try:
        m = Variable(M) * 1
        row, alive = m[0], weakref.ref(m)
        twin = copy.copy(row)
        row += 1
        assert twin.tolist() == M[0].tolist()
        del m, row
        assert alive() is None
    finally:
        gc.enable()
