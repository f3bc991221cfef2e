"""Masked arrays, and arrays of text and of dates, against NumPy itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import tracejit as tj
from tests.tracing.labelled.idioms import POINT, assert_alike, check, function_of, read

IDIOMS = read("masked_idioms.txt")


def make_data(seed):
    rng = np.random.default_rng(seed)
    mask, names = np.zeros((4, 3), bool), rng.permutation(list("aabbc"))
    mask[0, 0] = mask[2 + seed] = True
    return SimpleNamespace(
        m=np.ma.array(rng.normal(size=(4, 3)), mask=mask),
        x=rng.normal(size=(4, 3)),
        gaps=np.where(mask, np.nan, 2.0),
        names=names.astype(object),
        fixed=names,
        strings=names.astype("T"),
        days=np.datetime64("2020-01-01") + np.cumsum(rng.integers(1, 4, 5)),
    )


def idiom(source):
    start = "m = d.m; x = d.x; r = t[0] * m + t[1] * x; "
    return function_of(start + source, {"np": np, "special": special, "stats": stats})


@pytest.mark.slow
@pytest.mark.parametrize("source", IDIOMS)
def test_an_idiom_gives_what_numpy_does(source):
    check(idiom(source), make_data)


def test_changes_to_masks_and_text_are_seen_and_compile_nothing():
    d = make_data(0)

    def loss(t):
        return ((d.m - t) ** 2).mean() + np.sum(t[0] * (d.names == "a") * np.arange(5))

    compiled = tj.jit(loss, backend="numpy")
    for change in ("pass", "d.m[1, 1] = 4", "d.m[3] = np.ma.masked", "d.names[:2] = 'a', 'z'"):
        exec(change, {"d": d, "np": np})
        assert_alike(compiled(POINT), loss(POINT))
    assert compiled.cache_info().misses == 1
    for write in (lambda t: d.m.__setitem__(0, t), lambda t: d.names.fill("b")):
        with pytest.raises(tj.TraceError, match="changes `d"):
            tj.jit(write)(POINT)
