"""The arithmetic of kernels: every scalar function and dtype, rounding, sums, scans and atomics."""

import re

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.simulator.nvrtc import compile_cuda
from tracejit import ops
from tracejit.ir import ArrayType, build_graph
from tracejit.ops.elementwise import SCALAR_FUNCTIONS
from tracejit.ops.reductions import COMBINERS
from tracejit.runtime import backends
from tracejit.runtime.cuda.device import OPTIONS
from tracejit.runtime.executable import layout_of

RNG = np.random.default_rng(0)
DTYPES = [np.dtype(code) for code in "?bBhHiIqQfd"]
EACH_DTYPE = pytest.mark.parametrize(
    "dtype", [pytest.param(d, id=d.name, marks=[pytest.mark.slow] * (d != "i1")) for d in DTYPES]
)


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.3, 1, 2.5, 7, 300, info.max, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    info = np.iinfo(dtype)
    numbers = [info.min, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    return np.array([n for n in numbers if n >= info.min], dtype)


def compare(body, arrays, tolerance=0.0):
    """`body` emits named results, which kernels and the interpreter must agree on."""
    names = []

    def listed(*inputs):
        results = body(*inputs)
        names.extend(results)
        return list(results.values())

    graph = build_graph(listed, [ArrayType(x.shape, x.dtype) for x in arrays])
    run = backends.load("cuda", graph, [layout_of(x) for x in arrays], on_device=False)
    for name, got, want in zip(names, run(*arrays), ops.interpret(graph, arrays), strict=True):
        if tolerance and want.dtype.kind == "f":
            info = np.finfo(want.dtype)
            np.testing.assert_allclose(got, want, tolerance * info.eps, info.tiny, err_msg=name)
        else:
            np.testing.assert_array_equal(got, want, name, strict=True)


@EACH_DTYPE
def test_basic_functions_at_the_edges_of_each_dtype(cupy, with_nvrtc, dtype):
    def body(x, y):
        results = {}
        for name, f in SCALAR_FUNCTIONS.items():
            is_basic = not f.expansion and not f.routine and dtype.kind in f.kinds
            # NumPy has no fused operation to judge these by, and no floats of other sizes.
            judged = name not in ("complex", "fma", "product_error", "from_bits")
            if is_basic and judged:
                condition = [ops.apply("less", x, y)] * f.conditions
                results[name] = ops.apply(name, *condition, *(x, y)[: f.arity - f.conditions])
        return results

    compare(body, [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))], 4)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_every_formula(cupy, with_nvrtc, dtype):
    def body(*inputs):
        formulas = [f for f in SCALAR_FUNCTIONS.values() if f.routine and "f" in f.kinds]
        # The higher derivatives in a shape are the same code as the first, and much longer.
        formulas = [f for f in formulas if sum(map(int, re.findall(r"_(\d)", f.name))) < 2]
        return {f.name: ops.apply(f.name, *(inputs * 2)[-f.arity :]) for f in formulas}

    arrays = [RNG.uniform(1.5, 6, 50), RNG.integers(2, 5, 50), RNG.uniform(0.05, 0.95, 50)]
    graph = build_graph(lambda *x: list(body(*x).values()), [ArrayType((50,), np.dtype(dtype))] * 3)
    arrays = [x.astype(dtype) for x in arrays]
    on_cpu, on_gpu = (
        backends.load(name, graph, [layout_of(x) for x in arrays], False)(*arrays)
        for name in ("cpu", "cuda")
    )
    assert_same(on_gpu, on_cpu, 1e-12)


@EACH_DTYPE
def test_conversions(cupy, with_nvrtc, dtype):
    x = edges(dtype)
    # What a float that fits no integer becomes is NumPy's choice on one kind of processor alone.
    fitting = np.array([0, 0.9, 1, 2.5, 127.5], dtype) if dtype.kind == "f" else x

    def body(x, fitting):
        return {d.name: ops.convert(fitting if d.kind in "iu" else x, d) for d in DTYPES}

    compare(body, [x, fitting])


def test_a_float_that_fits_no_integer_converts_as_it_does_on_the_cpu(cupy):
    def converted(x):
        return [x.astype(dtype) for dtype in DTYPES]

    x = np.append(edges(np.dtype(float)), [2.0**31, -(2.0**31), 2.0**63, 1.5 * 2.0**63])
    assert_same(tj.jit(converted, backend="cuda")(x), tj.jit(converted, backend="cpu")(x), 0)


@EACH_DTYPE
def test_reductions_scans_and_colliding_writes_of_each_dtype(cupy, with_nvrtc, dtype):
    def body(x, places):
        results = {"last": ops.scatter(x, [1], [places], ops.transpose(x, [1, 0]))}
        if dtype.kind != "b":
            results["scatter"] = ops.scatter(x, [1], [places], ops.transpose(x, [1, 0]), "add")
        for combine in (name for name, kinds in COMBINERS.items() if dtype.kind in kinds):
            for axis in (0, 1):
                results[f"{combine} {axis}"] = ops.reduce(combine, x, [axis])
                results[f"running {combine} {axis}"] = ops.cumulative(combine, x, axis, not axis)
        return results

    choices = (
        np.array([1, 1, 1, -1, 2]).astype(dtype) if dtype.kind != "b" else [True] * 60 + [False]
    )
    compare(body, [RNG.choice(choices, (5, 301)), RNG.integers(-2, 40, 301)])


def test_the_users_arithmetic_is_neither_fused_nor_flushed():
    step = tj.jit(lambda x, y: np.sqrt(x * y + x) / y, backend="cuda")
    for dtype in (np.float32, np.float64):
        source = step.explain(*np.ones((2, 5), dtype)).source
        for options in (OPTIONS, ()):
            ptx = compile_cuda(source, "sm_80", options).ptx
            assert not re.search(r"fma\.|\.ftz|\.approx|div\.full", ptx)
            assert re.search(r"mul\.rn.*sqrt\.rn.*div\.rn", ptx, re.DOTALL)


def test_subnormals_survive_arithmetic_atomics_and_sorting(cupy):
    def tiny(x, places):
        total = np.zeros(3, x.dtype)
        np.add.at(total, places, x)
        return x * 2 - x, total, np.argsort(x, kind="stable")

    x = RNG.integers(-50, 50, 600).astype(np.float32) * np.finfo(np.float32).smallest_subnormal
    x[:3] = 0.0, -0.0, 0.0
    places = RNG.integers(3, size=600)
    assert_same(tj.jit(tiny, backend="cuda")(x, places), tiny(x, places), 0)


def test_sorting_puts_nan_last_whatever_its_sign(cupy):
    x = np.array([np.nan, 1, -np.inf, -np.nan, 0.0, -0.0, np.inf, -2])
    order = tj.jit(lambda x: np.argsort(x, kind="stable"), backend="cuda")(x)
    assert_same(order, np.argsort(x, kind="stable"))


@pytest.mark.slow
def test_long_sums_are_as_accurate_as_pairwise_ones(cupy):
    x = cupy.asarray(np.full((2_000_000, 2), 0.1, np.float32))
    for total in tj.jit(lambda x: (x.sum(), 2 * x.sum(axis=0)))(x):
        np.testing.assert_allclose(total.get(), 4e6 * np.float64(np.float32(0.1)), rtol=1e-6)


@pytest.mark.parametrize("shape", [(9001,), pytest.param((2500, 7), marks=pytest.mark.slow)])
def test_long_running_reductions_are_cut_into_chunks(cupy, shape):
    def body(x):
        pairs = [("add", False), ("add", True), ("maximum", False)]
        return {str(pair): ops.cumulative(pair[0], x, 0, pair[1]) for pair in pairs}

    compare(body, [RNG.integers(-9, 10, shape).astype(float)])


def test_offsets_take_64_bits_where_an_array_is_large():
    x = np.broadcast_to(np.float32(1), (3 << 20, 1 << 10))
    source = (
        tj.jit(lambda x: x + np.arange(1 << 10, dtype=x.dtype), backend="cuda").explain(x).source
    )
    assert re.search(r"argument1\[1024 \* i64\(at0\)", source)
    compile_cuda(source, "sm_90")
