"""A ResNet, a transformer encoder and a voice, against ONNX Runtime and finite differences."""

import numpy as np
import onnx
import onnxruntime
import pytest

import tracejit as tj

pytestmark = pytest.mark.slow


def assert_matches_onnx_runtime(path, run, inputs):
    wanted = onnxruntime.InferenceSession(path).run(None, inputs)
    for got, want in zip(run(inputs).values(), wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4, strict=True)


def by_halves(graph, inputs, generator):
    """A random cotangent for the output, and the gradients that it gives."""
    (forward, backward), (name,) = graph.split_backward(), graph.output_names
    results = forward.compile()(inputs)
    seed = generator.normal(size=results[name].shape).astype(results[name].dtype)
    gradients = backward.compile()({**results, f"{name}@GRAD": seed})
    return seed, {key.removesuffix("@GRAD"): x for key, x in gradients.items()}


def assert_gradients_match_differences(graph, run, inputs, step):
    """Each direction is random in size and follows the gradient's signs.

    So the slope stands well above the rounding of float32, which a step along a wholly random
    direction in millions of dimensions does not.
    """
    generator, (name,) = np.random.default_rng(0), graph.output_names
    seed, gradients = by_halves(graph, inputs, generator)
    point = {**graph.params, **inputs}
    assert set(gradients) == {key for key, x in point.items() if x.dtype == np.float32}

    def loss(moves, sign):
        moved = {key: point[key] + sign * move for key, move in moves.items()}
        return np.sum(run({**inputs, **moved})[name] * seed, dtype=np.float64)

    keys = list(gradients)
    for chosen in keys[:1], *(keys[start::5] for start in range(5)):
        moves = {k: np.sign(gradients[k]) * generator.random(point[k].shape) for k in chosen}
        slope = sum(np.sum(gradients[key] * move) for key, move in moves.items())
        moves = {key: (step / slope * move).astype(np.float32) for key, move in moves.items()}
        assert (loss(moves, 1) - loss(moves, -1)) / 2 == pytest.approx(step, rel=5e-3)


def assert_fused_matches_halves(graph, inputs, tolerance):
    seed, gradients = by_halves(graph, inputs, np.random.default_rng(0))
    run, point, (name,) = graph.compile(), {**graph.params, **inputs}, graph.output_names

    def fused(floats):
        return np.sum(run({**inputs, **floats})[name] * seed)

    for key, gradient in tj.grad(fused)({key: point[key] for key in gradients}).items():
        allowed = tolerance * max(np.abs(gradient).max(), 1)
        np.testing.assert_allclose(gradient, gradients[key], rtol=0, atol=allowed, err_msg=key)


def in_double_precision(path):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        if tensor.data_type == onnx.TensorProto.FLOAT:
            wide = onnx.numpy_helper.to_array(tensor).astype(np.float64)
            tensor.CopyFrom(onnx.numpy_helper.from_array(wide, tensor.name))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.DOUBLE
    onnx.save(model, path)
    return tj.onnx.load(path)


def resnet18(torch):
    nn = torch.nn

    def convolution(inputs, outputs, size, stride):
        layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return nn.Sequential(layer, nn.BatchNorm2d(outputs, momentum=None))

    class Block(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            first, second = (
                convolution(inputs, outputs, 3, stride),
                convolution(outputs, outputs, 3, 1),
            )
            self.path = nn.Sequential(first, nn.ReLU(), second)
            self.skip = convolution(inputs, outputs, 1, stride) if stride > 1 else nn.Identity()

        def forward(self, x):
            return torch.relu(self.path(x) + self.skip(x))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = [convolution(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
    model = nn.Sequential(*stem, *map(Block, widths, widths[1:]), *head)
    model(torch.randn(4, 3, 224, 224))  # gives the normalisations real statistics
    return model.eval()


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": False, "opset_version": 11, "dynamic_axes": {"images": {0: "batch"}}},
        {"dynamo": True, "external_data": True, "dynamic_shapes": [{0: "batch"}]},
    ],
    ids=["torchscript", "dynamo"],
)
def test_a_resnet_exported_from_pytorch(options, tmp_path):
    torch, path = pytest.importorskip("torch"), str(tmp_path / "resnet.onnx")
    pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    example = torch.randn(2, 3, 224, 224)
    torch.onnx.export(resnet18(torch), (example,), path, input_names=["images"], **options)
    graph, inputs = tj.onnx.load(path), {"images": example.numpy()[:1]}
    run = graph.compile()
    assert_matches_onnx_runtime(path, run, {"images": example.numpy()})
    assert_gradients_match_differences(graph, run, inputs, step=0.1)
    # In float32, another order of summation may put the input of some Relu on the other side of 0.
    wide = {"images": inputs["images"].astype(np.float64)}
    assert_fused_matches_halves(in_double_precision(path), wide, 1e-10)


def test_a_sentence_encoder():
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    graph = tj.onnx.load(path)
    run = graph.compile()
    for shape in (1, 5), (2, 16):
        tokens = np.random.default_rng(0).integers(1000, 20000, shape)
        mask = np.ones(shape, np.int64)
        mask[1:, 11:] = 0
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
        assert_matches_onnx_runtime(path, run, inputs)
    assert_gradients_match_differences(graph, run, inputs, step=1.0)
    assert_fused_matches_halves(graph, inputs, 1e-3)


def test_a_quantised_sentence_encoder():
    """The model rounds its activations to bytes, so its result jumps with their last bit.

    Most inputs match to float32's precision. In the others a byte has rounded the other way, and
    later layers spread that: ONNX Runtime with and without its optimisations then differs from
    itself by 2 to 3%. The quantisation itself moves the result by 16 to 21%.
    """
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # AVX2's sums saturate
    session, run = onnxruntime.InferenceSession(path, options), tj.onnx.load(path).compile()
    mask, errors = np.array([[1] * 5 + [0]]), []
    for tokens in np.random.default_rng(0).integers(1000, 20000, (20, *mask.shape)):
        inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
        (want,), (got,) = session.run(None, inputs), run(inputs).values()
        errors.append(np.linalg.norm(got - want) / np.linalg.norm(want))
    assert np.median(errors) < 1e-5
    assert max(errors) < 0.08


def test_a_voice():
    """The tolerance, 1e-4, is three steps of the 16-bit audio that is made from the samples.

    ONNX Runtime with and without its optimisations differs from itself by 5e-6.
    """
    hub = pytest.importorskip("huggingface_hub")
    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    path = hub.hf_hub_download("rhasspy/piper-voices", name)
    hello = np.array([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])
    inputs = {"input": hello, "input_lengths": np.array([15]), "scales": np.float32([0, 1, 0])}
    run = tj.onnx.load(path).compile()
    assert_matches_onnx_runtime(path, run, inputs)
    noisy = {**inputs, "scales": np.float32([0.667, 1, 0])}
    first, second = (run({**noisy, "@SEED": seed})["output"] for seed in (0, 1))
    assert np.abs(first - second).max() > 0.01
