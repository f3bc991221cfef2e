"""What comes back has NumPy's types, layout and sharing of memory."""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import tracejit as tj

jit = functools.partial(tj.jit, backend="numpy")


def with_aux(transform):
    def wrap(f):
        both = transform(lambda x: (x.sum(), f(x)), has_aux=True, backend="numpy")
        return lambda x: both(x)[1]

    return wrap


TRANSFORMS = {"jit": jit, "grad": with_aux(tj.grad), "jacobian": with_aux(tj.jacobian)}


@pytest.fixture(params=TRANSFORMS.values(), ids=TRANSFORMS)
def transform(request):
    return request.param


def test_a_python_number_comes_back_as_one(transform):
    def f(x):
        return float(x[0]), int(x[1]) + 1, complex(x[0]), bool(x[0]), x.item(0) * 2, x[0]

    compiled, x = transform(f), np.array([1.5, 2.0])
    for _ in range(2):
        assert [(type(n), n) for n in compiled(x)] == [(type(n), n) for n in f(x)]


def test_a_value_may_be_a_python_number_and_a_gradient_is_not():
    value, gradient = tj.value_and_grad(lambda x: x * x, backend="numpy")(3.0)
    assert (type(value), type(gradient)) == (float, np.float64)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * 2,
        lambda x: (x * 2).T,
        lambda x: np.sin(x.transpose(1, 0, 2)),
        lambda x: np.moveaxis(x + 1, 0, -1),
        np.asfortranarray,
        lambda x: x.copy(),
    ],
)
def test_a_new_array_has_numpys_order(f, order, transform):
    x = np.arange(24.0).reshape(2, 3, 4).copy(order)
    found, expected = transform(f)(x), f(x)
    np.testing.assert_array_equal(found, expected)
    assert found.strides == expected.strides


def test_a_compiled_result_in_fortran_order_takes_writes_through_its_views():
    def f(x):
        y = x * 2
        return y, y.T.reshape(-1)

    y, flat = tj.jit(f)(np.ones((2, 3), order="F"))
    flat[1] = 7
    y.ravel()[:] = 0
    np.testing.assert_array_equal(y, [[2, 2, 2], [7, 2, 2]])


VIEWS = [
    lambda x: x,
    lambda x: x[1:].T,
    lambda x: np.broadcast_to(x[:, :1], (2, 3, 5)),
    lambda x: np.broadcast_to(x[1, 1, ...], (2,)),
    lambda x: sliding_window_view(x[::-1], (2, 2))[1],
    lambda x: np.diagonal(x, 1),
    lambda x: np.diag(x.T, -1),
    lambda x: np.einsum("ii->i", x[:, :3]),
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_shows_later_writes(view, transform):
    def f(x):
        y = x * 2
        return view(x), y, view(y)

    seen = []
    for g in (transform(f), f):
        x = np.arange(12.0).reshape(3, 4)
        first, y, second = g(x)
        x += 100
        y -= 100
        seen.append([(a.tolist(), a.flags.writeable) for a in (first, second)])
    assert seen[0] == seen[1]
