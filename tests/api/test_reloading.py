"""IPython's `%autoreload` updates what was imported by name, decorated or not."""

import importlib
import sys

import pytest

import tracejit as tj

autoreload = pytest.importorskip("IPython.extensions.autoreload")

SOURCE = """
import functools
import tracejit as tj

jit = functools.partial(tj.jit, backend="numpy")

@jit
def scaled(x, offset={n}):
    return {n} * x + offset

@tj.grad_jit(argnums={n} % 2, backend="numpy")
def loss(x, y):
    return {n} * x * y

{decorator}
def sometimes(x):
    return {n} * x

@tj.custom_vjp
def ruled(x):
    return {n} * x

ruled.defvjp(lambda x: (ruled(x), None), lambda _, g: ({n}0 * g,))

class Model:
    @tj.grad_jit(backend="numpy")
    def method(self, x):
        return {n} * x

    @staticmethod
    @jit
    def static(x):
        return {n} * x

    @jit
    @classmethod
    def of_class(cls, x):
        return {n} * x
"""


@pytest.mark.parametrize("decorators", [("@jit", ""), ("", "@jit")])
def test_old_names_run_the_new_code(decorators, tmp_path, monkeypatch):
    path = tmp_path / "reloaded_model.py"
    path.write_text(SOURCE.format(n=2, decorator=decorators[0]))
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setitem(sys.modules, path.stem, None)
    del sys.modules[path.stem]
    module = importlib.import_module(path.stem)
    old, model = dict(vars(module)), module.Model()
    slope, outer = old["loss"].grad, tj.grad(old["ruled"], backend="numpy")
    held = [old["scaled"], old["sometimes"], old["ruled"], outer, model.method, model.method.grad]

    def results():
        others = [model.static(1.0), model.of_class(1.0), old["loss"](1.0, 7.0), slope(1.0, 7.0)]
        return [f(1.0) for f in held] + others

    assert results() == [4, 2, 2, 20, 2, 2, 2, 2, 14, 14]
    path.write_text(SOURCE.format(n=3, decorator=decorators[1]))
    autoreload.superreload(module, importlib.reload, {})
    assert results() == [6, 3, 3, 30, 3, 3, 3, 3, 21, 3]
