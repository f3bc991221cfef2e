"""What an arm does counts only if it is taken, also where the code keeps it out of plain sight."""

import collections
import contextlib
import functools

import numpy as np
import pytest
import scipy.sparse

import tracejit as tj
from tests.comparison import assert_same

SAMPLES = np.random.default_rng(0).normal(size=(3, 8))
CONTAINERS = [
    lambda: bytearray(1),
    lambda: np.zeros(1, object),
    lambda: collections.UserList([0]),
    lambda: collections.ChainMap({0: 0}),
]


def agrees(f):
    compiled = tj.jit(f, backend="numpy")
    for x in SAMPLES:
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("make", CONTAINERS)
def test_an_arm_changes_a_librarys_container(make):
    def f(x):
        counts = make()
        for v in x:
            if v > 0:
                counts[0] += 1
        return counts[0]

    agrees(f)


def test_arms_change_strings_and_a_sparse_matrix():
    def f(x):
        labels, matrix = np.array([""], "U8"), scipy.sparse.lil_array((1, 8))
        for v in x:
            if v > 0:
                labels[0] += "+"
        for k, v in enumerate(x):
            if v > 0:
                matrix[0, k] = 1.0
        return len(labels[0]), matrix.nnz

    agrees(f)


@pytest.mark.parametrize("make", CONTAINERS)
def test_a_scan_that_changes_a_librarys_container_is_refused(make):
    def f(x):
        counts = make()

        def step(total, v):
            counts[0] += 1
            return total + v, None

        return tj.scan(step, 0.0, x)[0] / counts[0]

    with pytest.raises(tj.TraceError, match="change"):
        tj.jit(f, backend="numpy")(SAMPLES[0])


@pytest.mark.parametrize("way", range(5))
def test_an_arm_changes_what_only_local_code_can_reach(way):
    def f(x):
        seen = [0.0]

        class Base:
            __slots__ = ("count",)
            made = 0.0

            @property
            def touch(self):
                seen[0] += 1

        class Tally(Base):
            __slots__ = ()

        def default(*, held=[0.0]):  # noqa: B006
            held[0] += 1
            return held[0]

        tally = Tally()
        tally.count, cached = 0.0, functools.lru_cache(0)(lambda: tally.touch)
        change = [
            lambda tally=tally: setattr(tally, "count", tally.count + 1),
            lambda tally=tally: setattr(type(tally).__base__, "made", tally.made + 1),
            lambda tally=tally: tally.touch,
            default,
            cached,
        ][way]
        for v in x:
            if v > 0:
                change()
        return tally.count + tally.made + seen[0] + default()

    agrees(f)


def last_positive(x):
    found = None
    for v in x:
        if v > 0:
            found = v
    return found


def caught_by_the_caller(x):
    try:
        return last_positive(x)
    except Exception:
        return np.inf


def caught_in_place(x):
    for v in x:
        if v > 0:
            found = v
    try:
        return found
    except NameError:
        return np.inf


def suppressed(x):
    for v in x:
        if v > 0:
            found = v
    with contextlib.suppress(Exception):
        return found
    return np.inf


def listed(x):
    for v in x:
        if v > 0:
            found = v
    return locals().get("found", np.inf)


@pytest.mark.parametrize("f", [caught_by_the_caller, caught_in_place, suppressed, listed])
def test_a_variable_that_one_arm_sets_is_not_lost_behind_a_handler(f):
    agrees(f)


def swapped(x):
    a, b, k = x, x + 1, 0
    while k < 3 + (x[0] > 9):
        a, b, k = b, a, k + 1
    b[1] = 7
    return x


def handed_down(x):
    a, b, c, k = x + 1, x + 2, x + 3, 0
    while k < 3 + (x[0] > 9):
        a, b, c, k = b, c, x[::-1], k + 1
    a[1] = 7
    return x


def left_behind(x):
    first = x + 1
    old, new, k = x + 2, first, 0
    while k < 1 + (x[0] > 9):
        old, new, k = new, new / 2, k + 1
    old[1] = 7
    return first


@pytest.mark.parametrize("f", [swapped, handed_down, left_behind])
def test_a_write_after_a_loop_reaches_the_array_that_its_passes_handed_on(f):
    compiled = tj.jit(f, backend="numpy")
    for x in SAMPLES:
        assert_same(compiled(x.copy()), f(x.copy()))
