"""Every operator passes the cases that the installed onnx package has for it."""

import functools
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import tracejit as tj
from tracejit.onnx.files import parts_of
from tracejit.onnx.operators import EXPANDED, OPERATORS

CLAIMED = sorted({*OPERATORS, *EXPANDED})
DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfdFD"}
# Their expected results are one particular stream of random numbers. tracejit refuses them.
RANDOM = {f"test_training_dropout{end}" for end in ("", "_default", "_mask", "_default_mask")}
COMPILED = ["Attention", "AveragePool", "BatchNormalization", "Conv", "ConvTranspose", "Gemm"]
COMPILED += ["GatherND", "LayerNormalization", "MaxPool", "Pad", "Resize", "ScatterND", "TopK"]


def as_array(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return np.asarray(item) if isinstance(item, np.ndarray | np.generic) else None


@functools.cache
def cases_by_operator():
    """The cases with one node, whose tensors all have dtypes that tracejit supports."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    found = defaultdict(list)
    for case in cases:
        model, (inputs, outputs) = case.model, case.data_sets[0]
        inputs, outputs = list(map(as_array, inputs)), list(map(as_array, outputs))
        fits = all(x is not None and x.dtype in DTYPES for x in (*inputs, *outputs))
        if not fits or len(model.graph.node) > 1 or case.name in RANDOM:
            continue
        if all(x.op_type in CLAIMED for x in parts_of(model) if isinstance(x, onnx.NodeProto)):
            found[model.graph.node[0].op_type].append((case, model, inputs, outputs))
    return found


def check_case(folder, backend, case, model, inputs, outputs):
    onnx.save(model, folder / "model.onnx")
    graph = tj.onnx.load(folder / "model.onnx")
    results = graph.compile(backend)(dict(zip(graph.input_names, inputs, strict=True)))
    for got, want in zip(results.values(), outputs, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype), case.name
        if want.dtype.kind in "fc":
            np.testing.assert_allclose(got, want, case.rtol, case.atol, err_msg=case.name)
        else:
            np.testing.assert_array_equal(got, want, err_msg=case.name)


@pytest.mark.parametrize("operator", CLAIMED)
def test_an_operator_passes_its_cases(operator, tmp_path):
    cases = cases_by_operator()[operator]
    if not cases:
        pytest.skip("this version of the onnx package has no case for it")
    for case in cases:
        check_case(tmp_path, "numpy", *case)


@pytest.mark.parametrize("operator", COMPILED)
def test_a_sample_of_cases_passes_when_compiled(operator, tmp_path):
    cases = cases_by_operator()[operator]
    for case in cases[0], cases[-1]:
        check_case(tmp_path, "cpu", *case)


def test_at_least_eighty_operators_have_cases():
    assert sum(bool(cases_by_operator()[operator]) for operator in CLAIMED) >= 80
