"""Train two stages of convolution and pooling to read handwritten digits, then save and reload it.

The images are the copy that scikit-learn bundles of "Optical Recognition of Handwritten Digits",
by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

import tracejit as tj
from tracejit import nn

CHANNELS = 16, 32
BATCH = 32
EPOCHS = 20
HELD_OUT = 389
REQUIRED_ACCURACY = 0.97

optimizer = tj.optim.adam(learning_rate=0.005)


def predict(params, images):
    for filters, bias in params["stages"]:
        responses = nn.conv2d(images, filters, padding=1) + bias[:, None, None]
        images = nn.max_pool2d(nn.relu(responses), 2)
    weights, bias = params["readout"]
    return images.reshape(len(images), -1) @ weights + bias


def loss(params, images, labels):
    return nn.cross_entropy(predict(params, images), labels)


@tj.jit
def train_step(params, state, images, labels):
    """The loss, its gradient and Adam's update, compiled as one."""
    value, gradient = tj.value_and_grad(loss)(params, images, labels)
    return value, *optimizer.update(params, gradient, state)


def initial_params(rng):
    def layer(shape, inputs, outputs):
        weights = rng.normal(scale=np.sqrt(2 / inputs), size=shape)
        return weights.astype(np.float32), np.zeros(outputs, np.float32)

    first, second = CHANNELS
    stages = [layer((first, 1, 3, 3), 9, first), layer((second, first, 3, 3), 9 * first, second)]
    return {"stages": stages, "readout": layer((4 * second, 10), 4 * second, 10)}


def main():
    rng = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 1, 8, 8)
    test, training = np.split(rng.permutation(len(images)), [HELD_OUT])
    print("Data: Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, UCI)")

    params = initial_params(rng)
    state = optimizer.init(params)
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for batch in rng.permutation(training).reshape(-1, BATCH):
            value, params, state = train_step(params, state, images[batch], labels[batch])
            losses.append(value)
        if epoch == 1 or epoch % 5 == 0:
            print(f"epoch {epoch:2}   loss {np.mean(losses):.4f}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "digits.npz")
        tj.save({"params": params, "state": state}, path)
        params = tj.load(path)["params"]

    accuracy = np.mean(tj.jit(predict)(params, images[test]).argmax(axis=1) == labels[test])
    print(f"Accuracy on {len(test)} unseen images  {accuracy:.1%}")
    if accuracy < REQUIRED_ACCURACY:
        sys.exit(f"The accuracy is under {REQUIRED_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
