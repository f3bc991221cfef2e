"""What the suite needs from a system: its dialect, its arrays and a value-and-gradient step."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from bench.dialect import Dialect

Step = Callable[..., Any]


class Adapter(ABC):
    dialect = Dialect()

    def place(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        """Convert NumPy arguments to what the step takes. This is not timed."""
        return arguments

    @abstractmethod
    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        """A step on placed arguments like these. Its leaves are the value, then the gradient's."""

    def fetch(self, leaf: Any) -> Any:
        """A result as NumPy can read it. This is not timed."""
        return leaf

    def kernel_shares(self, loss: Step, placed: tuple[Any, ...]) -> list[dict[str, Any]] | None:
        """On a GPU, each kernel's time and its share of the bandwidth, if the system can tell."""
        return None

    def scratch_bytes(self, step: Any, placed: tuple[Any, ...]) -> int | None:
        """The temporary memory of a call by the system's own account, if it gives one."""
        return None
