"""External data, damaged files, and models that need what tracejit lacks."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import tracejit as tj
from tests.onnx.models import build, linear, saved, with_external_data

UNARY = "(float[2] x) => (float[2] y)"


def relocate(model, **entries):
    for entry in model.graph.initializer[0].external_data:
        entry.value = entries.get(entry.key, entry.value)
    return model


def test_external_data_is_read_from_the_models_folder(tmp_path, monkeypatch):
    wanted = tj.onnx.load(saved(tmp_path, linear())).params
    with_external_data(tmp_path, linear())
    monkeypatch.chdir(tmp_path.parent)
    params = tj.onnx.load(f"{tmp_path.name}/model.onnx").params
    for name in "wb":
        np.testing.assert_array_equal(params[name], wanted[name], strict=True)
        assert params[name].flags.writeable
        assert wanted[name].flags.writeable


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(way, tmp_path):
    model, folder = with_external_data(tmp_path, linear()), tmp_path / "inner"
    folder.mkdir()
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    ways = {"relative": "../weights.bin", "absolute": str(tmp_path / "weights.bin")}
    path = saved(folder, relocate(model, location=ways.get(way, "link.bin")))
    with pytest.raises(ValueError, match=r"'w' is stored in .* outside the model's folder"):
        tj.onnx.load(path)


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"location": "gone.bin"}, FileNotFoundError, r"'gone\.bin', but there is no such file"),
        ({"offset": "40"}, ValueError, "cut short"),
        ({"offset": "-4"}, ValueError, "an offset or a length"),
        ({"length": "8"}, ValueError, "an offset or a length"),
        ({"offset": "soon"}, ValueError, "tensor 'w'"),
    ],
)
def test_faults_in_external_data_are_named(entries, error, message, tmp_path):
    model = relocate(with_external_data(tmp_path, linear()), **entries)
    with pytest.raises(error, match=message):
        tj.onnx.load(saved(tmp_path, model))


def test_a_file_that_is_cut_short_or_foreign_is_reported(tmp_path):
    path = saved(tmp_path, build(f"{UNARY} {{ y = Add(x, b) }}", b=np.ones(2, np.float32)))
    whole = path.read_bytes()
    unused_import = whole.rindex(b"local") - 4
    for contents in *(whole[:n] for n in range(unused_import)), b"some text\n", b"\x93NUMPY\x01":
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"model\.onnx is not a valid ONNX model"):
            tj.onnx.load(path)
    with pytest.raises(FileNotFoundError):
        tj.onnx.load(tmp_path / "absent.onnx")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(z)", "reads 'z', which nothing before it defines"),
        ("z = Relu(x)", "nothing defines its output 'y'"),
        ("y = Relu(x)\ny = Neg(x)", "defines 'y' a second time"),
        ("y = Add(x)", "the Add node 0 is malformed"),
        ('y = Softmax<axis = "last">(x)', "the Softmax node 0 is malformed"),
        ("y = ReduceMax<keepdims = 2>(x)", "keepdims must be 0 or 1"),
        ('y = Sum(x, "", x)', "leaves out the input"),
        ("y = Gelu(x)", "opset 18 has no Gelu"),
    ],
)
def test_a_malformed_graph_is_reported(body, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        tj.onnx.load(saved(tmp_path, build(f"{UNARY} {{ {body} }}")))


def test_one_error_lists_all_that_is_unsupported(tmp_path):
    text = """(float[2] x, bool c, seq(float[2]) s) => (float16[2] y) {
        a = NonZero(x)
        b = NonZero(a)
        d = com.vendor.Fused(b)
        e = Relu<slope = 2>(d)
        y = If(c) <then_branch = t () => (f) { f = Unique(e) },
                   else_branch = u () => (g) { g = Cast<to = 16>(e) }>
    }"""
    with pytest.raises(NotImplementedError) as caught:
        tj.onnx.load(saved(tmp_path, build(text)))
    assert str(caught.value).splitlines()[1:] == [
        "  operators: NonZero (2 nodes), Relu with the attribute slope, Unique, com.vendor.Fused",
        "  dtypes: bfloat16, float16",
        "  inputs or outputs that are not tensors: sequence",
    ]


def test_an_opset_from_the_future_is_refused(tmp_path):
    model = build(f"{UNARY} {{ y = Relu(x) }}", onnx.defs.onnx_opset_version() + 1)
    with pytest.raises(NotImplementedError, match="upgrade it"):
        tj.onnx.load(saved(tmp_path, model))


def test_a_sparse_initializer_becomes_a_dense_param(tmp_path):
    model = build(f"{UNARY} {{ y = Add(x, b) }}")
    parts = numpy_helper.from_array(np.float32([5]), "b"), numpy_helper.from_array(np.array([1]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    assert tj.onnx.load(saved(tmp_path, model)).params["b"].tolist() == [0, 5]


def test_the_onnx_package_is_needed_only_to_load():
    code = "import sys; sys.modules['onnx'] = None; import tracejit; tracejit.onnx.load('m.onnx')"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'tracejit[onnx]'" in process.stderr
