"""Arrays that a library's object holds stay one memory, whichever side writes into them."""

import copy

import numpy as np
import pytest
from scipy import interpolate, optimize, sparse, stats
from scipy.sparse.linalg import LinearOperator
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import tracejit as tj
from tests.comparison import assert_agrees, assert_same

X = np.array([0.5, 2.0, 3.0])
PROGRAMS = []


def program(f):
    PROGRAMS.append(f)
    return f


def records():
    return np.zeros(3, [("a", float), ("b", np.int32), ("name", "U3")])


@program
def data_read_before_a_method_writes(x):
    matrix = sparse.csr_array(np.eye(3))
    data = matrix.data
    matrix.setdiag(7)
    return data * x, data is matrix.data


@program
def method_reads_after_a_write(x):
    matrix = sparse.csr_array(np.eye(3))
    matrix.data[1:] *= 4
    matrix.data += 1
    return matrix.sum() * x, matrix.toarray()


@program
def traced_values_in_a_sparse_product(x):
    values = np.ones(3)
    matrix = sparse.csr_array((values, [0, 1, 2], [0, 1, 2, 3]))
    values[:] = x
    return matrix @ x, matrix.T @ x


@program
def method_writes_into_the_array_that_it_was_built_on(x):
    values = np.ones(3)
    matrix = sparse.csr_array((values, [0, 1, 2], [0, 1, 2, 3]))
    matrix *= 3
    return values * x


@program
def transpose_shares_its_data(x):
    matrix = sparse.csr_array(np.triu(np.ones((3, 3))))
    flipped = matrix.T
    data = flipped.data
    matrix.data[0] = 9
    return flipped @ x, data + 0, flipped.toarray()


@program
def count_is_read_again(x):
    matrix = sparse.lil_array((3, 3))
    before = matrix.nnz
    matrix[0, 1] = 2.0
    return before, matrix.nnz, matrix.tocsr() @ x


@program
def rows_of_a_list_matrix(x):
    matrix = sparse.lil_array((3, 3))
    row = matrix.rows[0]
    matrix[0, 1] = 2.0
    matrix.rows[2].append(0)
    matrix.data[2].append(5.0)
    return len(row), matrix.tocsr() @ x


@program
def copies_are_apart(x):
    matrix = sparse.csr_array(np.eye(3))
    deep, shallow = copy.deepcopy(matrix), copy.copy(matrix)
    matrix *= 2
    return deep @ x, shallow @ x


@program
def field_sees_assignments(x):
    table = records()
    column = table["a"]
    table["a"] = 2.0
    first = column * x
    table[1] = (5.0, 1, "one")
    table[2]["a"] = 7.0
    return first, column * x, table["b"] + 0


@program
def traced_values_in_a_field(x):
    table = records()
    table["a"] = x
    table["a"][1:] *= 2
    table[:2]["a"][0] = x[2]
    return table["a"] + 0, table["name"][0], len(table), table.shape


@program
def rows_see_a_write_to_a_field(x):
    table = records()
    table["b"][:] = [3, 1, 2]
    found = [row["b"] for row in table]
    column = table["b"]
    table.sort(order="b")
    return found, column * x


@program
def a_table_leaves_up_to_date(x):
    table = records()
    table["a"][1] = 4.0
    return table.tolist(), x


@program
def attribute_of_a_refitted_spline(x):
    spline = interpolate.UnivariateSpline(np.arange(8.0), np.arange(8.0) % 3, s=100)
    before = spline(2.0)
    spline.set_smoothing_factor(1.0)
    return before * x, spline(2.0) * x


@program
def density_estimate_keeps_its_data(x):
    data = np.array([0.0, 1.0, 3.0])
    estimate = stats.gaussian_kde(data)
    data += 1
    return estimate(0.5) * x


@program
def tree_keeps_its_points(x):
    points = np.array([[0.0], [1.0], [3.0]])
    tree = KDTree(points)
    points[1] = 0.6
    return tree.query([0.5])[0] * x


@program
def rotations_are_assigned(x):
    turns = Rotation.from_rotvec([[0, 0, 1.0], [0, 1.0, 0]])
    turns[0] = Rotation.identity()
    return turns.as_matrix() @ x


@program
def polynomials_share_as_numpys_do(x):
    c = np.array([1.0, 2.0])
    shared, copied = np.poly1d(c), np.polynomial.Polynomial(c)
    c[1] = 5
    return shared(x), copied(x)


@program
def splines_keep_knots_of_their_own(x):
    knots = np.arange(5.0)
    heights = knots**3
    splines = [
        interpolate.CubicSpline(knots, heights),
        interpolate.PchipInterpolator(knots, heights),
    ]
    knots *= 2
    heights += 1
    return [spline(x) for spline in splines]


@program
def interpolants_share_what_they_are_told_to(x):
    knots = np.arange(5.0)
    heights = knots**3
    kinds = ("linear", "cubic", "slinear", "nearest", "previous", "next")
    options = {"copy": False, "assume_sorted": True}
    curves = [interpolate.interp1d(knots, heights, kind, **options) for kind in kinds]
    curves.append(interpolate.interp1d(knots, heights))
    knots *= 2
    heights += 1
    return [curve(x) for curve in curves]


@program
def frozen_in_the_call(x):
    mean, cov, p, alpha = np.zeros(3), np.eye(3), np.full(3, 1 / 3), [1.0, 2.0, 3.0]
    normal, student = stats.multivariate_normal(mean, cov), stats.multivariate_t(mean, cov, df=3)
    counts, shares, single = stats.multinomial(3, p), stats.dirichlet(alpha), stats.norm(mean)
    cov *= 4
    mean += 1
    p[:], alpha[0] = [0.5, 0.25, 0.25], 4.0
    densities = normal.logpdf(x), student.pdf(x), shares.logpdf(x / x.sum()), single.pdf(x)
    return densities, counts.pmf([2, 1, 0]), normal.entropy(), student.entropy(), normal.cov


@program
def a_result_holds_no_tracer(x):
    return dict(optimize.minimize_scalar(lambda t: np.cosh(t - 1)))["x"] * x


@pytest.mark.parametrize("f", PROGRAMS)
def test_agrees_with_the_library(f):
    compiled = tj.jit(f, backend="numpy")
    for x in (X, X[::-1].copy()):
        assert_agrees(f, lambda x=x: (x.copy(),), compiled=compiled)


def test_a_gradient_passes_through_a_field_and_a_sparse_matrix():
    for f, want in (
        (traced_values_in_a_sparse_product, 2 * X),
        (traced_values_in_a_field, [0, 2, 3]),
    ):
        found = tj.grad(lambda x, f=f: f(x)[0].sum(), backend="numpy")(X)
        np.testing.assert_allclose(found, want)


def test_a_returned_object_has_the_writes_and_no_tracer():
    def f(x):
        matrix = sparse.csr_array(np.eye(3))
        matrix.data[0] = 4
        return matrix, optimize.minimize(lambda t: np.sum((t - 1) ** 2), [0.0])

    matrix, result = tj.jit(f, backend="numpy")(X)
    assert_same(matrix.diagonal(), np.array([4.0, 1, 1]))
    assert type(result.fun) in (float, np.float64)


def test_an_object_that_leaves_shares_what_it_would():
    values = np.ones(3)

    def f(x):
        own = sparse.csr_array(np.eye(3))
        return sparse.csr_array((values, [0, 1, 2], [0, 1, 2, 3])), own, own.data

    compiled = tj.jit(f, backend="numpy")
    results = [compiled(X), compiled(X)]
    values *= 2
    results[0][2][:] = 5
    assert [(kept.sum(), own.sum()) for kept, own, _ in results] == [(6, 15), (6, 3)]


def own_distribution(x):
    class Flat(stats.rv_continuous):
        def _ppf(self, q):
            return q

    return x * Flat().rvs()


def library_reads_traced_values(x):
    matrix = sparse.csr_array(np.eye(3))
    matrix.data[:] = x
    return matrix.max()


def row_of_traced_values(x):
    table = records()
    table["a"] = x
    return table[0]["a"]


def smaller_part_first(x):
    table = records()
    head, whole = table[:1]["a"], table["a"]
    head[:] = 1
    return whole * x


def new_seed_for_a_frozen_one(x):
    frozen = stats.norm(0, 1)
    frozen.random_state = 0
    return frozen.rvs()


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (library_reads_traced_values, "csr_array.max after a write of traced values"),
        (row_of_traced_values, "after a write of traced values"),
        (smaller_part_first, "two overlapping ways"),
        (own_distribution, "class that it derived"),
        (new_seed_for_a_frozen_one, "random_state"),
        (lambda x: LinearOperator((3, 3), lambda v: v * x, dtype=float), "function or an object"),
    ],
)
def test_refused(f, text):
    with pytest.raises(tj.TraceError, match=text):
        tj.jit(f, backend="numpy")(X)


def test_a_field_that_is_returned_with_its_table_is_a_view_of_it():
    def both(x):
        table = records()
        field = table["a"]
        field += 2
        return [field], field[1:], table, x + 1

    compiled = tj.jit(both, backend="numpy")
    for _ in range(3):
        (field,), tail, table, _ = compiled(X)
        field += 1
        tail *= 2
        assert table["a"].tolist() == [3, 6, 6]
