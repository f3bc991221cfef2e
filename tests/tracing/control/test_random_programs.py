"""Generated loops of branches, exits, aliases and writes agree with plain NumPy on many paths."""

import random
import types
import warnings

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same

NUMBERS = ["v", "s", "t", "a[0]", "b[1]", "row[0]", "0.5", "1", "np.sin(s)", "a.sum()"]
NUMBERS += ["d['p']", "d['r'][0]", "box.q", "log[-1]"]
STATEMENTS = [
    "s = 0.5 * s + {n}",
    "t = np.tanh({n} * {n})",
    "s, t = t, s",
    "assert {n} < 1e9",
    "t = {n} if {c} else {n}",
    "s = max({n}, {n})",
    "a[k % 2] = np.cos({n})",
    "b[int(v > 0)] += 0.1 * {n}",
    "row *= 0.9",
    "d['p'] = 0.5 * d['p'] + {n}",
    "log[0] = np.sin({n})",
    "box.q = np.tanh({n})",
    "d['r'] = a",
    "a = np.tanh(a + b)",
    "a, b = b, a",
    "b = a if {c} else b",
    "b = a.copy()",
    "log.append({n})",
]
TESTS = ["{n} > {n}", "not v < 0.2", "v > 0 and {n} < 1", "-1 < {n} <= 0.7 or v > 1"]


def generate(rng):
    def fill(text):
        while "{c}" in text:
            text = text.replace("{c}", rng.choice(TESTS), 1)
        while "{n}" in text:
            text = text.replace("{n}", rng.choice(NUMBERS), 1)
        return text

    def block(depth, may_exit):
        lines = []
        for _ in range(rng.randint(1, 3)):
            kind = rng.random() if depth < 3 else 1
            if kind < 0.35:
                lines += [fill("if {c}:"), *block(depth + 1, may_exit)]
                if may_exit and kind < 0.07:
                    lines.append(f" {rng.choice(['break', 'continue', 'return s + x[1]'])}")
                if rng.random() < 0.5:
                    lines += ["else:", *block(depth + 1, may_exit)]
            elif kind < 0.42:
                u = f"u{depth}"
                lines += [f"{u} = abs(v)", f"while {u} > 0.4:", f" {u} = {u} * 0.5"]
                lines += block(depth + 1, True)
            else:
                lines.append(fill(rng.choice(STATEMENTS[: rng.choice([12, 12, 18])])))
        return [f" {line}" for line in lines]

    start = "s, t, a, b, m, log = 0.1, x[0], x[:2] * 1, np.ones(2), np.ones((2, 2)), [0.3]"
    start += "; d = {'p': 0.2, 'r': b * 2}; box.q = 0.4"
    end = "return s + 2 * t + a @ [3, 4] + b @ [5, 6] + m.sum() + sum(log) + d['p'] + box.q"
    body = [start, "row = m[1]", "for k in range(len(x)):", " v = x[k]", *block(1, True), end]
    return "\n ".join(["def f(x):", *body]) + "\n"


@pytest.mark.parametrize("seed", range(15))
def test_generated_program(seed, tmp_path):
    text, path, namespace = generate(random.Random(seed)), tmp_path / "program.py", {"np": np}
    namespace["box"] = types.SimpleNamespace()
    path.write_text(text)
    exec(compile(text, str(path), "exec"), namespace)
    f, rng = namespace["f"], np.random.default_rng(seed)
    g = tj.value_and_grad(f, backend="numpy")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", tj.PerformanceWarning)
        for _ in range(5):
            x, direction = rng.normal(size=(2, 5))
            value, gradient = g(x)
            assert_same(value, f(x))
            slope = (f(x + 1e-7 * direction) - f(x - 1e-7 * direction)) / 2e-7
            np.testing.assert_allclose(gradient @ direction, slope, 1e-4, 1e-5, err_msg=text)
