"""The idioms of xarray, against xarray itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from tests.tracing.labelled.idioms import check, function_of, read

xr = pytest.importorskip("xarray")

IDIOMS = read("xarray_idioms.txt")


def make_data(seed):
    rng, dims = np.random.default_rng(seed), ("site", "time")
    days = (np.datetime64("2020-01-10") + 12 * np.arange(6) + seed).astype("M8[ns]")
    coords = {"site": rng.permutation(["p", "q", "r"]), "time": days}
    coords |= {"zone": ("site", rng.permutation([1, 2, 1])), "depth": ("time", rng.random(6))}
    gaps = np.where(rng.permutation(18).reshape(3, 6) < 2, np.nan, rng.normal(size=(3, 6)))
    held = {
        "a": (dims, gaps),
        "b": (dims[::-1], rng.normal(size=(6, 3))),
        "w": ("site", rng.random(3)),
    }
    return SimpleNamespace(
        ds=xr.Dataset(held, coords),
        other=xr.DataArray(rng.normal(size=3), {"site": ["q", "z", "p"]}, ["site"]),
        picks=xr.DataArray(rng.choice(["p", "q", "r"], 4), dims="visit"),
    )


def idiom(source):
    start = "ds = d.ds; a = ds.a; r = t[0] * a + t[1] * ds.b; "
    return function_of(start + source, {"np": np, "xr": xr, "special": special, "stats": stats})


@pytest.mark.slow
@pytest.mark.parametrize("source", IDIOMS)
def test_an_idiom_gives_what_xarray_does(source):
    check(idiom(source), make_data)
