"""An array that a library wraps or overwrites gives NumPy's answer, or the call is refused."""

import numpy as np
import pytest
from scipy import linalg
from scipy.linalg import blas, lapack
from scipy.linalg.blas import dscal

import tracejit as tj
from tests.comparison import assert_same

X = np.array([0.5, 2.0, 3.0])
FOLLOWED, REFUSED = [], []


def among(programs):
    return lambda f: programs.append(f) or f


@among(FOLLOWED)
def write_through_a_masked_array(x):
    a = np.ones(3)
    np.ma.masked_array(a)[0] = 5
    return a * x


@among(FOLLOWED)
def write_under_a_masked_array(x):
    a, mask = np.ones(3), np.zeros(3, bool)
    m = np.ma.MaskedArray(a, mask)
    a *= 4
    mask[1] = True
    return m.sum() * x, isinstance(m, np.ma.MaskedArray), isinstance(x, np.ma.MaskedArray)


@among(FOLLOWED)
def masked_arithmetic(x):
    m = np.ma.masked_array([1.0, 2.0, 4.0], mask=[0, 1, 0])
    return (m * 2 + 1).filled(0) * x + m.mean() + np.mean(m) + np.ma.sqrt(m).sum() + m[0]


@among(FOLLOWED)
def write_through_a_matrix(x):
    a = np.eye(3)
    np.matrix(a, copy=False)[0, 1] = 5
    return a @ x


@among(FOLLOWED)
def blas_in_place(x):
    a, b, c = np.ones(3), np.ones(3), np.ones(3)
    blas.daxpy(np.ones(3), a)
    dscal(3.0, b)
    linalg.get_blas_funcs("scal", (c,))(5.0, c)
    return a * x, b * x, c * x


@among(FOLLOWED)
def blas_gives_its_operand_back(x):
    a = np.ones(3)
    b = blas.dscal(2.0, a)
    b *= x
    return a


@among(FOLLOWED)
def blas_copies_what_has_gaps(x):
    a = np.ones(6)
    b = blas.dscal(2.0, a[::2])
    blas.dscal(3.0, a[3:])
    return a, b * x


@among(FOLLOWED)
def lapack_overwrites_fortran_order_only(x):
    a, b = np.eye(3) * 4 + 1, np.asfortranarray(np.eye(3) * 4 + 1)
    lapack.dpotrf(a, overwrite_a=1)
    lapack.dpotrf(b, overwrite_a=1)
    return a @ x, b @ x


@among(FOLLOWED)
def buffer_that_is_only_read(x):
    b = bytearray(24)
    b[7] = 64
    return np.frombuffer(b) + x


@among(FOLLOWED)
def buffer_that_nothing_else_holds(x):
    a = np.frombuffer(bytearray(24))
    a += x
    return a


@among(FOLLOWED)
def unknown_code_that_only_reads(x):
    a = np.ones(3)
    total = a.__array__().sum()
    a += x
    return a * total


@among(FOLLOWED)
def elements_set_by_attribute(x):
    m, table = np.ma.masked_array(np.ones(3)), np.recarray(3, [("a", float)])
    m.mask, m.fill_value, table.a = [1, 0, 0], 7, 2
    return m.filled() * x + table.a


@among(FOLLOWED)
def write_under_a_broadcast(x):
    a = np.ones(3)
    pairs = np.broadcast(a, a)
    a[0] = 3
    return sum(u for u, _ in pairs) * x


@among(REFUSED)
def operands_that_overlap(x):
    a = np.ones(3)
    blas.daxpy(a[:2], a[1:])
    return a * x


@among(REFUSED)
def buffer_as_an_array(x):
    b = bytearray(3)
    a = np.asarray(b)
    b[0] = 4
    return a + x


@among(FOLLOWED)
def view_with_no_base(x):
    a = np.ones(3)
    b = np.from_dlpack(a)
    a[0] = 3
    return b * x


@among(FOLLOWED)
def traced_values_under_a_masked_array(x):
    a = np.ones(3)
    m = np.ma.masked_array(a)
    a *= x
    return m.sum()


@among(REFUSED)
def write_into_a_buffer(x):
    b = bytearray(24)
    a = np.frombuffer(memoryview(b))
    b[7] = 64
    return a + x


@among(REFUSED)
def write_over_a_buffer(x):
    b = bytearray(24)
    np.frombuffer(b)[0] = 2
    return x + b[7]


@among(REFUSED)
def unknown_code_that_writes(x):
    a = np.ones(3)
    a.__array__()[0] = 5
    return a * x


@among(REFUSED)
def unknown_code_that_keeps_a_view(x):
    a = np.ones(3)
    kept = a.__array__()[1:]
    a *= 2
    return x * kept.sum()


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize("f", FOLLOWED)
def test_shared_memory_is_followed(f):
    compiled = tj.jit(f, backend="numpy")
    for x in (X, X + 1):
        assert_same(compiled(x), f(x))


@pytest.mark.parametrize("f", REFUSED)
def test_what_cannot_be_followed_is_refused(f):
    with pytest.raises(tj.TraceError, match=r"write|view"):
        tj.jit(f, backend="numpy")(X)


@pytest.mark.parametrize(
    ("f", "name"),
    [
        (lambda x: blas.dnrm2(x), "scipy.linalg.blas.dnrm2"),
        (lambda x: np.frompyfunc(lambda y: y, 1, 1)(x), "numpy.frompyfunc"),
    ],
)
def test_a_refusal_names_the_routine(f, name):
    with pytest.raises(tj.TraceError, match=name):
        tj.grad(f, backend="numpy")(X)
