"""Fit a straight line with a loss in plain NumPy, which `grad_jit` compiles with its gradient."""

import sys

import numpy as np

from tracejit import grad_jit

SLOPE, INTERCEPT = 2.0, -1.0
LEARNING_RATE = 0.3


@grad_jit
def loss(line, x, y):
    return np.mean((line["slope"] * x + line["intercept"] - y) ** 2)


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = SLOPE * x + INTERCEPT + rng.normal(scale=0.1, size=x.shape)

    line = {"slope": np.array(0.0), "intercept": np.array(0.0)}
    for step in range(101):
        value, gradient = loss.value_and_grad(line, x, y)
        for name in line:
            line[name] -= LEARNING_RATE * gradient[name]
        if step % 25 == 0:
            print(f"step {step:3}   loss {value:.4f}")

    print(f"y = {line['slope']:.3f} x {line['intercept']:+.3f}")
    if not np.allclose([line["slope"], line["intercept"]], np.polyfit(x, y, 1)):
        sys.exit("The line is not the least-squares one.")


if __name__ == "__main__":
    main()
