"""Every operator passes the cases that the installed onnx package has for it."""

import functools
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from onnx.backend.test.loader import load_model_tests

import tracejit as tj
from tracejit.onnx.files import NARROW, parts_of
from tracejit.onnx.operators import EXPANDED, OPERATORS

CLAIMED = sorted({*OPERATORS, *EXPANDED})
DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfdFD"}
SCAN_OF_OPSET_8 = "test_scan_sum"
HALF_ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
COMPILED = ["Attention", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Gemm"]
COMPILED += ["GatherND", "LayerNormalization", "MaxPool", "Pad", "Resize", "ScatterND", "TopK"]
RARER = ["Col2Im", "ConvInteger", "DeformConv", "GRU", "GridSample", "LSTM", "Loop", "NonZero"]
RARER += ["NonMaxSuppression", "QLinearMatMul", "RoiAlign", "STFT", "Scan", "Unique"]


def as_array(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.ndarray | np.generic) else None


def with_tensors_only(case):
    """The case's model, inputs and outputs, with each sequence passed as its items."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    graph, (given, wanted) = model.graph, case.data_sets[0]
    declared, inputs, outputs = [], {}, {}
    for info, item in zip(graph.input, given, strict=True):
        if isinstance(item, list) and info.type.HasField("sequence_type"):
            items = {f"{info.name}.{k}": x for k, x in enumerate(item)}
            inputs.update(items)
            code = info.type.sequence_type.elem_type.tensor_type.elem_type
            declared += [helper.make_tensor_value_info(name, code, None) for name in items]
            kind = "SequenceConstruct" if items else "SequenceEmpty"
            graph.node.insert(0, helper.make_node(kind, list(items), [info.name]))
        elif info.type.tensor_type.elem_type in NARROW:
            graph.initializer.append(numpy_helper.from_array(as_array(item), info.name))
        else:
            inputs[info.name] = item
            declared.append(info)
    for info, item in zip(graph.output, wanted, strict=True):
        if not (isinstance(item, list) and info.type.HasField("sequence_type")):
            outputs[info.name] = item
            continue
        outputs[f"{info.name}.length"] = np.int64(len(item))
        graph.node.append(helper.make_node("SequenceLength", [info.name], [f"{info.name}.length"]))
        for k, x in enumerate(item):
            name = f"{info.name}.{k}"
            outputs[name] = x
            graph.initializer.append(numpy_helper.from_array(np.array(k), f"{name}.place"))
            graph.node.append(helper.make_node("SequenceAt", [info.name, f"{name}.place"], [name]))
    del graph.input[:], graph.output[:]
    graph.input.extend(declared)
    graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
    return model, *({name: as_array(x) for name, x in part.items()} for part in (inputs, outputs))


@functools.cache
def cases_by_operator():
    """The cases whose types tracejit supports, but for those that spell out a function."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    found = defaultdict(list)
    for case in cases:
        if "_expanded" in case.name or case.name == SCAN_OF_OPSET_8:
            continue
        model, inputs, outputs = with_tensors_only(case)
        kinds = {x.op_type for x in parts_of(model) if isinstance(x, onnx.NodeProto)}
        arrays = [*inputs.values(), *outputs.values()]
        fits = all(x is not None and (x.dtype in DTYPES or is_half(x)) for x in arrays)
        is_narrow = any(x.data_type in NARROW for x in model.graph.initializer)
        is_stored = not is_narrow or kinds <= {"Cast", "DequantizeLinear"}
        if fits and is_stored and kinds.issubset(CLAIMED):
            is_single = len(case.model.graph.node) == 1
            for kind in [case.model.graph.node[0].op_type] if is_single else kinds:
                found[kind].append((case, model, inputs, outputs))
    return found


def is_half(array):
    return array.dtype.name in HALF_ROUNDING


def widened(array):
    return array.astype(np.float32) if is_half(array) else array


def check_case(folder, backend, case, model, inputs, outputs):
    """A case in 16 bits was rounded at each step, so it gets a few roundings of its largest."""
    onnx.save(model, folder / "model.onnx")
    graph = tj.onnx.load(folder / "model.onnx")
    results = graph.compile(backend)({name: widened(x) for name, x in inputs.items()})
    for name, expected in outputs.items():
        got, want = results[name], widened(expected)
        assert (got.shape, got.dtype) == (want.shape, want.dtype), case.name
        if graph._program.is_random and "zero_ratio" not in case.name:
            continue  # it expects one particular stream; test_draws.py checks the distributions
        if want.dtype.kind in "fc":
            largest = np.abs(want[np.isfinite(want)]).max(initial=0)
            slack = 4 * HALF_ROUNDING.get(expected.dtype.name, 0) * largest
            np.testing.assert_allclose(got, want, case.rtol, case.atol + slack, err_msg=case.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=case.name)


@pytest.mark.parametrize("operator", CLAIMED)
def test_an_operator_passes_its_cases(operator, tmp_path):
    cases = cases_by_operator()[operator]
    if not cases:
        pytest.skip("this version of the onnx package has no case for it")
    for case in cases:
        check_case(tmp_path, "numpy", *case)


@pytest.mark.parametrize(
    "operator", COMPILED + [pytest.param(x, marks=pytest.mark.slow) for x in RARER]
)
def test_a_sample_of_cases_passes_when_compiled(operator, tmp_path):
    cases = cases_by_operator()[operator]
    for case in cases[0], cases[-1]:
        check_case(tmp_path, "cpu", *case)


def test_at_least_eighty_operators_have_cases():
    assert sum(bool(cases_by_operator()[operator]) for operator in CLAIMED) >= 80
