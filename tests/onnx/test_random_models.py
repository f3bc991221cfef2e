"""Valid random models give ONNX Runtime's results, and spoilt ones run or say what is wrong.

`TRACEJIT_FUZZ=n` tries n of each.
"""

import os
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, reject, settings
from hypothesis import strategies as st

import tracejit as tj
from tests.onnx.models import saved
from tests.onnx.mutations import MUTATIONS
from tests.onnx.random_models import RECIPES, random_model

EXAMPLES = int(os.environ.get("TRACEJIT_FUZZ", "150"))
fuzzing = settings(max_examples=EXAMPLES, derandomize=True, deadline=None, database=None)
CAUSES = "node .*cannot take|the input|no input|out of bounds|is a sequence|negative integer power"
randoms = st.randoms(use_true_random=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@contextmanager
def little_memory():
    """A spoilt length may ask for gigabytes, which should be a MemoryError and not a long wait."""
    if not (status := Path("/proc/self/statm")).exists():
        pytest.skip("the memory of the process cannot be limited")
    used = int(status.read_text().split()[0]) * resource.getpagesize()
    before = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**30, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def drawn(random):
    return random_model(random.getrandbits(32), random.choice(sorted(RECIPES)))


def by_onnx_runtime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)
    except Exception as error:
        if "ONNXRuntimeError" not in str(error):
            raise
        reject()


@fuzzing
@given(randoms)
def test_a_valid_model_gives_the_results_of_onnx_runtime(folder, random):
    model, inputs = drawn(random)
    wanted = by_onnx_runtime(model, inputs)
    backend = "cpu" if random.random() < 0.1 else "numpy"
    results = tj.onnx.load(saved(folder, model)).compile(backend)(inputs)
    for got, want in zip(results.values(), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)


@little_memory()
def assert_runs_or_gives_a_cause(path, inputs):
    try:
        graph = tj.onnx.load(path)
    except (ValueError, NotImplementedError, FileNotFoundError, MemoryError) as error:
        assert str(path.parent) in str(error) or isinstance(error, MemoryError)
        return
    assert all(f"input {name}" in str(graph) for name in graph.input_names if name.isalnum())
    try:
        results = graph.compile("numpy")(inputs)
    except (ValueError, TypeError, IndexError, NotImplementedError, MemoryError) as error:
        assert re.search(CAUSES, str(error)) or isinstance(error, MemoryError)
    else:
        assert list(results) == graph.output_names


@fuzzing
@given(randoms)
def test_a_model_with_a_spoilt_structure(folder, random):
    model, inputs = drawn(random)
    for spoil in random.choices(MUTATIONS, k=random.randint(1, 3)):
        spoil(random, model)
    assert_runs_or_gives_a_cause(saved(folder, model), inputs)


@fuzzing
@given(randoms)
def test_a_model_with_damaged_bytes(folder, random):
    model, inputs = drawn(random)
    path = saved(folder, model)
    contents = bytearray(path.read_bytes())
    for _ in range(random.randint(1, 2)):
        contents[random.randrange(len(contents))] = random.randrange(random.choice([20, 256]))
    path.write_bytes(contents)
    assert_runs_or_gives_a_cause(path, inputs)
