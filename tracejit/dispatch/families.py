"""The compiled code that one function's graphs share, where they differ only in lengths.

The first graph with some skeleton is compiled for its own shapes. The second shows what varies, and
is compiled in general form, for a *size class*: all lengths up to a bound. A later graph
that the same pattern gives back exactly needs only a binding. One that it does not give back, as
when a second axis starts to vary, widens the pattern.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.ir import Graph
from tracejit.ir.lengths import varies
from tracejit.ops.general import Binding
from tracejit.runtime import backends, nans
from tracejit.runtime.executable import Binder, Executable, Layout
from tracejit.transforms.generalising import Dissection, Pattern, dissect

MAX_FAMILIES = 128
_SMALLEST_CLASS = 32
_CLASS_RATIOS = 16, 2  # the second is for code whose scratch would be too large with the first
_CLOSE_FITS = 12  # of one pattern. Several lengths that vary apart would have no end of classes
_WIDENINGS = 32


class GeneralCode(NamedTuple):
    """`varying` are the positions of the inputs whose shapes it leaves open."""

    bind: Binder
    varying: tuple[int, ...]


class Shared(NamedTuple):
    """General code, and what it needs to run one graph."""

    code: GeneralCode
    binding: Binding

    def executable(self) -> Executable:
        return self.code.bind(self.binding)


class Families:
    def __init__(self, backend: str | None) -> None:
        self._backend = backend
        self.lock = threading.RLock()
        self._families: dict[object, _Family] = {}

    def share(self, graph: Graph, layouts: Sequence[Layout], on_device: bool) -> Shared | None:
        """None if the graph is to be compiled for its own shapes."""
        if nans.is_on() or not backends.has_general_code(self._backend, on_device):
            return None
        kinds, strides = _dissect_layouts(layouts)
        sample = dissect(graph, strides)
        key = sample.skeleton, kinds, on_device
        with self.lock:
            family = self._families.pop(key, None) or _Family(sample, self._backend, on_device)
            self._families[key] = family
            if len(self._families) > MAX_FAMILIES:
                del self._families[next(iter(self._families))]
            return family.share(graph, layouts, sample)


class _Family:
    """`_codes` has the code for each set of bounds, or None where the back end gives none."""

    def __init__(self, first: Dissection, backend: str | None, on_device: bool) -> None:
        self._samples, self._backend, self._on_device = [first.condensed()], backend, on_device
        self._pattern: Pattern | None = None
        self._codes: dict[tuple[int, ...], GeneralCode | None] = {}

    def share(self, graph: Graph, layouts: Sequence[Layout], sample: Dissection) -> Shared | None:
        if sample.lengths == self._samples[0].lengths:
            return None
        binding = self._pattern and self._pattern.bind(sample)
        if not binding:
            if len(self._samples) > _WIDENINGS:
                return None
            pattern = Pattern([*self._samples, sample])
            self._pattern, self._codes, binding = pattern, {}, pattern.bind(sample)
            self._samples.append(sample.condensed())
        assert self._pattern and binding
        lengths = binding.parameters[: self._pattern.counted]
        longest = max(lengths)
        for ratio in _CLASS_RATIOS:
            # Parts of one length, such as its folds, move from class to class together.
            own = [_size_class(longest if 4 * n >= longest else n, ratio) for n in lengths]
            bounds = self._bounds(tuple(own))
            if bounds not in self._codes:
                self._codes[bounds] = self._compile(graph, layouts, sample, bounds)
            if code := self._codes[bounds]:
                return Shared(code, binding)
        return None

    def _bounds(self, own: tuple[int, ...]) -> tuple[int, ...]:
        if own in self._codes or len(self._codes) < _CLOSE_FITS:
            return own
        usable = [bounds for bounds, code in self._codes.items() if code]
        wider = (bounds for bounds in usable if all(map(int.__le__, own, bounds)))
        return min(wider, key=sum, default=tuple(map(max, zip(own, *usable, strict=True))))

    def _compile(
        self, graph: Graph, layouts: Sequence[Layout], sample: Dissection, bounds: Sequence[int]
    ) -> GeneralCode | None:
        assert self._pattern
        count = len(_dissect_layouts(layouts)[1])
        try:
            graph, strides = self._pattern.general(graph, sample, bounds, count)
            general = _general_layouts(layouts, graph, strides)
            bind = backends.load_general(self._backend, graph, general, self._on_device)
        except (TypeError, ValueError):  # a type rule or a rewrite needs the length itself
            return None
        varying = [k for k, x in enumerate(general) if varies(x.shape)]
        return bind and GeneralCode(bind, tuple(varying))


def _size_class(length: int, ratio: int) -> int:
    bound = _SMALLEST_CLASS
    while bound < length:
        bound *= ratio
    return bound


def _dissect_layouts(layouts: Sequence[Layout]) -> tuple[tuple[object, ...], list[int]]:
    """What the skeleton says of each input, and the strides that its shape does not imply."""
    is_dense = [x == x.dense(x.container) for x in layouts]
    strides = [
        n for x, dense in zip(layouts, is_dense, strict=True) if not dense for n in x.strides
    ]
    # Code for a run-time stride reads one element at a time, so a unit stride is never left open.
    kinds = [
        dense or tuple([n == 1 for n in x.strides])
        for x, dense in zip(layouts, is_dense, strict=True)
    ]
    return (*[x.container for x in layouts], *kinds), strides


def _general_layouts(
    layouts: Sequence[Layout], graph: Graph, strides: Sequence[int]
) -> list[Layout]:
    remaining, general = iter(strides), []
    for layout, value in zip(layouts, graph.inputs, strict=True):
        if layout == layout.dense(layout.container):
            general.append(layout._replace(shape=value.shape).dense(layout.container))
        else:
            own = tuple([next(remaining) for _ in value.shape])
            general.append(layout._replace(shape=value.shape, strides=own))
    return general
