"""A ResNet and a transformer encoder, against ONNX Runtime and against finite differences."""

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
