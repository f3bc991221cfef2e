"""The elementary functions against a wider dtype, over the whole range."""

import os

import numpy as np
import pytest

from tests.codegen.cpu.scalars.machine import MACHINES, awkward, combinations, run, ulps

# A larger number makes the sweep behind the table in docs/numerics.md; `pytest -s` prints it.
COUNT = int(os.environ.get("TRACEJIT_TEST_SAMPLES", "4000"))
UNARY = "exp exp2 expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan cbrt"
UNARY += " sinh cosh tanh arcsinh arccosh arctanh expit log_expit"
REFERENCES = {
    "expit": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    "log_expit": lambda x: np.where(x == np.inf, -0.0, -np.logaddexp(0, -x)),
}
floats = pytest.mark.parametrize("dtype", [np.float32, np.float64])
machines = pytest.mark.parametrize("machine", MACHINES)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def any_bits(random, dtype):
    x = np.frombuffer(random.bytes(COUNT * np.dtype(dtype).itemsize), dtype)
    return np.where(np.isnan(x), np.nan, x)  # C's `pow` treats signalling NaN differently


def samples(dtype, seed=0):
    random, info = np.random.default_rng(seed), np.finfo(dtype)
    small = random.choice([-1, 1], COUNT) * 2.0 ** random.uniform(-info.nmant - 2, 0, COUNT)
    turns = np.rint(2.0 ** random.uniform(0, 45, COUNT)) * (np.pi / 2)
    spans = [random.uniform(-span, span, COUNT) for span in (0.5, 1.1, 4, 40, 1.1 * info.maxexp)]
    limits = np.log([info.max, info.tiny, info.smallest_subnormal], dtype=float)
    edges = random.choice(limits, COUNT) + random.uniform(-1, 1, COUNT)
    parts = [any_bits(random, dtype), small, 1 + small, small - 1, turns, edges, -edges, *spans]
    return np.concatenate([part.astype(dtype) for part in parts])


def check(name, operands, machine):
    dtype = operands[0].dtype
    wider = np.float64 if dtype == np.float32 else np.longdouble
    if np.finfo(wider).nmant <= np.finfo(dtype).nmant:
        pytest.skip("no wider dtype on this platform")
    expected = (REFERENCES.get(name) or getattr(np, name))(*[x.astype(wider) for x in operands])
    errors = ulps(run(name, *operands, machine=machine), expected)
    print(f"{name} {dtype} {machine.cpu}: {errors.max():.2f} ULP")
    assert errors.max() <= 4, [x[errors.argmax()] for x in operands]


@machines
@floats
@pytest.mark.parametrize("name", UNARY.split())
def test_functions_of_one_operand(name, dtype, machine):
    x = np.concatenate([samples(dtype), awkward(dtype)])
    check(name, [x[~(x > 5000)] if name == "log_expit" else x], machine)


@machines
@floats
@pytest.mark.parametrize("name", ["arctan2", "hypot", "power"])
def test_functions_of_two_operands(name, dtype, machine):
    random = np.random.default_rng(1)
    x, y = samples(dtype), samples(dtype, seed=1)
    # Exponents that spread a power over the whole range, however close its base is to one.
    spreading = (random.uniform(-1.1, 1.1, len(x)) * np.finfo(dtype).maxexp) / np.log2(abs(x))
    pairs = [(x, y), (x, random.permutation(y)), (abs(x), spreading), (x, np.rint(spreading))]
    pairs.append(combinations(awkward(dtype), awkward(dtype)))
    check(name, [np.concatenate(side).astype(dtype) for side in zip(*pairs, strict=True)], machine)


@machines
@floats
def test_results_that_are_floats_are_exact(dtype, machine):
    info = np.finfo(dtype)
    base, exponent = combinations(np.arange(1, 300), np.arange(54))
    exact = np.array([int(b) ** int(e) for b, e in zip(base, exponent, strict=True)])
    fits = exact < 2 ** (info.nmant + 1)
    base, exponent, exact = (x[fits].astype(dtype) for x in (base, exponent, exact))
    np.testing.assert_array_equal(run("power", base, exponent, machine=machine), exact)
    roots = np.arange(-255, 256, dtype=dtype)
    np.testing.assert_array_equal(run("cbrt", roots * roots * roots, machine=machine), roots)
    octaves = np.arange(info.minexp - info.nmant, info.maxexp)
    twos = np.ldexp(dtype(1), octaves)
    np.testing.assert_array_equal(run("log2", twos, machine=machine), octaves)
    np.testing.assert_array_equal(run("exp2", octaves.astype(dtype), machine=machine), twos)
    decades = np.arange(-37, 38)
    tens = np.array([float(f"1e{n}") for n in decades], dtype)
    np.testing.assert_array_equal(run("log10", tens, machine=machine), decades)


@machines
@floats
def test_bounded_functions_keep_their_bounds(dtype, machine):
    x = samples(dtype)
    for name in ("sin", "cos", "tanh"):
        assert np.nanmax(abs(run(name, x, machine=machine))) == 1
