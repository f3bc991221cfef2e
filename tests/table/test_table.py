"""Every row of `rows/` against NumPy and finite differences, under vmap and on each back end."""

import importlib
import os
from pathlib import Path

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_agrees, assert_same
from tests.table.row import VARIANTS, real
from tests.table.row import row as make_row
from tracejit.dispatch import stacked
from tracejit.runtime import backends
from tracejit.tracing.core.state import active_trace
from tracejit.transforms import siblings

FAMILIES = {
    path.stem: importlib.import_module(f"tests.table.rows.{path.stem}").ROWS
    for path in sorted(Path(__file__).with_name("rows").glob("[a-z]*.py"))
}
STEP = 1e-5
# The slowest checks take only these rows, unless TRACEJIT_ALL_ROWS is set.
SAMPLE = {"ptp", "argsort", "erf", "rfft", "roll", "bincount"}


def rows(wanted=lambda row: True, slow=()):
    """The families whose names start with one of `slow` are left to `make test-slow`."""
    chosen = [
        pytest.param(row, id=f"{name}-{row.name}", marks=[pytest.mark.slow] * name.startswith(slow))
        for name, family in FAMILIES.items()
        for row in filter(wanted, family)
    ]
    return pytest.mark.parametrize("row", chosen)


def is_sampled(row):
    return row.name in SAMPLE or bool(os.environ.get("TRACEJIT_ALL_ROWS"))


def floating(row):
    """The positions of the arguments that have a derivative."""
    return [k for k, x in enumerate(row.samples()) if x.dtype.kind in "fc"] if row.smooth else []


def leaves(tree):
    if isinstance(tree, dict):
        return leaves(list(tree.values()))
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [tree]


def loss_of(row):
    """A scalar that weighs each element of the results differently, and is not linear in them."""
    function, positions = row.traceable(), tuple(floating(row))

    def loss(point, arrays):
        arrays = list(arrays)
        for k, x in zip(positions, point, strict=True):
            arrays[k] = x
        total = 0.0
        for result in leaves(function(*[np.copy(x) for x in arrays])):
            result = np.ravel(result)
            if result.dtype.kind in "fc":
                angles = np.arange(1.0, len(result) + 1)
                weights = np.exp(1j * angles) if result.dtype.kind == "c" else np.cos(angles)
                terms = np.real(weights * np.where(np.isfinite(result), result, 0))
                total = total + np.sum(terms + 0.1 * terms * terms)
        return total

    return loss


def inner(xs, ys):
    return sum(np.sum(np.real(np.conjugate(x) * y)) for x, y in zip(xs, ys, strict=True))


def central_difference(function, point, direction):
    up, down = (
        leaves(function([np.asarray(x + h * v) for x, v in zip(point, direction, strict=True)]))
        for h in (STEP, -STEP)
    )
    return [(high - low) / (2 * STEP) for high, low in zip(up, down, strict=True)]


def assert_close(got, want, tolerance, label):
    got, want = (np.concatenate([np.ravel(x) for x in leaves(tree)]) for tree in (got, want))
    bound = tolerance * max(np.max(np.abs(want), initial=0), 1)
    np.testing.assert_allclose(got, want, rtol=0, atol=bound, equal_nan=False, err_msg=label)


@rows()
def test_values(row):
    row.traceable()(*row.samples())  # the row itself must be a call that NumPy accepts
    for variant in (None, *(name for name in VARIANTS if name not in row.skip)):
        tolerance = max(row.tolerance, 1e-6 * (variant == "float32" and row.rounds_to_float32))
        try:
            assert_agrees(row.traceable(), lambda v=variant: row.samples(v), tolerance)
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(f"in the variant {variant!r}, on {row.samples(variant)!r}")
            raise


# The library's layout for some of these rows depends on values that no sample stands for.
UNKNOWN_LAYOUTS = {"logm", "eigh", "dirichlet_gen.logpdf"}


# All ufuncs share one rule for layouts, and NumPy is making broadcast_arrays' results read-only.
@rows(lambda row: not isinstance(row.function, np.ufunc) and row.name != "broadcast_arrays")
def test_layouts(row):
    """Results have the library's strides, and a write to one lands where it does there."""
    function = row.traceable()

    def observed(*arrays):
        results = [x for x in leaves(function(*arrays)) if isinstance(x, np.ndarray) and x.size > 0]
        layouts = [(np.squeeze(x).strides, x.flags.writeable) for x in results]
        for number, x in enumerate(results):
            if x.flags.writeable:
                x[...] = number + 2
        return layouts, results

    has_matrices = any(x.ndim > 1 for x in row.samples())
    try:
        for order in "CF" if has_matrices else "C":
            arrays = lambda order=order: [x.copy(order) for x in row.samples()]
            assert_agrees(observed, arrays, row.tolerance)
    except tj.TraceError as error:
        assert row.name in UNKNOWN_LAYOUTS and "lies in memory" in str(error)


@rows(floating, slow=("scipy_signal", "scipy_special"))
def test_derivatives(row):
    loss, arrays, others = loss_of(row), row.samples(), row.samples(seed=1)
    point = [arrays[k] for k in floating(row)]
    # A direction between two samples keeps their structure, such as symmetry.
    rng = np.random.default_rng(2)
    direction = [
        np.asarray(
            others[k] - x if np.any(others[k] != x) else rng.uniform(-1, 1, x.shape), x.dtype
        )
        for k, x in zip(floating(row), point, strict=True)
    ]

    def derivatives(point, direction, arrays):
        def along(function):
            return lambda p: tj.jvp(function, (p,), (direction,))[1]

        def value(p):
            return loss(p, arrays)

        gradient, slope = tj.grad(value), along(value)
        curvatures = {
            "forward over reverse": along(gradient)(point),
            "reverse over forward": tj.grad(slope)(point),
            "reverse over reverse": tj.grad(lambda p: inner(gradient(p), direction))(point),
        }
        return gradient(point), slope(point), curvatures, along(slope)(point)

    compiled = tj.jit(derivatives, backend="numpy")
    gradient, slope, curvatures, bend = compiled(point, direction, arrays)
    tolerance = max(1e-5, 1e3 * row.tolerance)
    want = central_difference(lambda p: loss(p, arrays), point, direction)
    assert [(g.shape, g.dtype) for g in gradient] == [(x.shape, x.dtype) for x in point]
    assert_close(inner(gradient, direction), want, tolerance, "reverse")
    assert_close(slope, want, tolerance, "forward")
    want = central_difference(lambda p: compiled(p, direction, arrays)[0], point, direction)
    for mode, curvature in curvatures.items():
        assert_close(curvature, want, tolerance, mode)
    assert_close(bend, inner(want, direction), tolerance, "forward over forward")


@rows(lambda row: row.samples() and "vmap" not in row.skip)
def test_vmap(row):
    function, first, second = row.traceable(), row.samples(), row.samples(seed=1)

    def flat(*arrays):
        return [np.asarray(leaf) for leaf in leaves(function(*[np.copy(x) for x in arrays]))]

    # All arguments have the batch axis, and then only the first.
    for count in {len(first), 1}:
        batch = [np.stack(pair) for pair in zip(first[:count], second, strict=False)]
        in_axes = (0,) * count + (None,) * (len(first) - count)
        got = tj.jit(tj.vmap(flat, in_axes), backend="numpy")(*batch, *first[count:])
        results = zip(flat(*first), flat(*second[:count], *first[count:]), strict=True)
        assert_same(got, [np.stack(pair) for pair in results], row.tolerance)


@rows(slow="scipy")
def test_cpu(row, backend="cpu"):
    """One compiled step gives the results and the gradient, then the results for NaN and ties."""
    function, loss, positions = row.traceable(), loss_of(row), floating(row)

    def step(arrays):
        gradient = tj.grad(loss)([arrays[k] for k in positions], arrays) if positions else []
        return function(*arrays), gradient

    compiled = tj.jit(step, backend=backend)
    results, gradient = compiled(row.samples())
    assert_same(results, function(*row.samples()), row.tolerance)
    assert_same(gradient, tj.jit(step, backend="numpy")(row.samples())[1], 1e3 * row.tolerance)
    for variant in sorted({"tied", "nan"} - row.skip):
        assert_agrees(
            function,
            lambda v=variant: row.samples(v),
            row.tolerance,
            compiled=lambda *arrays: compiled(list(arrays))[0],
        )


@pytest.mark.slow
@rows(is_sampled)
def test_numba(row):
    test_cpu(row, "numba")


def test_the_checks_notice_a_wrong_value_and_a_wrong_derivative():
    def hidden(x):
        return x * (tj.stop_gradient(x) if active_trace() else x)

    with pytest.raises(AssertionError, match="reverse"):
        test_derivatives(make_row(np.square, hidden, real(3)))
    with pytest.raises(AssertionError, match="Not equal"):
        test_values(make_row(np.square, lambda x: x + bool(active_trace()), real(3)))


@pytest.mark.slow
@rows(lambda row: row.samples() and is_sampled(row))
def test_siblings(row, monkeypatch):
    """Five calls on arrays of their own are computed as stacks, here by the interpreter."""
    for module in (siblings, stacked):
        monkeypatch.setattr(module, "FEWEST_INPUTS", 4)
    monkeypatch.setattr(siblings, "_LONG", 3)
    monkeypatch.setitem(backends.BACKENDS, "cpu", backends.BACKENDS["numpy"])
    function, loss, positions = row.traceable(), loss_of(row), floating(row)

    def total(points, samples):
        return sum(map(loss, points, samples))

    def step(samples):
        points = [[arrays[k] for k in positions] for arrays in samples]
        gradient = tj.grad(total)(points, samples) if positions else []
        return [function(*arrays) for arrays in samples], gradient

    got, want = (
        tj.jit(step, backend=name)([row.samples(seed=k % 2) for k in range(5)])
        for name in ("cpu", "numpy")
    )
    assert_same(got, want, max(1e3 * row.tolerance, 1e-9))
