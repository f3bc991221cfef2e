"""Stand-ins for a library's objects that hold traced values, such as a sparse matrix."""

from collections.abc import Callable, Sequence
from typing import Any


class Compound:
    """It becomes the real object where it leaves the trace, or meets a function with no rule."""

    __array_ufunc__ = None  # NumPy's arrays and scalars on the left defer to it
    _is_record = False  # whether its attributes are all its state, so that a loop can carry them

    def recipe(self) -> tuple[Callable[..., Any], Sequence[Any]]:
        """A function that makes the real object, and its arguments, which may be traced."""
        raise NotImplementedError

    def held(self) -> Sequence[Any]:
        """All in it that may be traced."""
        return self.recipe()[1]


class Labelled(Compound):
    """Stands for an object of pandas or xarray, or a masked or text array: see `labelled/`."""

    def code(self) -> str | None:
        """Its name in the script, if that has it before the graph runs."""
        return None

    def indexed(self) -> tuple[int, Callable[[Any], Any], Callable[[], Any]] | None:
        """For a loop: the count, the item at a position that may be traced, and an iterable."""
        return None

    def flattened(self) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
        """Its arrays of numbers, and a function that makes its like from others."""
        raise NotImplementedError


class Subclassed(Compound):
    """Stands for an instance of a subclass of `np.ndarray`: see `subclasses`."""

    __slots__ = ("_array",)
