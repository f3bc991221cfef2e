"""Pins the public names and their signatures. A difference here is a change that users will see."""

import inspect
import subprocess
import sys
from pathlib import Path

import numpy as np

import tracejit as tj
from tracejit.api.compiled import Options
from tracejit.dispatch.report import Report

PINNED = Path(__file__).with_name("public_api.txt")
UNPINNED = set(dir(np.ndarray))  # the methods of arrays are NumPy's to pin


def signature(function):
    """Without annotations, whose text differs from one Python to the next."""
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values()]
    return found.replace(parameters=bare, return_annotation=found.empty)


def members(name, item):
    for member, value in inspect.getmembers_static(item):
        if not member.startswith("_") and member not in UNPINNED:
            yield f"{name}.{member}{signature(value) if inspect.isfunction(value) else ''}"


def describe(name, item):
    if inspect.ismodule(item):
        for member in sorted(item.__all__):
            yield from describe(f"{name}.{member}", getattr(item, member))
    elif inspect.isclass(item) and issubclass(item, BaseException):
        yield f"{name}: {item.__base__.__name__}"
    else:
        yield f"{name}{signature(item)}"
        if inspect.isclass(item):
            yield from members(name, item)


def public_api():
    compiled = tj.grad_jit(lambda x: x)
    yield from describe("tj", tj)
    yield from members("compiled", type(compiled))
    yield f"options: {', '.join(Options.__annotations__)}"
    yield f"cache_info: {', '.join(compiled.cache_info()._fields)}"
    yield f"report: {', '.join(inspect.signature(Report).parameters)}"


def test_names_and_signatures():
    assert list(public_api()) == PINNED.read_text().splitlines()


def test_importing_loads_no_heavy_or_optional_package():
    heavy = {"scipy", "numba", "llvmlite", "dask", "distributed", "onnx", "cupy", "graphviz"}
    code = "import sys, tracejit; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PINNED.parents[1], text=True)
    assert "tracejit.dask" in loaded.split() and heavy.isdisjoint(loaded.split())


def test_a_gradient_with_no_library_routine_starts_neither_numba_nor_scipy():
    code = "import sys, numpy, tracejit; tracejit.grad(numpy.tanh)(1.0); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PINNED.parents[1], text=True)
    assert "llvmlite" in loaded.split() and {"numba", "scipy"}.isdisjoint(loaded.split())
