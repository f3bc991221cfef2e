"""Generated calls of `einsum`, valid and malformed: NumPy's result, or its kind of exception.

`TRACEJIT_FUZZ` sets how many of each form are tried.
"""

import os

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.comparison import assert_agrees

LETTERS = "ijkAZ"
NOISE = [*LETTERS, " ", ",", ".", "..", "...", "->", "-", ">", "1", "_", "{", "é", "\t"]
DTYPES = ["f8", "f8", "f4", "i8", "i1", "u1", "?", "c16"]
SETTINGS = settings(
    max_examples=int(os.environ.get("TRACEJIT_FUZZ", 100)),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

lengths = st.sampled_from([2, 3, 2, 3, 2, 3, 1, 0])
rarely = st.sampled_from([False] * 7 + [True])
options = st.fixed_dictionaries(
    {},
    optional={
        "optimize": st.sampled_from([False, True, "greedy", "optimal", None, "best"]),
        "dtype": st.sampled_from([None, "c16", "f8", "i8"]),
        "casting": st.sampled_from(["safe", "same_kind", "unsafe"]),
    },
)


@st.composite
def with_ellipsis(draw, labels):
    place = draw(st.none() | st.integers(0, len(labels)))
    return labels if place is None else [*labels[:place], "...", *labels[place:]]


@st.composite
def problems(draw):
    """The labels of each operand and of the result, if it has any, and each operand's type."""
    sizes = {letter: draw(lengths) for letter in LETTERS}
    hidden = draw(st.lists(lengths, max_size=2))
    terms, types = [], []
    for _ in range(draw(st.integers(1, 4))):
        term = draw(st.lists(st.sampled_from(LETTERS), max_size=3).flatmap(with_ellipsis))
        covered = hidden[draw(st.integers(0, len(hidden))) :]
        shape = [n for label in term for n in (covered if label == "..." else [sizes[label]])]
        shape = [draw(st.sampled_from([1, 1, 4])) if draw(rarely) else n for n in shape]
        terms.append(term)
        types.append((shape, draw(st.sampled_from(DTYPES)), draw(st.sampled_from("CF"))))
    used = draw(st.permutations(sorted({label for term in terms for label in term} - {"..."})))
    result = draw(st.none() | with_ellipsis(used[: draw(st.integers(0, len(used)))]))
    return terms, result, types


@st.composite
def damaged(draw, items, noise):
    """`items`, at times with some of them replaced, removed or added."""
    items = list(items)
    for _ in range(draw(st.sampled_from([0, 0, 0, 1, 2]))):
        place = draw(st.integers(0, len(items)))
        items[place : place + draw(st.integers(0, 1))] = draw(st.lists(noise, max_size=1))
    return items


def arrays_of(types):
    """Small whole numbers, whose sums are the same in any order."""
    rng = np.random.default_rng(0)
    return [
        np.array(rng.integers(0, 4, shape), dtype, order=order) for shape, dtype, order in types
    ]


def assert_like_numpy(arguments_for, types, keywords):
    def function(*arrays):
        result = np.einsum(*arguments_for(arrays), **keywords)
        is_optimised = keywords.get("optimize", False) is not False  # the layout then varies
        return result, None if is_optimised else np.ravel(result, "K")

    assert_agrees(function, lambda: arrays_of(types))


@SETTINGS
@given(problems(), options, st.data())
def test_subscripts(problem, keywords, data):
    terms, result, types = problem
    text = ",".join(map("".join, terms)) + ("" if result is None else "->" + "".join(result))
    text = "".join(data.draw(damaged(text, st.just(" ") | st.sampled_from(NOISE))))
    assert_like_numpy(lambda arrays: [text, *arrays], types, keywords)


@SETTINGS
@given(problems(), options, st.data())
def test_lists_of_labels(problem, keywords, data):
    terms, result, types = problem
    numbers = {"...": ..., **dict(zip(LETTERS, (0, 1, 25, 26, 51), strict=True))}
    noise = st.sampled_from([*numbers.values(), -1, 52, np.int8(1), 1.0, "i", None, True])
    lists = [[numbers[label] for label in term] for term in (*terms, result or [])]
    chosen = data.draw(st.integers(0, len(terms)))
    lists[chosen] = data.draw(damaged(lists[chosen], noise))

    def arguments_for(arrays):
        pairs = [item for pair in zip(arrays, lists, strict=False) for item in pair]
        return pairs if result is None else [*pairs, lists[-1]]

    assert_like_numpy(arguments_for, types, keywords)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.einsum(),
        lambda x: np.einsum("ij"),
        lambda x: np.einsum(x),
        lambda x: np.einsum(x, 0),
        lambda x: np.einsum(b"ij->j", x),
        lambda x: np.einsum("ij", x, colour="red"),
        lambda x: np.einsum("ij,jk", x, x, optimize=["einsum_path", (0, 1)]),
        lambda x: np.einsum("ij,jk", x, x, order="F").ravel("K"),
        lambda x: np.einsum("i,j,k->", x[0, :0], x[0], x[0] * np.inf),
        lambda x: np.einsum("ij->i", x, out=np.zeros(3)),
        lambda x: np.einsum("ij->i", x, out=np.zeros(2, int)),
        lambda x: np.einsum("ij->i", (100 * x).astype("i1"), out=np.zeros(2)),
        lambda x: np.einsum("", x[0, 0]),
        lambda x: np.einsum("", x[0, 0], optimize=True),
        lambda x: np.einsum("ij,ij", x, x, optimize=True),
    ],
)
def test_odd_calls(function):
    assert_agrees(function, lambda: [np.array([[1.0, 1.0], [0.0, 1.0]])])
