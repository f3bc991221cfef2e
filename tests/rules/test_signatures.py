"""Each rule takes the parameters of its function, in the releases that are installed."""

import importlib
import inspect
import pkgutil
from contextlib import suppress

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import tracejit as tj
from tests.comparison import assert_agrees
from tracejit import rules
from tracejit.tracing.array.registry import RULES

# A call that passes one of these is refused.
UNSUPPORTED = {
    "array": {"ndmax"},
    "fftfreq": {"xp"},
    "rfftfreq": {"xp"},
    "logm": {"disp"},
    "sqrtm": {"disp", "blocksize"},
    "ndarray.setflags": {"align", "uic"},
    "shares_memory": {"max_work"},
    "may_share_memory": {"max_work"},
    # Only the signatures of NumPy 2.3 show these.
    "complex128": {"real", "imag"},
    "reshape": {"newshape"},
    **{f"{a}{b}": {"interpolation"} for a in ("", "nan") for b in ("percentile", "quantile")},
}


def unmatched(function, composite):
    """The parameters that the composite lacks, or has in another place."""
    theirs, ours = (list(inspect.signature(f).parameters.values()) for f in (function, composite))
    places = [x.name for x in ours if x.kind <= x.POSITIONAL_OR_KEYWORD]
    names = {x.name for x in ours if x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)}
    kinds = {x.kind for x in ours}
    for place, x in enumerate(theirs):
        if x.name == "self" or x.kind in (x.VAR_POSITIONAL, x.VAR_KEYWORD):
            continue
        has_name = x.kind is x.POSITIONAL_ONLY or x.name in names or x.VAR_KEYWORD in kinds
        if x.kind is x.KEYWORD_ONLY:
            has_place = True
        elif place < len(places):
            has_place = x.kind is x.POSITIONAL_ONLY or places[place] == x.name
        else:
            has_place = x.VAR_POSITIONAL in kinds
        if not (has_name and has_place):
            yield x.name


def test_every_rule_takes_the_parameters_of_its_function():
    for module in pkgutil.iter_modules(importlib.import_module("tracejit.rules.scipy").__path__):
        with suppress(ModuleNotFoundError):
            importlib.import_module(f"scipy.{module.name}")
    rules.load_rules()
    missing = {}
    for function, composite in list(RULES.items()):
        name = getattr(function, "__qualname__", "")
        is_called_by_name = not name.rpartition(".")[2].startswith("_")
        if is_called_by_name and not isinstance(function, np.ufunc):
            with suppress(TypeError, ValueError):  # it has no signature
                missing[name] = set(unmatched(function, composite)) - UNSUPPORTED.get(name, set())
    assert len(missing) > 700
    assert {name: names for name, names in missing.items() if names} == {}


def test_the_comparison_notices_a_new_a_moved_and_a_renamed_parameter():
    assert [*unmatched(lambda a, *, new: 0, lambda a: 0)] == ["new"]
    assert [*unmatched(lambda a, b, c: 0, lambda a, c, b: 0)] == ["b", "c"]
    assert [*unmatched(lambda a, /, b: 0, lambda x, y: 0)] == ["b"]


def needs(function, parameter):
    is_absent = parameter not in inspect.signature(function).parameters
    return pytest.mark.skipif(is_absent, reason=f"this release has no `{parameter}`")


@needs(np.sort, "descending")
@pytest.mark.parametrize("dtype", ["float64", "int8", "uint8", "bool"])
def test_descending_sorts(dtype):
    special = [np.nan, -np.inf] if dtype == "float64" else [-128, 127]
    x = np.array([[1, 0, 3, 1, *special], [*special, 0, 0, 2, 0]]).astype(dtype)

    def sorts(x):
        own = x.copy()
        own.sort(0, descending=True)
        return own, np.sort(x, descending=True), x.argsort(stable=True, descending=True)

    assert_agrees(sorts, lambda: [x.copy()], 0)
    largest = tj.grad(lambda x: np.sort(x, descending=True)[0], backend="numpy")
    assert largest(np.array([1.0, 3.0, 2.0])).tolist() == [0, 1, 0]


@needs(scipy.linalg.eigvals, "overwrite_b")
def test_eigvals_with_overwrite_b():
    function = lambda a: scipy.linalg.eigvals(a, None, False, True, True)
    assert_agrees(function, lambda: [np.array([[2.0, 1], [0, 3]])], 1e-12)


@needs(scipy.stats.boxcox, "nan_policy")
def test_boxcox_with_a_nan_policy():
    function = lambda x: scipy.stats.boxcox(x, 0.5, nan_policy="omit")
    assert_agrees(function, lambda: [np.array([2.0, np.nan])], 1e-12)
