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


def test_a_stored_argument_is_that_argument_under_a_derivative():
    kept = {}

    def loss(x):
        kept.update(whole=x, part=x[1:], copy=x.copy())
        return x @ x

    x = np.ones(3)
    tj.grad(loss, backend="numpy")(x)
    x *= 2
    assert kept["whole"] is x and kept["part"].sum() == 4 and kept["copy"].sum() == 3


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize("key", [lambda k: 1, lambda k: k, lambda k: (slice(None), k)])
def test_a_write_leaves_the_rest_of_a_shared_array_alone(key):
    table = np.zeros(25).reshape(5, 5)

    @tj.custom_vjp
    def elsewhere(x):  # is called back, and so writes while the step runs
        table[4, 4] = len(x.tobytes())
        return x

    @tj.jit
    def fill(x, k):
        table[key(k)] = x
        table[key(k)] += 1
        return elsewhere(x)

    for k in (1, 2):
        table[...], expected = 0, np.zeros((5, 5))
        expected[key(k)], expected[4, 4] = 2, 40
        fill(np.ones(5), k)
        np.testing.assert_array_equal(table, expected)


def test_a_printed_object_shows_what_has_been_stored(capsys):
    class Layer:
        pass

    class Model:
        calls = 0

        def __repr__(self):
            return f"{self.layer.w} {Model.calls}"

    model = Model()
    model.layer = Layer()

    def f(x):
        model.layer.w = x
        print(model)
        model.layer.w = -x

    jit(f)(2.0)
    assert capsys.readouterr().out == "2.0 0\n"
    with pytest.raises(tj.TraceError, match=r"Model\.calls"):
        jit(lambda: [setattr(Model, "calls", 1), print(model)])()
