"""What a back end gives for a graph, and how it describes the inputs that it was made for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tracejit.ir import Graph
from tracejit.ir.lengths import c_strides
from tracejit.ops.devices import is_device_type
from tracejit.ops.general import Binding
from tracejit.ops.primitive import Array


class Layout(NamedTuple):
    """Everything about an input but its contents. Strides count elements, not bytes."""

    container: type
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def on_device(self) -> bool:
        return is_device_type(self.container)

    @property
    def is_array(self) -> bool:
        return self.container is np.ndarray or self.on_device

    def dense(self, container: type) -> Layout:
        """The layout of a copy in C order."""
        return Layout(
            container, self.dtype, self.shape, _stepped(self.shape, c_strides(self.shape))
        )

    def bound(self, binding: Binding) -> Layout:
        """The real layout, where this one is of an input of a general graph."""
        shape, strides = binding.shape(self.shape), binding.shape(self.strides)
        return Layout(self.container, self.dtype, shape, _stepped(shape, strides))


def _stepped(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """With 0 for axes that are never stepped along. A `Length` equals neither 0 nor 1."""
    pairs = zip(shape, strides, strict=True)
    return tuple([0 if n == 1 or 0 in shape else stride for n, stride in pairs])


@dataclass(frozen=True)
class Description:
    """What `explain` shows of a back end's work. `notes` say why fusion stopped."""

    kernels: Sequence[str] = ()
    source: str = ""
    scratch_bytes: int = 0
    notes: Sequence[str] = ()


class Context(NamedTuple):
    """What source needs in order to stand alone. `labels` are the user's names for the inputs.

    Where the graph raises the error in `rerun`, the call is answered by the graph that it makes.
    """

    labels: Sequence[str] = ()
    rerun: tuple[type[Exception], Callable[[], Graph]] | None = None


# Takes the inputs, and returns a new C-ordered array for each output (0-d ones too). If an input
# does not have the layout that it was made for, it returns None and has done nothing.
Executable = Callable[..., tuple[Array, ...] | None]

# The compiled code of a general graph: it gives the step for one binding, and compiles nothing.
Binder = Callable[[Binding], Executable]

# The scratch of a general graph is sized for its bounds. Past this it is compiled for each length,
# which then takes about as long as a call.
GENERAL_SCRATCH_BYTES = 1 << 30


def readable(x: Any) -> Any:
    """An array, NumPy scalar or Python number as back ends can read it: itself, where possible.

    Python floats, bools, complex numbers and ints that fit 64 bits are read as they are.
    """
    if not isinstance(x, np.ndarray):
        uneven = is_device_type(type(x)) and any(s % x.itemsize for s in x.strides)
        return x.copy() if uneven else x
    x = np.asarray(x)
    if x.dtype.isnative and x.flags.aligned and not any(s % x.itemsize for s in x.strides):
        return x
    return np.array(x, x.dtype.newbyteorder("="), order="C")


def layout_of(x: Any) -> Layout:
    """The layout of a `readable` input. Axes that are never stepped along get stride 0."""
    if type(x) is not np.ndarray and not is_device_type(type(x)):
        return Layout(type(x), np.dtype(type(x)), (), ())
    steps = zip(x.shape, x.strides, strict=True)
    strides = tuple(stride // x.itemsize if n > 1 and x.size else 0 for n, stride in steps)
    return Layout(type(x), x.dtype, x.shape, strides)


def fits(x: Any, layout: Layout) -> bool:
    """Whether an input can be read as it is, by a step that was made for this layout."""
    if type(x) is not layout.container or (type(x) is int and not -(2**63) <= x < 2**63):
        return False
    return readable(x) is x and layout_of(x) == layout
