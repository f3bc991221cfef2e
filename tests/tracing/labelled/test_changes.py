"""Frames that change between calls, writes to them, and what does not compile again."""

import numpy as np
import pytest
from scipy import optimize, stats

import tracejit as tj
from tests.tracing.labelled.idioms import POINT, assert_alike

pd = pytest.importorskip("pandas")


def jit(function):
    return tj.jit(function, backend="numpy")


def make_frame(seed=0, n=6):
    rng = np.random.default_rng(seed)
    columns = {"x": rng.normal(size=n), "y": rng.normal(size=n), "k": np.arange(n) % 2}
    return pd.DataFrame({**columns, "arm": np.resize(["a", "b", "b"], n)}, rng.permutation(n))


def residuals(t, frame):
    offsets = pd.Series(np.arange(6.0))
    r = frame.y - t[0] * frame["x"] - t[1] * (frame.arm == "a") + offsets
    return r, r.groupby(frame.k).mean(), frame.x.shift() * t[2], list(frame), frame.y * t[0]


CHANGES = [
    "f.loc[2, 'x'] = 9.0",
    "f.iloc[1, 3] = 'a'",
    "f['y'] = f.y * 2",
    "f['z'] = 1.0",
    "f['x'] = f.k",
    "f['x'] = f.x.astype('Float64')",
    "f['k'] = f.k.iloc[::-1].to_numpy()",
    "f['arm'] = f.arm.str.upper().astype('category')",
    "f.sort_values('x', inplace=True)",
    "f.index = f.index[::-1]",
    "f.index.name = 'row'",
    "f.columns = ['y', 'x', 'k', 'arm']",
    "f.drop(index=3, inplace=True)",
]


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.filterwarnings("ignore:The inplace keyword")
def test_a_change_to_a_captured_frame_is_seen(change):
    frame = make_frame()
    compiled = jit(lambda t: residuals(t, frame))
    compiled(POINT), compiled(POINT)
    exec(change, {"f": frame})
    assert_alike(compiled(POINT), residuals(POINT, frame))


def test_new_contents_and_labels_compile_nothing():
    def loss(t, frame):
        r = frame.y - frame[["x", "k"]] @ t[:2] - t[2] * (frame.arm == "a")
        r = r - r.groupby(frame.k).transform("mean") + frame.x.rank()
        return (r[r > 3] ** 2).sum() + r.diff().abs().mean() + frame.loc[r < 3, "x"].mean()

    compiled = jit(loss)
    for seed in range(4):
        assert_alike(compiled(POINT + seed, make_frame(seed)), loss(POINT + seed, make_frame(seed)))
    assert compiled.cache_info().misses == 1


def test_results_share_nothing_with_later_calls():
    frame = make_frame()
    compiled = jit(lambda t: (frame.x * t[0], frame.groupby("arm").x.mean(), frame.x.rank().values))
    for _ in range(3):
        first, means, ranks = compiled(POINT)
        assert_alike((first, means), (frame.x * POINT[0], frame.groupby("arm").x.mean()))
        assert_alike(ranks, frame.x.rank().values)
        first.index.name, first.iloc[0], means.iloc[0], means.index.name = "new", 5, 5, "new"
        if ranks.flags.writeable:
            ranks[0] = -1
    assert_alike(frame, make_frame())
    assert jit(lambda t: frame)(POINT) is frame


@pytest.mark.parametrize(
    "write",
    [
        "f['r'] = t[0]",
        "f.loc[2, 'x'] = t[0]",
        "f.x *= 2",
        "f.sort_values('x', inplace=True)",
        "del f['x']",
        "f.index.name = 'row'",
        "s = f['x']; s += t[0]",
        "s = f['x']; s.iloc[0] = 5.0",
        "s = f.iloc[:3]; s.iloc[0, 0] = t[0]",
        "f.x.values[0] = t[0]",
        "np.asarray(f.y)[:] = 0",
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_a_write_to_a_captured_frame_is_never_lost(write):
    scope = {"np": np}
    exec(f"def change(t, f): {write}; return f.y * t[0]", scope)
    frame, expected = make_frame(), make_frame()
    try:
        jit(scope["change"])(POINT, frame)
    except (tj.TraceError, ValueError):
        assert_alike(frame, expected)
    else:
        scope["change"](POINT, expected)
        assert_alike(frame, expected)


def test_a_write_by_way_of_an_array_that_a_frame_shares_is_refused():
    x = np.arange(3.0)
    frame = pd.DataFrame({"x": x}, copy=False)

    def ranks(t):
        x[:] = t
        return frame.x.rank()

    with pytest.raises(tj.TraceError, match="changes `frame`"):
        jit(ranks)(POINT)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda t, f: (f.x * t[0]).interpolate("cubic"), "Series.interpolate"),
        (lambda t, f: f.assign(r=f.x * t[0]).groupby("r").y.sum(), "groupby.sum"),
        (lambda t, f: f.assign(r=f.x * t[0]).query("r > 0"), "DataFrame.query"),
        (lambda t, f: f.sample(3).x * t[0], "`sample`"),
        (lambda t, f: f.to_csv("never.csv"), "`to_csv`"),
        (lambda t, f: pd.Timestamp.now(), "`now`"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(function, text):
    with pytest.raises(tj.TraceError, match=text):
        jit(function)(POINT, make_frame())


def test_the_errors_of_pandas_are_raised_and_can_be_caught():
    def total(t, frame):
        try:
            return frame.loc[7, "x"] * t[0]
        except KeyError:
            return t[1]

    compiled = jit(total)
    for frame in (make_frame(), make_frame().rename(index={0: 7})):
        assert_alike(compiled(POINT, frame), total(POINT, frame))
    with pytest.raises(ValueError):
        jit(lambda t, f: f.x + t)(POINT, make_frame())


def test_parameters_in_a_series_have_a_gradient_with_their_labels():
    frame, start = make_frame(), pd.Series(POINT[:2], ["slope", "level"], name="start")

    def loss(p):
        return ((frame.y - p["slope"] * frame.x - p.level) ** 2).sum()

    gradient = tj.grad(loss, backend="numpy")
    for p in (start, start + 1, start.iloc[::-1]):
        r = frame.y - p.slope * frame.x - p.level
        slopes = {"slope": -2 * (r * frame.x).sum(), "level": -2 * r.sum()}
        assert_alike(gradient(p), pd.Series(slopes, p.index, name="start"))


@pytest.mark.slow
def test_transforms_and_solvers_reach_through_a_frame():
    frame = make_frame()

    def loss(t, data=frame):
        return (np.exp(t[0] * data.x + t[1] * data.k) - t[2] * data.y).pow(2).mean()

    def plain(t):
        return np.mean((np.exp(t[0] * x + t[1] * k) - t[2] * y) ** 2)

    def mean(t):
        return optimize.brentq(lambda m, f: (f.x * t[0] - m).sum(), -9, 9, args=(frame,))

    x, y, k = (frame[name].to_numpy() for name in "xyk")
    for transform, point in [(tj.hessian, POINT), (tj.vmap, np.outer(POINT, POINT))]:
        assert_alike(*(jit(transform(f))(point) for f in (loss, plain)))
    assert_alike(tj.grad(mean, backend="numpy")(POINT), np.array([x.mean(), 0, 0]))


def test_the_jacobian_of_a_series_is_an_array():
    frame = make_frame()
    found = tj.jacobian(lambda t: frame.y - t[0] * frame.x - t[1], backend="numpy")(POINT[:2])
    assert_alike(found, -np.column_stack([frame.x, np.ones(6)]))


@pytest.mark.slow
def test_derivatives_hold_to_second_order_in_both_modes():
    def summaries(t, frame):
        r = np.exp(t[0] * frame.x.shift()) - t[1] * frame.y
        return r.groupby(frame.arm).std(), r.ewm(alpha=t[2] / 2).mean().iloc[1:], r.var()

    tj.check_grads(summaries, (POINT, make_frame(n=9)), order=2)


def test_a_missing_value_in_a_long_column_is_skipped_whenever_it_comes():
    frame = pd.DataFrame({"x": np.ones(40_000)})
    step = tj.value_and_grad(lambda a: (a * frame.x).mean(), backend="numpy")
    for first in (1.0, np.nan, 5.0, np.nan):
        frame.loc[0, "x"] = first
        assert np.allclose(step(2.0), (2 * frame.x.mean(), frame.x.mean()), rtol=1e-12)
    assert step.cache_info().misses == 2


def test_a_compiled_step_reads_the_columns_in_place():
    frame = make_frame()
    compiled = tj.jit(lambda t: residuals(t, frame))
    for _ in range(3):
        assert_alike(compiled(POINT), residuals(POINT, frame))
        frame.iloc[0, 0] += 1
    assert compiled.cache_info().misses == 1


def test_a_draw_beside_a_series_is_new_on_each_call():
    frame = make_frame()
    compiled = jit(lambda t: t[0] * stats.norm.rvs(frame.x))
    assert len({compiled(POINT)[0] for _ in range(3)}) == 3


def test_a_result_is_stored_and_printed(capsys):
    class Model:
        def __init__(self):
            self.data = make_frame()
            self.data.note = 2.0

        def fit(self, t):
            self.residuals = self.data.y - t[0] * self.data.x * self.data.note
            print(self.residuals.head(2))

    plain, model = Model(), Model()
    compiled = jit(model.fit)
    for t in (POINT, POINT + 1):
        plain.fit(t)
        expected = capsys.readouterr().out
        compiled(t)
        assert capsys.readouterr().out == expected
        assert_alike(model.residuals, plain.residuals)


def by_index(t, f):
    level = 0.0
    for i in range(len(f)):
        level = t[0] * level + (f.x.iloc[i] if f["y"][i] > 0 else t[1])
    return level


def by_zip(t, f):
    level = 0.0
    for x, y in zip(f.x, f.y, strict=True):
        level = t[0] * level + x * y
    return level


def by_tuples(t, f):
    level = 0.0
    for row in f.itertuples():
        level = t[0] * level + row.x * t[row.k]
    return level


def by_rows(t, f):
    level = 0.0
    for label, row in f.iterrows():
        level = t[0] * level + row["x"] * label
    return level


@pytest.mark.slow
def test_a_long_loop_may_read_text_and_use_up_its_rows():
    def total(t, frame):
        rows, level = frame.itertuples(), 0.0
        for row in rows:
            level = t[0] * level + (row.x if row.arm == "a" else t[1])
        return level, len(list(rows))

    assert_alike(jit(total)(POINT, make_frame(n=70)), total(POINT, make_frame(n=70)))


@pytest.mark.parametrize("loop", [by_index, by_zip, by_tuples, by_rows])
def test_a_long_loop_over_rows_is_traced_once(loop):
    frame = make_frame(n=200).reset_index(drop=True)
    compiled = jit(loop)
    assert_alike(float(compiled(POINT, frame)), float(loop(POINT, frame)))
    assert len(str(tj.trace(lambda t: loop(t, frame), POINT)).splitlines()) < 100


def test_a_branch_that_changes_a_frame_is_taken_only_where_it_holds():
    def clipped(t, frame):
        data = frame.copy()
        for k in range(3):
            if t[k] > 0:
                data["x"] = data.x * t[k]
                data.iloc[k, 1] = 0.0
        return data

    compiled = jit(clipped)
    for t in (POINT, -POINT, abs(POINT), POINT):
        assert_alike(compiled(t, make_frame()), clipped(t, make_frame()))
