"""Code as CuPy's users write it, and the places where CuPy is not like NumPy."""

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.simulator.memory import gpu
from tests.cuda.transfers import download, upload

X = np.linspace(-1, 2, 12).reshape(3, 4)
RNG = np.random.default_rng(0)


def imported(cupy, x):
    """The same memory as DLPack would give it: under a `Memory` of its own."""
    memory = cupy.cuda.UnownedMemory(x.data.ptr, x.nbytes, x, x.data.device_id)
    return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, 0))


def test_views_that_were_imported_separately_are_known_to_overlap(cupy):
    @tj.jit(backend="numpy")
    def step(a, b):
        a += 1
        return b.sum()

    x = cupy.asarray(np.zeros(8))
    a, b = imported(cupy, x), imported(cupy, x)
    assert not cupy.may_share_memory(a, b)
    assert step(a[:4], b[4:]).get() == 0
    assert step(a[4:], b[3::-1]).get() == 4
    for first, second in ((a[:4], b[3:7]), (a[:4], b[6:2:-1])):
        with pytest.raises(tj.TraceError, match="may share memory"):
            step(first, second)


def test_what_is_computed_from_a_host_array_can_be_uploaded(cupy):
    table = np.arange(4.0)
    step = tj.value_and_grad(lambda x: np.sum(x * cupy.asarray(table * 2)))
    for _ in range(2):
        expected = np.sum(X * table * 2), np.tile(table * 2, (3, 1))
        assert_same(download(cupy, step(cupy.asarray(X))), expected)
        table += 1
    assert step.cache_info().misses == 1
    ends = tj.jit(lambda x: x[0, :2] * cupy.asarray(a=[table[0], table[3]]), backend="numpy")
    assert_same(ends(cupy.asarray(X)).get(), X[0, :2] * table[::3])


def test_asarray_copies_numpys_arrays_and_shares_cupys(cupy):
    table = np.arange(4.0)

    def step(x):
        filled = cupy.zeros(4)
        filled[1] = table[1]
        on_device = [x, x[0] * 2, filled, filled + 1, cupy.ones(4) * 2, cupy.asarray(table) * 2]
        on_host = [table, table * 2, np.zeros(4), x.get(), x.get() * 2]
        for each in (*on_device, *on_host):
            cupy.asarray(each)[...] = 7
        return [each.max() == each.min() == 7 for each in (*on_device, *on_host)]

    written = tj.jit(step, backend="numpy")(cupy.asarray(X))
    assert list(map(bool, written)) == [True] * 6 + [False] * 5


def test_what_is_fetched_is_numpys_until_it_is_uploaded_again(cupy):
    table = np.arange(4.0)

    @tj.jit
    def step(x):
        fetched = (2 * x).get()
        fetched[0] += table
        assert not isinstance(fetched, cupy.ndarray) and not hasattr(table, "get")
        return fetched.reshape(-1), cupy.asnumpy(x).sum(), x.max().get(), cupy.asarray(fetched), -x

    expected = 2 * X + [[1], [0], [0]] * table
    for _ in range(2):
        *on_host, back, negated = step(cupy.asarray(X))
        assert_same(on_host, [expected.ravel(), X.sum(), np.array(2.0)])
        assert_same([back.get(), negated.get()], [expected, -X])
    assert tj.jit(lambda x: hasattr(x, "get"), backend="numpy")(X) is False
    slope = tj.grad(lambda x: np.sum(x.get() ** 2), backend="numpy")(cupy.asarray(X))
    assert_same(slope.get(), 2 * X)


def test_with_its_device_and_scatters_and_fused_functions_are_traced(cupy):
    import cupyx

    scale = [2.0]

    @cupy.fuse()
    def scaled(x):
        return scale[0] * cupy.exp(x)

    def loss(x, places):
        with x.device, cupy.cuda.Device(x.device.id):
            assert x.device == places.device
            totals = cupy.zeros(2)
        cupyx.scatter_add(totals, places, scaled(x))
        return cupy.sum(cupy.fuse(lambda t: t * t)(totals))

    step, x, places = tj.grad(loss), X[0], np.array([0, 1, 1, 0])
    for scale[0] in (2.0, 3.0):
        terms = scale[0] * np.exp(x)
        expected = 2 * np.bincount(places, terms)[places] * terms
        assert_same(step(*upload(cupy, (x, places))).get(), expected)


@pytest.mark.usefixtures("gpu")
def test_the_number_of_the_device_is_guarded(cupy):
    step = tj.jit(lambda x: x + x.device.id, backend="numpy")
    for device in (0, 1):
        with cupy.cuda.Device(device):
            assert step(cupy.asarray(np.zeros(1))).get() == device


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 6, 7, 7), float),
        pytest.param((40, 6, 6), np.complex64, marks=pytest.mark.slow),
        pytest.param((260, 260), float, marks=pytest.mark.slow),
    ],
)
def test_any_number_of_matrices_is_factorised_on_the_device(cupy, shape, dtype):
    a, b = RNG.normal(size=shape).astype(dtype), RNG.normal(size=(*shape[:-1], 1)).astype(dtype)
    a *= 1 + 1j * RNG.normal(size=shape) if a.dtype.kind == "c" else 1
    x = tj.jit(np.linalg.solve)(*upload(cupy, (a, b))).get()
    np.testing.assert_allclose(a @ x, b, atol=1e5 * np.finfo(dtype).eps / a.itemsize)


@pytest.mark.slow
@pytest.mark.filterwarnings("error")
def test_eig_and_its_gradient_stay_on_the_device(cupy):
    def loss(a):
        values, vectors = np.linalg.eig(a)
        return np.sum(abs(values) ** 3) + np.sum(abs(vectors) ** 4)

    a, gpu.backward = RNG.normal(size=(2, 5, 5)), True
    expected = tj.value_and_grad(loss, backend="numpy")(a)
    assert_same(download(cupy, tj.value_and_grad(loss)(cupy.asarray(a))), expected)


@pytest.mark.slow
@pytest.mark.usefixtures("gpu")
def test_eig_is_left_to_the_host_by_an_old_cusolver(cupy):
    gpu.has_geev, a = False, RNG.normal(size=(5, 5))
    with pytest.warns(tj.PerformanceWarning, match="Eig computed on the host"):
        radius = tj.jit(lambda a: abs(np.linalg.eigvals(a)).max())(cupy.asarray(a))
    assert_same(download(cupy, radius), abs(np.linalg.eigvals(a)).max())
