"""The module that backend="numba" prints: what it computes, and that it stands alone."""

import ast
import linecache
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

import tracejit as tj
from tests.schedule.random_graphs import random_case
from tests.schedule.test_random_graphs import machine
from tracejit.ops import interpret
from tracejit.runtime import numba_loops
from tracejit.runtime.cpu.host import Processor
from tracejit.runtime.executable import layout_of
from tracejit.transforms.pipeline import finish


def loss(w, x, labels):
    z = x @ w
    return np.mean(np.logaddexp(0, z)) - np.sum(z[labels])


def arguments():
    rng = np.random.default_rng(0)
    return rng.normal(size=8), rng.normal(size=(3000, 8)), np.array([0, -1, 5])


def step_of(compiled, *args):
    names = {}
    exec(compiled.explain(*args).source, names)
    return names["step"]


def test_the_source_is_loops_under_the_users_lines():
    report = tj.value_and_grad(loss, backend="numba").explain(*arguments())
    assert "@numba.njit" in report.source and "for start in range(0, 3000" in report.source
    assert (
        f"{os.path.basename(__file__)}:{loss.__code__.co_firstlineno + 1}  z = x @ w"
        in report.source
    )
    assert "# x2 is labels" in report.source
    assert "tracejit" not in [
        name.partition(".")[0]
        for node in ast.walk(ast.parse(report.source))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for name in [getattr(node, "module", node.names[0].name)]
    ]


@pytest.mark.parametrize(
    "text", ["\nimport os\n", "\rimport os #", '"""', "\\", "\0\x0c\u2028\udc80"]
)
def test_a_file_name_or_a_line_stays_in_its_comment(text):
    def source_for(name, line):
        names = {"np": np}
        exec("def f(x): return np.sum(x * x)", names)
        names["f"].__code__ = names["f"].__code__.replace(co_filename=name)
        with mock.patch.object(linecache, "getline", lambda *_: line):
            return tj.jit(names["f"], backend="numba").explain(np.ones(9)).source

    odd = source_for(f"a{text.replace(chr(0), '')}.py", f"fma({text}) x")
    assert ast.dump(ast.parse(odd.encode())) == ast.dump(ast.parse(source_for("a.py", "x")))
    assert "fma(" in odd


def test_results_and_errors_are_the_default_back_ends():
    w, x, labels = arguments()
    compiled = tj.value_and_grad(loss, backend="numba")
    value, gradient = compiled(w, np.asfortranarray(x), labels)
    np.testing.assert_allclose(value, loss(w, x, labels), 1e-12)
    np.testing.assert_allclose(gradient, tj.grad(loss, backend="numpy")(w, x, labels), 1e-10)
    with pytest.raises(IndexError, match="index 3005 is out of bounds"):
        compiled(w, np.asfortranarray(x), labels + 3000 * (labels == 5))


@pytest.mark.slow
def test_the_module_runs_where_tracejit_cannot_be_imported(tmp_path):
    def weighted(w, x, labels):
        return loss(w, x, labels) + np.sum(np.sin(np.linspace(0, 1, 3000)) * (x @ w))

    compiled = tj.value_and_grad(weighted, backend="numba")
    (tmp_path / "kept.py").write_text(compiled.explain(*arguments()).source, encoding="utf-8")
    np.savez(tmp_path / "data.npz", *arguments(), tj.grad(weighted, backend="numpy")(*arguments()))
    code = """
import sys
sys.modules["tracejit"] = sys.modules["scipy"] = None
import numpy as np, pytest, kept
w, x, labels, gradient = np.load("data.npz").values()
np.testing.assert_allclose(kept.step(w, x, labels)[1], gradient, 1e-10)
with pytest.raises(IndexError, match="index -3001 is out of bounds"):
    kept.step(w, x, labels - 3000)
with pytest.raises(ValueError, match="shape"):
    kept.step(w, x[1:], labels)
with pytest.raises(TypeError):
    kept.step(w, x, labels + 0.5)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.slow
def test_the_module_keeps_structural_zeros():
    slope = tj.grad(lambda x: np.sum(np.sqrt(x)[1:] * (x[1:] > 0)), backend="numba")
    x = np.array([-1.0, 0.0, 4.0])
    np.testing.assert_array_equal(step_of(slope, x)(x)[0], [0, 0, 0.25])


@pytest.mark.slow
def test_a_routine_in_a_loop_with_large_carries():
    def f(a, u):
        def advance(state, k):
            old, new = state
            return (new, np.sort(np.linalg.solve(a, new) - 0.5 * old) + k), np.fft.fft(new)[1]

        (_, last), waves = tj.scan(advance, (u, 2 * u), np.arange(5.0))
        return np.sum(last**2) + np.sum(np.abs(waves)) + np.sum(a @ a)

    rng = np.random.default_rng(0)
    a, u = rng.normal(size=(50, 50)) + 20 * np.eye(50), rng.normal(size=50)
    compiled = tj.grad(f, (0, 1), backend="numba")
    for got, want in zip(
        step_of(compiled, a, u)(a, u), tj.grad(f, (0, 1), backend="numpy")(a, u), strict=True
    ):
        np.testing.assert_allclose(got, want, 1e-9)


@pytest.mark.slow
def test_more_axes_than_python_can_nest_loops():
    x = np.random.default_rng(0).normal(size=(2,) * 21)
    deep = tj.jit(lambda x: tj.fori_loop(0, 2, lambda k, y: y.T * 2 + x, x), backend="numba")
    np.testing.assert_allclose(deep(x), (x.T * 2 + x).T * 2 + x)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("TRACEJIT_FUZZ", "5"))))
def test_random_graphs_agree_with_the_interpreter(seed):
    graph, arrays = random_case(seed)
    target = machine(seed)[1]
    with mock.patch.object(Processor, "target", lambda _: target):
        run = numba_loops.load(finish(graph), [layout_of(x) for x in arrays])
    for got, want in zip(run(*arrays), interpret(graph, arrays), strict=True):
        tolerance = 300 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1)
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
