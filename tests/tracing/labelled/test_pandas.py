"""The idioms of pandas, against pandas itself."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import special, stats

from tests.tracing.labelled.idioms import check, function_of, read

pd = pytest.importorskip("pandas")


def make_data(seed):
    rng, n = np.random.default_rng(seed), 12
    frame = pd.DataFrame({"x": rng.normal(size=n), "y": rng.uniform(1, 2, n)}, rng.permutation(n))
    frame["gap"] = np.where(rng.permutation(n) < 3, np.nan, rng.normal(size=n))
    frame["k"], frame["flag"] = rng.permutation(n) % 3, rng.permutation(n) < 5
    frame["arm"] = np.array(["a", "b", "c"])[rng.permutation(n) % 3]
    frame["cat"] = pd.Categorical(frame.arm, ["c", "none", "a", "b"])
    frame["day"] = pd.Timestamp("2020-01-25") + pd.to_timedelta(
        np.cumsum(rng.integers(1, 4, n)), "D"
    )
    frame["some"] = pd.array(frame.gap, "Float64")
    frame["few"] = frame.k.astype("Int64").mask(frame.flag)
    frame["small"] = frame.x.astype("float32")
    return SimpleNamespace(
        f=frame,
        m=pd.DataFrame(rng.normal(size=(n, 3)), columns=["u", "v", "w"]),
        s=pd.Series(rng.normal(size=8), rng.permutation(15)[:8], name="s"),
        rates=pd.Series(rng.normal(size=3), ["c", "a", "b"], name="rate"),
        wide=pd.DataFrame({f"c{k}": rng.normal(size=4) for k in range(20)}),
    )


# `f` is the frame, `r` a traced Series with gaps, and `g` the frame with that as a column.
IDIOMS = read("pandas_idioms.txt")


def idiom(source):
    start = "f = d.f; r = t[0] * f.gap + t[1] * f.x; g = f.assign(r=r); "
    return function_of(start + source, {"np": np, "pd": pd, "special": special, "stats": stats})


@pytest.mark.slow
@pytest.mark.parametrize("source", IDIOMS)
def test_an_idiom_gives_what_pandas_does(source):
    check(idiom(source), make_data)
