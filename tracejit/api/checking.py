"""`check_grads`: derivatives against central differences, along random directions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracejit.api.compiled import Compiled
from tracejit.api.derivatives import jvp, vjp
from tracejit.api.wrappers import Function
from tracejit.tracing import trees
from tracejit.tracing.array.compounds import Labelled
from tracejit.tracing.capture.interface import Capture
from tracejit.tracing.labelled.calls import is_labelled

# For each precision: the step, and the tolerance.
_DEFAULTS = {np.dtype(np.float32): (1e-2, 5e-3), np.dtype(np.float64): (1e-5, 1e-5)}


def check_grads(
    f: Function,
    args: Sequence[Any],
    order: int = 1,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise AssertionError unless the derivatives of `f` at `args` match finite differences.

    Each derivative up to `order` is taken in each of `modes`. The graphs are interpreted.
    """
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise ValueError(f"modes must be one or both of 'fwd' and 'rev', not {modes!r}")
    if order < 1:
        raise ValueError(f"order must be at least 1, not {order!r}")
    rng = np.random.default_rng(0)

    def random_like(tree: Any) -> Any:
        def draw(x: Any) -> Any:
            real, imaginary = rng.standard_normal((2, *x.shape))
            return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

        return _map(draw, tree)

    def check(function: Function, point: Any, order: int, name: str) -> None:
        value, direction = Compiled(function, backend="numpy"), random_like(point)
        result = value(*_map(np.array, point))
        dtypes = [x.dtype for x in _arrays((point, result)) if x.dtype.kind in "fc"]
        step, tolerance = max(_DEFAULTS[np.finfo(dtype).dtype] for dtype in dtypes)
        step = eps or step
        ahead, behind = (
            value(*_map(lambda x, v, h=h: x + h * v, point, direction)) for h in (step, -step)
        )
        slope = _map(
            lambda a, b: (a - b) / (2 * step) if a.dtype.kind in "fc" else a & 0, ahead, behind
        )
        for mode in modes:
            seed = direction if mode == "fwd" else random_like(result)
            derivative = Compiled(function, _push if mode == "fwd" else _pull, backend="numpy")
            found, wanted = derivative(_map(np.array, point), seed), slope
            if mode == "rev":
                found, wanted = _dot(found, direction), _dot(seed, slope)
            label = f"{mode} of {name}"
            for got, want in zip(_arrays(found), _arrays(wanted), strict=True):
                np.testing.assert_allclose(
                    got,
                    want,
                    rtol=tolerance if rtol is None else rtol,
                    atol=tolerance if atol is None else atol,
                    equal_nan=False,
                    err_msg=f"{label} differs from finite differences",
                )
            if order > 1:
                # The seed is held fixed, since a derivative is linear in it.
                check(Compiled(derivative, _With(seed)), point, order - 1, label)

    held = {k: x for k, x in enumerate(args) if is_labelled(x)}
    leaves, structure = trees.flatten(tuple(x for k, x in enumerate(args) if k not in held))
    start = structure.build(float(x) if type(x) is int else x for x in leaves)
    if not leaves or any(x.dtype.kind not in "fc" for x in _arrays(start)):
        raise TypeError("check_grads differentiates all of args, so each must be floating-point")
    check(Compiled(f, _Unlabelled(held)), start, order, getattr(f, "__name__", "the function"))


class _Unlabelled:
    """Data frames and their kin are held fixed as arguments, and are their arrays as results."""

    def __init__(self, held: dict[int, Any]) -> None:
        self._held = held

    def __call__(self, function: Function, *point: Any) -> Any:
        capture, args = Capture.current(), list(point)
        for k, item in self._held.items():
            args.insert(k, capture.mirror(item, capture.script.fixed(item, f"args[{k}]")))
        result = function(*args)
        is_plain = not any(issubclass(type(x), Labelled) for x in trees.walk(result))
        return result if is_plain else trees.flatten(result)[0]


class _With:
    def __init__(self, seed: Any) -> None:
        self._seed = seed

    def __call__(self, derivative: Function, *point: Any) -> Any:
        return derivative(point, self._seed)


def _push(function: Function, point: Any, tangents: Any) -> Any:
    return jvp(function, point, tangents)[1]


def _pull(function: Function, point: Any, cotangent: Any) -> Any:
    return vjp(function, *point)[1](cotangent)


def _arrays(tree: Any) -> list[Any]:
    return [np.asarray(x) for x in trees.flatten(tree)[0]]


def _map(function: Function, *forest: Any) -> Any:
    return trees.flatten(forest[0])[1].build(map(function, *map(_arrays, forest)))


def _dot(first: Any, second: Any) -> float:
    pairs = zip(_arrays(first), _arrays(second), strict=True)
    return sum(float(np.vdot(x, y).real) for x, y in pairs)
