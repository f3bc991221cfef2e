"""Plain Python loops, each a function of a vector of 60 numbers, and the scans that they become."""

import numpy as np

PROGRAMS = {}


def program(scans):
    def register(function):
        PROGRAMS[function.__name__] = function, scans
        return function

    return register


@program(scans=1)
def running_total(x):
    total = 0.0
    for k, value in enumerate(x):
        total += np.log1p(value * value) / (k + 1)
    return total


@program(scans=1)
def appended_and_stacked(x):
    state, path = x[:2], []
    for a, b in zip(x, x[::-1], strict=True):
        state = state + 0.1 * np.sin(state[::-1] * a) - 0.01 * b
        path.append(state)
    return np.stack([x[:2], *path], axis=1) ** 2 * np.arange(61)


@program(scans=1)
def next_element(x):
    y = np.zeros_like(x)
    y[0] = x[0]
    for t in range(len(x) - 1):
        y[t + 1] = 0.9 * np.tanh(y[t]) + x[t] ** 2
    return np.sum(y * x)


@program(scans=1)
def three_steps_back(x):
    history = [x[0], x[1] * 2, x[2]]
    for value in x[3:]:
        history.append(0.5 * history[-1] - 0.2 * history[-3] + value)
    return history[-1] * history[-2] + history[20]


@program(scans=1)
def called_twice_each(x):
    def f(u):
        return np.sin(u) + x[0]

    def g(u):
        return u * x[1]

    u = x[:3]
    for _ in range(40):
        u = g(g(f(f(u))))
    return np.sum(u)


@program(scans=1)
def irregular_order(x):
    y = x.copy()
    for k in [7 * i * i % 57 for i in range(50)]:
        y[k : k + 3] += np.cos(y[59 - k]) * (k / 9)
    return np.sum(y * y)


@program(scans=1)
def columns_and_strides(x):
    grid = np.outer(x[:5], x[:40]).reshape(5, 20, 2)
    for t in range(1, 20):
        grid[1:4, t, ::-1] = np.tanh(grid[::2, t - 1] + grid[3:0:-1, t]) * 0.7 + 0.1
    return np.sum(grid**2)


@program(scans=2)
def nested(x):
    u = x[:20].copy()
    for t in range(12):
        gain = np.cos(u[0] * x[t])
        for i in range(1, 20):
            u[i] = 0.5 * u[i] + gain * u[i - 1] * 0.3 + 0.01 * t * i
    return np.sum(u * u)


@program(scans=3)
def matrix_product_by_elements(x):
    a = np.outer(x[:24], x[24:48])
    total = 0.0
    for i in range(6):
        row = 0.0
        for j in range(8):
            inner = x[j]
            for k in range(24):
                inner = inner + a[i, k] * a[k, j]
            row = row + np.sin(inner)
        total = total + row * row
    return total


@program(scans=1)
def triangular(x):
    total = 0.0
    for i in range(14):
        for j in range(i):
            total += np.exp(-((x[i] - x[j]) ** 2))
    return total


@program(scans=3)
def state_in_a_list(x):
    cells = list(x[:30])
    for _ in range(12):
        cells = [0.5 * np.sin(cell) + 0.1 * cell for cell in cells]
    return np.sum(np.stack(cells) * x[30:])


@program(scans=1)
def ring_of_three(x):
    cells = list(x[:3])
    for _ in range(60):
        cells = [np.sin(cells[(k + 1) % 3]) + 0.5 * cells[k] for k in range(3)]
    return cells[0] * cells[1] + cells[2]


@program(scans=1)
def every_other_step(x):
    level = x[0]
    for t in range(60):
        level = np.sin(level) + x[t] if t % 2 else level * 0.5 - x[t]
    return level


@program(scans=1)
def signed_zeros(x):
    total = x[0]
    for zero in [0.0, -0.0] * 20:
        total = total * 0.9 + np.copysign(x[1], zero)
    return total


@program(scans=2)
def forward_substitution(x):
    y, lower = x[:40].copy(), np.outer(x, x[::-1])
    for i in range(40):
        rest = y[i]
        for j in range(i):
            rest -= lower[i, j] * y[j] / (i + j)
        y[i] = np.sin(rest)
    return y


@program(scans=2)
def ragged_with_one_constant_run(x):
    total = 0.0
    for i, length in enumerate([20, 23, 21, 400, *[22, 25, 20] * 8]):
        level = x[i]
        for j in range(length):
            level = np.sin(level * (0.5 if length == 400 else j / 20) + x[i]) * x[1]
        total = total + level
    return total


@program(scans=7)
def cholesky_by_elements(x):
    size = 14
    matrix, factor = np.outer(x[:size], x[:size]) + 9 * np.eye(size), np.zeros((size, size))
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= factor[i, k] * factor[j, k]
            factor[i, j] = np.sqrt(rest) if i == j else rest / factor[j, j]
    return factor
