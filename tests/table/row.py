"""One row of the table of operations, and the samples that it is tried on.

    row(np.cumsum, real(3, 4), axis=1)
    row(np.tril, lambda x: (np.tril(x), np.tril(x, -1)), real(3, 4), skip="scalar")

A row names a function, then perhaps code that uses it, then the arguments. A sample or a plain
array is traced, and anything else is passed as it is. `test_table` derives all checks from that.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

VARIANTS = ("strided", "float32", "ints", "tied", "nan", "empty", "scalar")


@dataclass(frozen=True)
class Sample:
    """Random arrays. The elements of a `structured` one cannot be changed one by one."""

    shape: tuple[int, ...]
    draw: Callable
    structured: bool = False


def real(*shape, low=-2.0, high=2.0):
    return Sample(shape, lambda rng, shape: rng.uniform(low, high, shape))


def positive(*shape):
    return real(*shape, low=0.6, high=3.0)


def unit(*shape):
    return real(*shape, low=0.1, high=0.9)


def integers(*shape, low=0, high=5):
    return Sample(shape, lambda rng, shape: rng.integers(low, high, shape))


def booleans(*shape):
    def draw(rng, shape):
        return rng.permutation(np.arange(np.prod(shape, dtype=int)) % 3 != 1).reshape(shape)

    return Sample(shape, draw)


def complexes(*shape):
    return Sample(shape, lambda rng, shape: rng.uniform(-2, 2, (*shape, 2)) @ [1, 1j])


def definite(*shape):
    """Symmetric positive definite matrices: `definite(4)`, or `definite(2, 4)` for two of them."""

    def draw(rng, shape):
        root = rng.uniform(-1, 1, shape)
        return root @ root.mT + (1 + shape[-1]) * np.eye(shape[-1]) if shape else 2 + root

    return Sample((*shape, shape[-1]), draw, structured=True)


@dataclass(frozen=True)
class Row:
    function: object
    code: Callable
    arguments: tuple
    keywords: dict
    skip: frozenset
    smooth: bool
    tolerance: float
    rounds_to_float32: bool  # whether the library does so on the way to a float64 result

    @property
    def name(self):
        owner = getattr(self.function, "__self__", None)
        name = getattr(self.function, "__qualname__", None) or self.function.__name__
        owner = None if inspect.ismodule(owner) and "." in owner.__name__ else owner
        prefix = getattr(owner, "__name__", None) or getattr(owner, "name", None)
        return f"{prefix}.{self.function.__name__}" if prefix else name

    def traceable(self):
        """The row's code, as a function of its traced arguments alone."""
        code, keywords = self.code, self.keywords
        slots = tuple(_is_traced(x) for x in self.arguments)
        fixed = tuple(None if _is_traced(x) else x for x in self.arguments)

        def run(*arrays):
            given = list(arrays)
            args = [given.pop(0) if slot else x for slot, x in zip(slots, fixed, strict=True)]
            return code(*args, **keywords)

        return run

    def samples(self, variant=None, seed=0):
        """New arrays for the traced arguments, with the same contents for the same seed."""
        rng = np.random.default_rng(seed)
        traced = [x for x in self.arguments if _is_traced(x)]
        emptied = next((x.shape[0] for x in traced if isinstance(x, Sample) and x.shape), None)
        arrays = []
        for x in traced:
            if not isinstance(x, Sample):
                arrays.append(_changed(x.copy(), variant) if variant == "strided" else x.copy())
                continue
            if variant == "empty":
                x = replace(x, shape=tuple(0 if n == emptied else n for n in x.shape))
            array = np.asarray(x.draw(rng, () if variant == "scalar" else x.shape))
            kept = x.structured and variant in ("tied", "nan")
            arrays.append(array if kept else _changed(array, variant))
        return arrays


def row(
    function,
    /,
    *arguments,
    skip="",
    smooth=True,
    tolerance=1e-9,
    rounds_to_float32=False,
    **keywords,
):
    """`skip` lists the variants, and "vmap", that make no sense for this function.

    `smooth=False` drops the derivative checks. Other keywords go to the function.
    """
    skipped = frozenset(skip.split())
    assert skipped <= {*VARIANTS, "vmap"}, f"unknown variants in {skip!r}"
    has_code = bool(arguments) and callable(arguments[0])
    code, arguments = (arguments[0], arguments[1:]) if has_code else (function, arguments)
    return Row(function, code, arguments, keywords, skipped, smooth, tolerance, rounds_to_float32)


def _is_traced(x):
    return isinstance(x, Sample | np.ndarray)


def _changed(x, variant):
    kind = x.dtype.kind
    if variant == "strided" and x.ndim:
        spaced = np.empty([2 * n for n in x.shape], x.dtype, order="F")
        view = spaced[(slice(None, None, -2),) * x.ndim]
        view[...] = x
        return view
    if variant == "float32" and kind in "fc":
        return x.astype(np.float32 if kind == "f" else np.complex64)
    if variant == "ints" and kind == "f":
        return np.array(np.rint(x), np.int64)
    if variant == "tied" and kind in "fc" and x.size:
        x.flat[1::2] = x.flat[0]
    if variant == "nan" and kind in "fc" and x.size:
        x.flat[x.size // 2] = np.nan
    return x
