"""Every program, compiled as written, against NumPy's value and finite differences."""

import copy
import dataclasses
import importlib
import pkgutil
import sys
from pathlib import Path

import numpy as np
import pytest

import tracejit as tj
from tests.programs.catalogue import PROGRAMS

FOLDER = Path(__file__).parent
STEP = 1e-6

for module in pkgutil.iter_modules([str(FOLDER)]):
    if not module.name.startswith("test_"):
        importlib.import_module(f"tests.programs.{module.name}")


def combine(function, tree, *others):
    """Apply a function leaf by leaf, insisting that the trees have one structure."""
    if dataclasses.is_dataclass(tree):
        assert all(type(other) is type(tree) for other in others)
        return type(tree)(**combine(function, vars(tree), *map(vars, others)))
    if isinstance(tree, dict):
        assert all(list(other) == list(tree) for other in others)
        return {key: combine(function, tree[key], *(o[key] for o in others)) for key in tree}
    if isinstance(tree, list | tuple):
        assert all(type(other) is type(tree) for other in others)
        items = [combine(function, *group) for group in zip(tree, *others, strict=True)]
        return getattr(tree, "_make", type(tree))(items)
    return function(tree, *others)


def displaced(point, direction, distance):
    def move(leaf, towards):
        moved = leaf + distance * towards
        return float(moved) if type(leaf) is float else moved

    return combine(move, point, direction)


def slope_along(gradient, direction):
    terms = []

    def add_term(part, towards):
        assert np.shape(part) == np.shape(towards)
        terms.append(np.sum(part * towards))

    combine(add_term, gradient, direction)
    return sum(terms)


def python_frames(function, *arguments):
    """The code object of each Python function that a call enters."""
    entered = []

    def record(frame, event, _):
        if event == "call":
            entered.append(frame.f_code)

    previous = sys.getprofile()
    sys.setprofile(record)
    try:
        function(*arguments)
    finally:
        sys.setprofile(previous)
    return entered


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_compiles_unchanged(name):
    objective, (point, *data) = PROGRAMS[name]()
    step = tj.value_and_grad(objective)
    rng = np.random.default_rng(0)
    for _ in range(2):
        before = copy.deepcopy((point, *data))
        value, gradient = step(point, *data)
        combine(np.testing.assert_array_equal, before, (point, *data))
        assert value == pytest.approx(objective(point, *data), rel=1e-8)

        direction = combine(lambda leaf: rng.normal(size=np.shape(leaf)), point)
        ahead, behind = (objective(displaced(point, direction, h), *data) for h in (STEP, -STEP))
        difference = (ahead - behind) / (2 * STEP)
        assert slope_along(gradient, direction) == pytest.approx(difference, rel=1e-5)

        entered = python_frames(step, displaced(point, direction, 1e-12), *data)
        own = [code.co_qualname for code in entered if Path(code.co_filename).parent == FOLDER]
        assert not own, "a warm call ran the program's code"
        point = displaced(point, direction, 1e-3)
