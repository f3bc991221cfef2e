"""Fit a straight line with an explicit graph: trace it, append its gradients, compile it."""

import sys

import numpy as np

import tracejit as tj

SLOPE, INTERCEPT = 2.5, -1.0
STEPS = 200
LEARNING_RATE = 0.3

line = {"slope": np.zeros(()), "intercept": np.zeros(())}


def loss(x, y):
    return np.mean((line["slope"] * x + line["intercept"] - y) ** 2)


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = SLOPE * x + INTERCEPT + rng.normal(scale=0.1, size=x.shape)

    graph = tj.trace(loss, x, y).append_backward(no_grad=["x", "y"])
    print(graph, end="\n\n")

    step = graph.compile()
    for _ in range(STEPS):
        results = step({"x": x, "y": y})
        for name, param in graph.params.items():
            param -= LEARNING_RATE * results[f"{name}@GRAD"]

    fitted = [line["slope"], line["intercept"]]
    print(f"slope {fitted[0]:.3f}, intercept {fitted[1]:.3f}, loss {results['out']:.4f}")
    if not np.allclose(fitted, np.polyfit(x, y, 1)):
        sys.exit("The fit differs from the least-squares line.")


if __name__ == "__main__":
    main()
