"""The graph in real parts gives what NumPy's complex arithmetic gives."""

import numpy as np
import pytest

from tracejit import ops
from tracejit.ir import ArrayType, build_graph, verify
from tracejit.ops import control
from tracejit.ops.complex_parts import split_complex
from tracejit.ops.elementwise import SCALAR_FUNCTIONS, Map
from tracejit.ops.library import Library
from tracejit.ops.sorting import argsort

COMPLEX = [name for name, function in SCALAR_FUNCTIONS.items() if "c" in function.kinds]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def normal(*shape, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=shape) + 1j * random.normal(size=shape)


def grid(sizes, dtype):
    parts = np.array([*sizes, *np.negative(sizes)], float)
    return np.array([complex(x, y) for x in parts for y in parts], dtype)


def assert_only_real_arithmetic(graph):
    for node in graph.nodes:
        if not isinstance(node.operation, Library):
            if any(x.dtype.kind == "c" for x in node.inputs):
                assert node.operation in (Map("real"), Map("imag"))
                made_by = node.inputs[0].node
                assert made_by is None or isinstance(made_by.operation, Library)
            assert node.operation == Map("complex") or all(
                x.dtype.kind != "c" for x in node.outputs
            )
        for subgraph in node.operation.subgraphs:
            assert all(x.dtype.kind != "c" for x in subgraph.inputs + subgraph.outputs)
            assert_only_real_arithmetic(subgraph)


def both_ways(body, *arrays):
    graph = build_graph(body, [ArrayType(x.shape, x.dtype) for x in arrays])
    split = split_complex(graph)
    verify(split)
    assert_only_real_arithmetic(split)
    assert [x.type for x in split.outputs] == [x.type for x in graph.outputs]
    return list(zip(ops.interpret(split, arrays), ops.interpret(graph, arrays), strict=True))


def assert_close(actual, expected, tolerance=1e-13):
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(np.isfinite(actual), finite)
    if expected.dtype.kind == "b":
        np.testing.assert_array_equal(actual, expected)
    else:
        np.testing.assert_allclose(actual[finite], expected[finite], rtol=tolerance, atol=1e-300)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", COMPLEX)
def test_functions_on_their_cuts_and_off_them(name, dtype):
    function = SCALAR_FUNCTIONS[name]
    z = np.concatenate([grid([0.0, 0.5, 1, 2, 3], dtype), normal(300).astype(dtype)])
    operands = [z, np.random.default_rng(1).permutation(z), z[::-1]][: function.arity]
    if function.conditions:
        operands[0] = z.real > 0
    ((actual, expected),) = both_ways(lambda *values: [ops.apply(name, *values)], *operands)
    assert_close(actual, expected, 60 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    "name",
    ["sqrt", "log", "exp", "absolute", "sign", "reciprocal", "sin", "cosh", "tan", "tanh"]
    + [f"arc{name}{suffix}" for name in ("sin", "cos", "tan") for suffix in ("", "h")],
)
def test_nothing_overflows_or_underflows_needlessly(name):
    z = grid([0.0, 1e-200, 1e-9, 1, 1.5, 30, 710, 1e200], complex)
    ((actual, expected),) = both_ways(lambda value: [ops.apply(name, value)], z)
    assert_close(actual, expected)


@pytest.mark.parametrize("exponent", [0, 1, 2, 5, -1, -3, 0.5, 1.5, 2j, 150])
def test_constant_powers(exponent):
    z = grid([0.0, 0.5, 1, 2], complex)
    ((actual, expected),) = both_ways(lambda value: [ops.apply("power", value, exponent)], z)
    assert_close(actual, expected, 1e-12)


def test_whole_powers_of_i_are_exact():
    base, exponents = np.array(1j), np.arange(-4, 9).astype(complex)
    ((actual, expected),) = both_ways(lambda z, n: [ops.apply("power", z, n)], base, exponents)
    np.testing.assert_array_equal(actual, expected)


def test_array_primitives():
    def body(z, x):
        lifted, index = ops.convert(x, complex), ops.constant([2, 0, 2])
        return [
            z,
            ops.constant([1 + 2j, 3j]),
            ops.contract(z, [0, 1], z, [2, 1], [0, 2]),
            ops.contract(z, [0, 1], lifted, [1], [0]),
            ops.contract(lifted, [1], z, [0, 1], [0]),
            *[ops.reduce(how, z, axes) for how in ("add", "multiply") for axes in ([1], [0, 1])],
            ops.reduce("multiply", ops.slice_axis(z, 1, 0, 0), [1]),
            *[ops.cumulative(how, z, 1, back) for how in ("add", "multiply") for back in (0, 1)],
            ops.scatter(z, [0], [index], ops.gather(z, [0], [index]), "add"),
            ops.concatenate([ops.transpose(z, [1, 0]), ops.reshape(lifted, (5, 1))], 1),
            *[ops.convert(z, dtype) for dtype in (bool, np.int32, float, np.complex64)],
            ops.apply("complex", x, 2),
            argsort(ops.apply("negative", z)),
        ]

    for actual, expected in both_ways(body, normal(3, 5), normal(5).real):
        assert_close(actual, expected)


def test_control_flow():
    def body(z, x):
        def step(carries, rows):
            total = ops.apply("multiply", carries[0], rows[1])
            return [total, ops.apply("add", carries[1], rows[0])], [total]

        def shrink(carries):
            following = ops.apply("multiply", carries[0], 0.5j)
            return ops.apply("greater", ops.apply("absolute", following), 0.01), [following]

        one = ops.constant(1j)
        (last, total), stacked = control.scan(step, [one, ops.constant(0.0)], [x, z], 4)
        hidden = lambda: [ops.apply("absolute", ops.apply("complex", x, x))]
        return [
            *stacked,
            *control.while_loop(ops.constant(True), shrink, [last]),
            *control.cond(ops.apply("less", total, 0), lambda: [last], lambda: [one]),
            *control.cond(ops.constant(True), hidden, lambda: [x]),
        ]

    for actual, expected in both_ways(body, normal(4), normal(4, seed=1).real):
        assert_close(actual, expected)


def test_a_real_graph_is_returned_as_it_is():
    graph = build_graph(lambda x: [ops.apply("exp", x)], [ArrayType((3,), np.dtype(float))])
    assert split_complex(graph) is graph
