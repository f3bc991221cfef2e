"""What the host does in a call: devices, streams, waits, and the calls to libraries."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.transfers import download, upload

RNG = np.random.default_rng(0)
WEIGHTS = [3.0, 1.0, 4.0, 1.0, 5.0, 9.0]


def scaled(x):
    return np.sort(x * np.array(WEIGHTS))


def test_a_call_runs_on_its_arrays_device_and_on_the_current_stream(cupy, gpu):
    step = tj.jit(scaled)
    step(cupy.asarray(np.ones(6)))
    for device in (0, 1):
        with cupy.cuda.Device(device), cupy.cuda.Stream() as stream:
            x, gpu.launches = cupy.asarray(np.ones(6)), []
            with cupy.cuda.Device(0):
                result = step(x)
                assert gpu.device == 0
            assert result.get().tolist() == sorted(WEIGHTS)
        assert {launch[1:] for launch in gpu.launches} == {(device, stream)}


@pytest.mark.parametrize(
    ("function", "waits"),
    [
        (lambda x, i: scaled(x), 0),
        (lambda x, i: tj.while_loop(lambda y: y.sum() < 100, lambda y: 2 * y, x), 0),
        (lambda x, i: x[i] + scaled(x)[i + 1], 1),
    ],
)
def test_a_warm_call_waits_only_to_read_its_checks_and_then_once(cupy, gpu, function, waits):
    step, arguments = tj.jit(function), upload(cupy, (np.ones(6), np.arange(3)))
    step(*arguments)
    gpu.waits = gpu.uploads = 0
    step(*arguments)
    assert (gpu.waits, gpu.uploads) == (waits, 0)


def test_a_view_that_is_not_aligned_gets_kernels_of_its_own(cupy):
    step, x = tj.jit(lambda x: 2 * x), np.arange(4100, dtype=np.float32)
    assert "load_pack<4>(&" in tj.jit(lambda x: 2 * x, backend="cuda").explain(x[4:]).source
    for start in (4, 1, 2, 0):
        assert_same(step(cupy.asarray(x)[start:][:4096]).get(), 2 * x[start:][:4096])
    assert step.cache_info().misses == 1


def test_a_device_newer_than_the_compiler_gets_ptx_and_an_older_one_an_error(cupy, gpu):
    gpu.capability = "120"
    assert tj.jit(lambda x: x + 120)(cupy.asarray(np.ones(1))).get() == 121
    gpu.capability = "60"
    with pytest.raises(RuntimeError, match=r"capability 6\.0, is too old"):
        tj.jit(lambda x: x + 60)(cupy.asarray(np.ones(1)))


def test_the_host_drives_loops_and_branches_that_hold_library_calls(cupy):
    def settle(x):
        def step(carry, shift):
            now, before = carry
            return (np.sort(before)[::-1] + shift * now, now), now[0]

        (x, _), firsts = tj.scan(step, (x, -x), np.arange(5.0))
        x = tj.while_loop(lambda y: y.max() > 1, lambda y: np.sort(y) / 2, x)
        return tj.cond(x[0] < 0, lambda: np.sort(-x), lambda: x), firsts

    x = RNG.normal(size=50)
    step = tj.jit(settle, backend="cuda")
    assert_same(step(x), tj.jit(settle, backend="numpy")(x))
    assert sum("from the host" in kernel for kernel in step.explain(x).kernels) > 3


@pytest.mark.parametrize("subscripts", ["ij,jk->ik", "ji,kj->ki", "bij,bkj->bik", "ibj,kjb->kbi"])
def test_large_products_go_to_the_library_in_any_order_of_axes(cupy, subscripts):
    lengths = {"b": 2, "i": 96, "j": 110, "k": 101}
    factors = subscripts.split("->")[0].split(",")
    a, b = (RNG.normal(size=[lengths[k] for k in labels]) for labels in factors)
    step = tj.jit(lambda a, b: np.einsum(subscripts, a, b), backend="cuda")
    assert_same(step(a, b), np.einsum(subscripts, a, b))
    assert sum(kernel.startswith("call contract") for kernel in step.explain(a, b).kernels) == 1


@pytest.mark.filterwarnings("error")
def test_factorisations_transforms_and_their_gradients_stay_on_the_device(cupy):
    def loss(a, x):
        definite = a @ a.T + np.eye(6)
        solved = scipy.linalg.solve_triangular(np.linalg.cholesky(definite), x, lower=True)
        spectrum = np.fft.rfft(solved + np.linalg.solve(a, x))
        values = np.linalg.eigvalsh(definite) + np.linalg.svd(a, compute_uv=False)
        signal = np.fft.irfft(spectrum * (1 + 2j), 6)
        return np.sum(signal * values) + np.sum(np.linalg.qr(a)[1] ** 2 * x)

    arguments = RNG.normal(size=(6, 6)), RNG.normal(size=6)
    results = tj.value_and_grad(loss, (0, 1))(*upload(cupy, arguments))
    expected = tj.value_and_grad(loss, (0, 1), backend="numpy")(*arguments)
    assert_same(download(cupy, results), expected)


def test_a_failed_factorisation_raises_as_numpys_does(cupy):
    for function in (np.linalg.cholesky, np.linalg.inv):
        with pytest.raises(np.linalg.LinAlgError):
            tj.jit(function)(cupy.asarray(np.ones((6, 6))))


def test_what_cupy_lacks_is_computed_on_the_host_with_one_warning(cupy):
    bands, x = RNG.normal(size=(3, 40)), RNG.normal(size=40)
    step = tj.jit(lambda bands, x: scipy.linalg.solve_banded((1, 1), bands, x))
    with pytest.warns(tj.PerformanceWarning, match=r"test_launches\.py.* on the host") as caught:
        for _ in range(2):
            result = step(*upload(cupy, (bands, x)))
    assert len(caught) == 1
    assert_same(result.get(), scipy.linalg.solve_banded((1, 1), bands, x))


@pytest.mark.filterwarnings("ignore::tracejit.PerformanceWarning")
@pytest.mark.parametrize("backend", ["cuda", "numpy"])
def test_a_custom_rule_that_cannot_be_traced_is_called_back_with_cupys_arrays(cupy, backend):
    @tj.custom_vjp
    def airy(x):
        cupy.cuda.get_current_stream().synchronize()
        return cupy.asarray(scipy.special.airy(cupy.asnumpy(x))[0])

    def backward(x, cotangent):
        return (cotangent * cupy.asarray(scipy.special.airy(cupy.asnumpy(x))[1]),)

    airy.defvjp(lambda x: (airy(x), x), backward)
    step, x = tj.value_and_grad(lambda x: np.sum(3 * airy(x)), backend=backend), np.arange(4.0)
    values, slopes, *_ = scipy.special.airy(x)
    for _ in range(2):
        assert_same(download(cupy, step(cupy.asarray(x))), (np.sum(3 * values), 3 * slopes))
