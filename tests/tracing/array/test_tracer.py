"""Tracers pass for what they stand for, and refuse what would lose a derivative."""

import copy
import numbers
from collections.abc import Iterable, Sized

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees

THINGS = [np.ones(2), np.ones(()), np.float32(1), np.float64(1), np.int8(1), 1.0, 1, True]


@pytest.mark.parametrize("thing", THINGS, ids=repr)
def test_questions_of_type(thing):
    def ask(x):
        kinds = (np.ndarray, np.generic, float, int, numbers.Real, Iterable, Sized)
        answers = [isinstance(x, kind) for kind in kinds]
        return np.array([*answers, np.isscalar(x), np.iterable(x), hasattr(x, "sum")])

    assert_agrees(ask, lambda: [thing])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: bool(x),
        lambda x: bool(x[:1]),
        lambda x: len(x[0]),
        lambda x: list(x[0]),
        lambda x: list(x[0, ...]),
        lambda x: range(x[0]),
        lambda x: {x: 1},
        lambda x: x.no_such_method(),
        lambda x: x + "text",
        lambda x: x[0] * [1, 2],
        lambda x: [2.0, 3.0] * x - x[0] + (1, 2),
        lambda x: (2.0 in x, 7 in x, list(reversed(x))),
        lambda x: (x[0][None], x[0].T, x[0].reshape(1), x[0].real, x[0].sum(), x[1].copy()),
        lambda x: (copy.copy(x).__iadd__(1), copy.deepcopy([x, x[0]])),
        lambda x: np.array([x, x[0]]),
        lambda x: x.__array_namespace__().asarray([x[0], 1]),
        lambda x: x * len(f"{x[0]:.2f} {x} {x!r}"),
        lambda x: (x == "text", np.not_equal(x, 1) & (x != None), x[0].is_integer()),  # noqa: E711
        lambda x: np.array(x.flat) * [v * k for (k,), v in np.ndenumerate(x)],
        lambda x: np.array([*x.strides, x.itemsize, x.flags.forc, x.flags.fnc, x[::-1].flags["C"]]),
    ],
)
def test_python_protocols(function):
    assert_agrees(function, lambda: [np.array([1.0, 2.0])])


def test_an_unknown_operand_gets_its_reflected_operator():
    class Doubling:
        __array_ufunc__ = None

        def __radd__(self, other):
            return 2 * other

    assert_agrees(lambda x: x + Doubling(), lambda: [np.ones(2)])


@pytest.mark.parametrize(
    "function", [lambda x: x.tobytes(), lambda x: x.view(np.int64), lambda x: x[0].__float__()]
)
def test_what_cannot_be_followed_is_refused_with_the_line(function):
    with pytest.raises(tj.TraceError, match=r"test_tracer\.py:\d+"):
        tj.jit(function)(np.ones(2))


def test_deleting_an_element_raises_numpys_error():
    with pytest.raises(ValueError, match="cannot delete array elements"):
        tj.jit(lambda x: x.__delitem__(0))(np.ones(3))
