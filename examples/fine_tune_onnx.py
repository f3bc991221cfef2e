"""Fine-tune an ONNX model on a task that has drifted, and write the new weights back.

The example builds its own model: a small convolutional network that tells whether the stripes in a
noisy image run across or down. It is then taught to tell the two diagonals apart. It needs the onnx
package: pip install 'tracejit[onnx]'.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx

import tracejit as tj

SIDE = 12
BATCH = 32
STEPS = 300
LEARNING_RATE = 0.1
REQUIRED_ACCURACY = 0.95
STRAIGHT, DIAGONAL = (0, 90), (45, 135)

NETWORK = f"""
<ir_version: 10, opset_import: ["": 18]>
stripes (float[batch, 1, {SIDE}, {SIDE}] images) => (float[batch, 2] logits) {{
    edges = Conv(images, filters)
    active = Relu(edges)
    pooled = GlobalAveragePool(active)
    features = Flatten(pooled)
    logits = Gemm(features, weights, bias)
}}
"""


def write_model(path, rng):
    """Two filters that find horizontal edges, two that find vertical ones, and a vote."""
    edge = np.outer([1, 0, -1], [1, 1, 1]) / 3
    filters = np.stack([edge, -edge, edge.T, -edge.T])[:, None]
    params = {
        "filters": filters + rng.normal(scale=0.02, size=filters.shape),
        "weights": np.repeat([[1, -1], [-1, 1]], 2, axis=0),
        "bias": np.zeros(2),
    }
    model = onnx.parser.parse_model(NETWORK)
    for name, array in params.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(array), name))
    onnx.save(model, path)


def write_params(path, params):
    model = onnx.load(path)
    for tensor in model.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(params[tensor.name], tensor.name))
    onnx.save(model, path)


def stripes(rng, count, angles):
    labels = rng.integers(2, size=count)
    angle = np.radians(angles)[labels].reshape(count, 1, 1, 1)
    rows, columns = np.indices((SIDE, SIDE))
    phase = rng.uniform(0, 2 * np.pi, angle.shape)
    waves = np.sin(1.2 * (rows * np.cos(angle) + columns * np.sin(angle)) + phase)
    return np.float32(waves + rng.normal(scale=0.5, size=waves.shape)), labels


def accuracy(path, images, labels):
    logits = tj.onnx.load(path).compile()({"images": images})["logits"]
    return np.mean(logits.argmax(axis=1) == labels)


def fine_tune(graph, rng):
    model = graph.compile()

    def loss(params, images, labels):
        return tj.nn.cross_entropy(model({**params, "images": images})["logits"], labels)

    @tj.jit
    def step(params, images, labels):
        gradients = tj.grad(loss)(params, images, labels)
        return {name: params[name] - LEARNING_RATE * gradients[name] for name in params}

    params = graph.params
    for _ in range(STEPS):
        params = step(params, *stripes(rng, BATCH, DIAGONAL))
    return params


def main():
    rng = np.random.default_rng(0)
    held_out = stripes(rng, 500, DIAGONAL)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "stripes.onnx")
        write_model(path, rng)
        print(f"straight stripes: {accuracy(path, *stripes(rng, 500, STRAIGHT)):.1%}")
        print(f"diagonal stripes, before fine-tuning: {accuracy(path, *held_out):.1%}")
        write_params(path, fine_tune(tj.onnx.load(path), rng))
        after = accuracy(path, *held_out)
    print(f"diagonal stripes, after fine-tuning: {after:.1%}")
    if after < REQUIRED_ACCURACY:
        sys.exit(f"The accuracy is below {REQUIRED_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
