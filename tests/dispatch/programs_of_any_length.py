"""Losses whose data change length. Each takes `w` of shape (8,), `x` (n, 8) and `y` (n,)."""

import numpy as np
from scipy import special

HIDDEN = np.cos(np.arange(8.0 * 32)).reshape(8, 32)
SIDE = np.cos(np.arange(64.0)).reshape(8, 8)


def arguments(n, dtype=float):
    random = np.random.default_rng(n)
    return [random.normal(size=shape).astype(dtype) for shape in (8, (n, 8), n)]


def regression(w, x, y):
    z = x @ w
    return np.mean(np.logaddexp(0, z) - y * z)


def network(w, x, y):
    return np.sum((np.tanh((x * w) @ HIDDEN) @ HIDDEN[0] - y) ** 2) / (1 + len(y))


def classifier(w, x, y):
    scores, labels = (x * w) @ SIDE, (np.abs(y) * 2).astype(int) % 8
    return np.sum(special.logsumexp(scores, axis=1) - scores[np.arange(len(y)), labels])


def batch_norm(w, x, y):
    return np.sum(np.tanh((x * w - x.mean(0)) / np.sqrt(x.var(0) + 1)) * y[:, None])


def differences(w, x, y):
    z = x @ w
    return np.sum(np.diff(z) ** 2) + np.sum(z[2:] * y[:-2]) + z[-1] * z[0] + z[::-1] @ y


def folds(w, x, y):
    z, half = x @ w, len(y) // 2
    return np.sum((z - y)[:half] ** 2) + np.sum(np.concatenate([z[half:], y[::3], [1.0]]) ** 2)


def running_sum(w, x, y):
    return np.sum(np.sin(np.cumsum(x @ w)) * np.linspace(0, 1, len(y))) + np.max(y * w[0])


def pairs(w, x, y):
    z = x[:, 0] * w[0]
    return np.sum(np.exp(-((z[:, None] - y) ** 2)))


def attention(w, x, y):
    return np.sum((special.softmax((x * w) @ x.T, axis=1) @ x) ** 2)


def flattened(w, x, y):
    return np.sum(np.sin((x * w).ravel()[1:])) + np.sum(np.cos((x * w).T.reshape(-1, 2))[:, 0])


def masked(w, x, y):
    return np.sum((x[y > 0] @ w) ** 2) / (1 + np.sum(y > 0))


def ranks(w, x, y):
    return np.sort(x @ w) @ y


def phases(w, x, y):
    return np.abs(np.sum(np.exp(1j * (x @ w)) * y)) ** 2


def groups(w, x, y):
    return np.sum(np.bincount((np.abs(y) * 3).astype(int) % 6, x @ w, 6) ** 2)


def gaussian_process(w, x, y):
    kernel = np.exp(-((x[:, :1] - x[:, 0]) ** 2) * w[0] ** 2) + np.eye(len(y))
    return y @ np.linalg.solve(kernel, y)


def volatility(w, x, y):
    variance, total = 1.0, 0.0
    for t in range(1, len(y)):
        variance = 0.1 + w[0] ** 2 * y[t - 1] ** 2 + 0.5 * np.tanh(w[1]) ** 2 * variance
        total += np.log(variance) + y[t] ** 2 / variance
    return total


def recurrent(w, x, y):
    state, outputs = np.zeros(8), [0.0]
    for row in x:
        state = np.tanh(SIDE @ state * 0.1 + row * w)
        outputs.append(state[0])
    return np.sum((np.array(outputs)[1:] - y) ** 2)


def smoothing(w, x, y):
    level = np.zeros(len(y))
    for t in range(1, len(y)):
        level[t] = (
            0.5 * np.tanh(w[0] * level[t - 1]) + y[t] if y[t] > 0 else w[1] * level[t - 1] / 9
        )
    return np.sum(level**2)


PROGRAMS = {name: f for name, f in globals().items() if getattr(f, "__module__", None) == __name__}
del PROGRAMS["arguments"]
