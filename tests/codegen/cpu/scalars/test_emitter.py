"""Exact functions and conversions against NumPy, and the promises made to the loop emitter."""

import platform

import llvmlite.binding as llvm
import numpy as np
import pytest

from tests.codegen.cpu.scalars.machine import (
    HOST,
    MACHINES,
    awkward,
    combinations,
    loop_module,
    optimised,
    run,
)
from tracejit.ops.elementwise import SCALAR_FUNCTIONS

DTYPES = [np.dtype(code) for code in "?bhiqBHIQfd"]
EXACT = """add subtract negative multiply divide reciprocal scale_both where maximum minimum
fmax fmin clip equal not_equal less less_equal greater isnan isinf isfinite logical_and logical_xor
logical_not bitwise_and bitwise_or bitwise_xor invert left_shift right_shift bitwise_count absolute
sign signbit copysign heaviside floor ceil trunc rint ldexp frexp_exponent frexp_mantissa nextafter
spacing truncate_divide fmod floor_divide remainder gcd lcm integer_power sqrt deg2rad rad2deg"""
# NumPy's own choice between 0.0 and -0.0 depends on the CPU and on the length of the array.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin", "clip"}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def operands_of(function, dtype):
    values = [awkward(dtype)] * (function.arity - function.conditions)
    if function.name == "ldexp":
        values[1] = np.array([0, 1, -1, 30, -140, 200, -1060, 1100, -2090, 2090, 1e9], dtype)
    if function.name == "reciprocal" and dtype.kind != "f":
        values[0] = values[0][values[0] != 0]
    return combinations(*[awkward(bool)] * function.conditions, *values)


def assert_same(actual, expected, signed_zeros=True):
    np.testing.assert_array_equal(actual, expected, strict=True)
    if signed_zeros:
        zero = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zero]), np.signbit(expected[zero]))


@pytest.mark.parametrize("name", EXACT.split())
def test_exact_functions_equal_numpy(name):
    function = SCALAR_FUNCTIONS[name]
    for dtype in map(np.dtype, "?bHqQfd"):
        if dtype.kind in function.kinds:
            operands = operands_of(function, dtype)
            actual = run(name, *operands, lanes=4)
            assert_same(actual, function.evaluate(*operands), name not in EITHER_ZERO)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact_at_any_ratio(dtype, machine):
    random = np.random.default_rng(0)
    y = random.normal(size=4000).astype(dtype)
    x = (y * np.rint(2.0 ** random.uniform(0, 60, len(y)))).astype(dtype)
    x = np.concatenate([x, np.nextafter(x, 0), random.permutation(x)])
    y = np.tile(y, 3)
    for name in ("remainder", "floor_divide"):
        assert_same(run(name, x, y, machine=machine), getattr(np, name)(x, y))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_conversions_equal_numpy(source):
    x = awkward(source)
    if source.kind == "f":
        x = np.concatenate([x, np.array([300, 7e4, 3e9, -3e9, 5e9, 1e19, 2.0**63], source)])
        if platform.machine() not in ("x86_64", "AMD64"):
            x = x[(x >= 0) & (x < 100)]
    for dtype in DTYPES:
        # One at a time, since NumPy's vector loops treat what is out of range in yet other ways.
        expected = np.array([each.astype(dtype) for each in x])
        assert_same(run(dtype, x, lanes=4), expected)


@pytest.mark.parametrize("machine", MACHINES[:2])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", ["exp", "log1p", "tanh", "sin"])
def test_every_width_gives_the_same_bits(name, dtype, machine):
    x = np.concatenate([np.random.default_rng(0).normal(0, 3, 500).astype(dtype), awkward(dtype)])
    expected = run(name, x, machine=machine, lanes=1)
    for lanes in (2, 4, 8, 16, 32, 64) if machine is HOST and name != "sin" else (4, 16):
        assert_same(run(name, x, machine=machine, lanes=lanes), expected)


@pytest.mark.parametrize("features", [HOST.features, frozenset(), frozenset({"neon"})], ids=len)
def test_every_real_function_gives_valid_assembly(features):
    for name, function in SCALAR_FUNCTIONS.items():
        for dtype in map(np.dtype, "?Bifd"):
            if dtype.kind in function.kinds and name != "complex":
                dtypes = [np.dtype(bool)] * function.conditions
                dtypes += [dtype] * (function.arity - function.conditions)
                llvm.parse_assembly(loop_module(name, dtypes, 4, features)[0]).verify()


@pytest.mark.parametrize("name", ["exp", "log", "log1p", "tanh", "real_power", "maximum"])
def test_aarch64_code_calls_nothing(name):
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    dtypes = [np.dtype(np.float64)] * SCALAR_FUNCTIONS[name].arity
    text, _ = loop_module(name, dtypes, 2, frozenset({"neon"}))
    assembly = target.emit_assembly(optimised(text, target))
    assert ".2d" in assembly
    assert "\tbl\t" not in assembly
