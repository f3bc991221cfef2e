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
    text = """(float[2] x, bool c, seq(float[2]) s) => (string[2] y) {
        a = RegexFullMatch(x)
        b = RegexFullMatch(a)
        d = com.vendor.Fused(b)
        e = Relu<slope = 2>(d)
        y = If(c) <then_branch = t () => (f) { f = StringConcat(e, e) },
                   else_branch = u () => (g) { g = Cast<to = 17>(e) }>
    }"""
    with pytest.raises(NotImplementedError) as caught:
        tj.onnx.load(saved(tmp_path, build(text)))
    assert str(caught.value).splitlines()[1:] == [
        "  operators: RegexFullMatch (2 nodes), Relu with the attribute slope, StringConcat,"
        " com.vendor.Fused",
        "  dtypes: float8e4m3fn, string",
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


@pytest.mark.parametrize("is_external", [False, True])
@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("FLOAT16", "f4"), ("BFLOAT16", "f4"), ("FLOAT8E4M3FN", "f4"), ("INT4", "i1")],
)
def test_narrow_weights_are_widened(kind, dtype, is_external, tmp_path):
    stored = helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(kind))
    text = "(float[3] x) => (float[3] y) { v = Cast<to = 1>(w)\ny = Mul(x, v) }"
    model = build(text, 21, w=np.array([-3, 0, 5]).astype(stored))
    graph = tj.onnx.load(
        saved(tmp_path, with_external_data(tmp_path, model) if is_external else model)
    )
    np.testing.assert_array_equal(graph.params["w"], np.array([-3, 0, 5], dtype), strict=True)
    assert graph.compile("numpy")({"x": np.float32([1, 2, 3])})["y"].tolist() == [-3, 0, 15]


def test_quantising_to_a_narrow_type_is_refused(tmp_path):
    zero = np.zeros((), helper.tensor_dtype_to_np_dtype(onnx.TensorProto.INT4))
    text = f"{UNARY} {{ q = QuantizeLinear(x, s, z)\ny = DequantizeLinear(q, s, z) }}"
    with pytest.raises(NotImplementedError, match="dtypes: int4"):
        tj.onnx.load(saved(tmp_path, build(text, 21, s=np.float32(1), z=zero)))


@pytest.mark.parametrize("code", [onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16])
def test_a_cast_to_sixteen_bits_rounds_and_passes_the_gradient_on(code, tmp_path):
    text = f"(float[n] x) => (float[n] y) {{ h = Cast<to = {code}>(x)\ny = Cast<to = 1>(h) }}"
    run = tj.onnx.load(saved(tmp_path, build(text))).compile()
    x = np.random.default_rng(0).integers(0, 2**32, 2000, np.uint32).view(np.float32)
    x = np.append(x[~np.isnan(x)], np.float32([0, np.inf, np.nan, 65519, 65520, 2049, 257, 3.4e38]))
    with np.errstate(over="ignore"):
        want = x.astype(helper.tensor_dtype_to_np_dtype(code)).astype(np.float32)
    np.testing.assert_array_equal(run({"x": x})["y"], want, strict=True)
    slope = tj.grad(lambda x: run({"x": x})["y"].sum(), backend="numpy")
    assert slope(np.float32([0, 0.3])).tolist() == [1, 1]


def test_the_onnx_package_is_needed_only_to_load():
    code = "import sys; sys.modules['onnx'] = None; import tracejit; tracejit.onnx.load('m.onnx')"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install 'tracejit[onnx]'" in process.stderr
