"""State that no script could follow is refused, and never frozen or lost."""

import datetime
import functools
import types

import numpy as np
import pytest
import scipy.sparse

import tracejit as tj

BOX = types.SimpleNamespace(scale=1.0)
BOX_DICT = vars(BOX)
MATRIX = scipy.sparse.csr_array(np.eye(3))


class Before:
    pass


class After:
    pass


STATE = Before()


@functools.cache
def cached_scale():
    return BOX.scale


def store_then_cached(x):
    BOX.scale = 5.0
    return x * cached_scale()


def one_dict_two_ways(x):
    BOX_DICT["scale"] = 5.0
    return x * BOX.scale


def new_class(x):
    STATE.__class__ = After


def scale_a_captured_matrix(x, matrix=MATRIX):
    matrix *= 2
    return matrix @ x


def write_through_an_iterator(x):
    values = np.ones(3)
    for value in np.nditer(values, op_flags=["readwrite"]):
        value *= 2
    return values * x


def class_that_holds_a_tracer(x):
    class Result:
        value = 2 * x

    return Result()


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (lambda x: x * datetime.datetime.now().second, "now"),
        (lambda x: (x, np.datetime64("now")), "datetime64"),
        (lambda x: np.memmap("missing", float, "r"), "memmap"),
        (lambda x: np.random.default_rng().random(3, float, x), "write into its argument"),
        (store_then_cached, "cached_scale after a change to `BOX.scale`"),
        (one_dict_two_ways, "both as a dict"),
        (new_class, "__class__"),
        (scale_a_captured_matrix, "changes a captured object"),
        (write_through_an_iterator, "nditer"),
        (class_that_holds_a_tracer, "class Result"),
    ],
)
def test_refused(f, text):
    with pytest.raises(tj.TraceError, match=text):
        tj.jit(f, backend="numpy")(np.ones(3))
    assert BOX.scale == 1.0 and type(STATE) is Before
