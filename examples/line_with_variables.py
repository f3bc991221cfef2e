"""Fit a straight line by define-by-run: compute with Parameters, then call `backward`."""

import sys

import numpy as np

from tracejit import Parameter

SLOPE, INTERCEPT = 2.0, -1.0
LEARNING_RATE = 0.3


def main():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 200)
    y = SLOPE * x + INTERCEPT + rng.normal(scale=0.1, size=x.shape)

    slope, intercept = Parameter(0.0, "slope"), Parameter(0.0, "intercept")
    for step in range(101):
        loss = np.mean((slope * x + intercept - y) ** 2)
        loss.backward()
        for param in (slope, intercept):
            param.data -= LEARNING_RATE * param.grad.data
            param.zero_grad()
        if step % 25 == 0:
            print(f"step {step:3}   loss {loss:.4f}")

    print(f"y = {slope:.3f} x {intercept:+.3f}")
    if not np.allclose([slope.data, intercept.data], np.polyfit(x, y, 1)):
        sys.exit("The line is not the least-squares one.")


if __name__ == "__main__":
    main()
