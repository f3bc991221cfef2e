"""Transforms copy the containers that they are given. Nothing may be lost or part ways in that."""

import collections
import dataclasses
import functools

import numpy as np
import pytest

import tracejit as tj

grad = functools.partial(tj.grad, backend="numpy")


@pytest.mark.parametrize(("base", "contents"), [(dict, {0: 2.0}), (list, [2.0]), (tuple, [2.0])])
def test_a_subclass_keeps_its_attributes(base, contents):
    scaled = type("Scaled", (base,), {"scale": 1.0, "__module__": __name__})(contents)
    scaled.scale = 5.0
    assert grad(lambda p: p[0] * p.scale)(scaled)[0] == 5


def test_a_dict_whose_attributes_are_its_items():
    class Bunch(dict):
        def __init__(self, **items):
            super().__init__(items)
            self.__dict__ = self

    gradient = grad(lambda p: p.w * p["w"])(Bunch(w=3.0))
    assert gradient == {"w": 6} and gradient.w == 6


def test_a_cached_property_is_differentiated_through():
    @dataclasses.dataclass
    class Parameters:
        w: float

        @functools.cached_property
        def square(self):
            return self.w**2

    p = Parameters(3.0)
    assert p.square == 9 and grad(lambda p: p.square)(p).w == 6


@pytest.mark.parametrize("kind", [set, collections.deque])
def test_numbers_that_would_come_back_as_their_own_gradient_are_refused(kind):
    with pytest.raises(TypeError, match=f"holds a {kind.__name__}"):
        grad(lambda p: p["w"] * sum(p["rest"]))({"w": 1.0, "rest": kind([2.0])})


def test_a_change_to_a_container_with_two_names_is_refused():
    def f(p, q):
        q["w"] = 2 * q["w"]
        return p["w"]

    shared = {"w": 1.0}
    for argnums in (0, (0, 1)):
        with pytest.raises(tj.TraceError, match="another name"):
            grad(f, argnums)(shared, shared)


def test_a_write_to_a_mapped_array_with_two_names_is_refused():
    def f(a, b):
        a[0] = 5.0
        return b[0]

    x = np.zeros((2, 2))
    with pytest.raises(tj.TraceError, match="another name"):
        tj.vmap(f, backend="numpy")(x, x)
