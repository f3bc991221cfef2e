"""The idioms of xarray, against xarray itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

import tracejit as tj
from tests.tracing.labelled.idioms import POINT, assert_alike, check, function_of, read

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


def test_a_loss_may_be_a_data_array_and_sees_its_data_change():
    ds = make_data(0).ds

    def loss(t):
        return ((ds.a - xr.DataArray(t, {"site": ["p", "q", "r"]})) ** 2).mean()

    step = tj.value_and_grad(loss, backend="numpy")
    for change in (
        "pass",
        "ds.a[0, 1] = 4.0",
        "ds['a'] = ds.b",
        "ds['site'] = ds.site.values[::-1]",
    ):
        exec(change, {"ds": ds})
        value, gradient = step(POINT)
        slopes = [(loss(POINT + h) - loss(POINT - h)).item() / 2e-6 for h in 1e-6 * np.eye(3)]
        assert_alike(value, loss(POINT))
        assert np.allclose(gradient, slopes)
    with pytest.raises(tj.TraceError, match="changes `ds`"):
        tj.jit(lambda t: ds.b.values.fill(t[0]))(POINT)


@pytest.mark.parametrize(
    "source",
    [
        "v = r[0]; r[0, 1] = 5.0; v",
        "v = r[0]; w = r[:, 1]; v += 1; w",
        "v = r[0]; r.values[0, 1] = 5.0; v",
        "v = r[0].values; v[1] = 5.0; r",
        "v = r[0]; x = v.values; r += 1; x",
        "e = a.copy(); v = e[0]; v += t[0]; e",
        "e = a.copy(); v = e.T; e[0] = 1.0; v",
        "v = r[0]; r[0, 1] = 5.0; v += 1; r",
        "v = r[0][1:]; r[0, 1] = 5.0; v",
        "u = r[0]; v = u[1:]; v += 1; u, r",
        "v = a[0]; v += t[0]; v",
    ],
)
def test_a_write_shows_in_each_view_or_is_refused(source):
    function = idiom(source)
    try:
        found = tj.jit(function, backend="numpy")(POINT, data := make_data(0))
    except tj.TraceError as error:
        assert "copy" in str(error)
    else:
        assert_alike(found, function(POINT, expected := make_data(0)))
        assert_alike(data.ds, expected.ds)
