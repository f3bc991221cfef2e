"""Train a small network, written in plain NumPy, to read handwritten digits.

The images are the copy that scikit-learn bundles of "Optical Recognition of Handwritten Digits",
by E. Alpaydin and C. Kaynak, from the UCI Machine Learning Repository.
"""

import statistics
import sys
import time

import numpy as np
from sklearn.datasets import load_digits

from tracejit import grad_jit

HIDDEN = 64
BATCH = 64
EPOCHS = 40
HELD_OUT = 389
LEARNING_RATE = 0.3
REQUIRED_ACCURACY = 0.95


def predict(params, images):
    hidden = np.tanh(images @ params["w1"] + params["b1"])
    return hidden @ params["w2"] + params["b2"]


@grad_jit
def loss(params, images, labels):
    scores = predict(params, images)
    scores = scores - scores.max(axis=1, keepdims=True)
    log_probabilities = scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))
    return -log_probabilities[np.arange(len(labels)), labels].mean()


def initial_params(rng):
    params = {
        "w1": rng.normal(size=(64, HIDDEN)) / np.sqrt(64),
        "b1": np.zeros(HIDDEN),
        "w2": rng.normal(size=(HIDDEN, 10)) / np.sqrt(HIDDEN),
        "b2": np.zeros(10),
    }
    return {name: array.astype(np.float32) for name, array in params.items()}


def train(params, images, labels, rng):
    """Run gradient descent on `params` in place. Return the seconds that each gradient took."""
    seconds = []
    for epoch in range(1, EPOCHS + 1):
        losses = []
        for batch in rng.permutation(len(images)).reshape(-1, BATCH):
            batch_images, batch_labels = images[batch], labels[batch]
            start = time.perf_counter()
            value, gradient = loss.value_and_grad(params, batch_images, batch_labels)
            seconds.append(time.perf_counter() - start)
            losses.append(value)
            for name in params:
                params[name] -= LEARNING_RATE * gradient[name]
        if epoch == 1 or epoch % 10 == 0:
            print(f"epoch {epoch:2}   loss {np.mean(losses):.4f}", flush=True)
    return seconds


def main():
    rng = np.random.default_rng(0)
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16 - 0.5).astype(np.float32)
    test, training = np.split(rng.permutation(len(images)), [HELD_OUT])
    print("Data: Optical Recognition of Handwritten Digits (E. Alpaydin and C. Kaynak, UCI)")
    print(f"Training on {len(training)} images of 8 by 8 pixels, {BATCH} at a time\n")

    params = initial_params(rng)
    first, *warm = train(params, images[training], labels[training], rng)

    report = loss.value_and_grad.explain(params, images[:BATCH], labels[:BATCH])
    print(f"\nKernels of a step, which uses {report.scratch_bytes:,} bytes of scratch:")
    for kernel in report.kernels:
        print(f"  {kernel}")

    accuracy = np.mean(predict(params, images[test]).argmax(axis=1) == labels[test])
    print(f"\nFirst step, with compilation   {first:.2f} s")
    print(f"Value and gradient of a batch  {statistics.median(warm) * 1e6:.1f} us (median)")
    print(f"Accuracy on {len(test)} unseen images  {accuracy:.1%}")
    if accuracy < REQUIRED_ACCURACY:
        sys.exit(f"The accuracy is under {REQUIRED_ACCURACY:.0%}.")


if __name__ == "__main__":
    main()
