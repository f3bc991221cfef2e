"""Run-time checks: the one way for a graph to raise. Checks fail in the order of the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import apply
from tracejit.ops.indexing import gather
from tracejit.ops.primitive import BOOL, Array, Flags, Primitive, Tangents, Values
from tracejit.ops.reductions import reduce
from tracejit.ops.shapes import iota, uniform_value


@dataclass(frozen=True)
class Check(Primitive):
    """Takes scalars `(ok, *details)`. Unless `ok`, raises `error(message.format(*details))`."""

    error: Callable[[str], BaseException]
    message: str

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        if operands[0].dtype != BOOL or any(x.shape for x in operands):
            raise TypeError("a check takes a bool and other scalars")
        return []

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        ok, *details = operands
        if not ok:
            raise self.error(self.message.format(*[detail.item() for detail in details]))
        return []

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return []

    def batch(self, inputs: Values, batched: Flags) -> Values:
        size = next(x.shape[0] for x, has in zip(inputs, batched, strict=True) if has)
        first = reduce("minimum", apply("where", inputs[0], size, iota(size)), [0])
        details = [
            gather(x, [0], [first]) if has else x
            for x, has in zip(inputs[1:], batched[1:], strict=True)
        ]
        return emit(self, apply("less_equal", size, first), *details)

    def __str__(self) -> str:
        return f"check[{getattr(self.error, '__name__', 'error')}]"


def check(ok: Value, error: Callable[[str], BaseException], message: str, *details: Value) -> None:
    """Raise at run time unless all of `ok` holds. `message` is a format: see `escaped`."""
    if not uniform_value(ok):
        emit(Check(error, message), reduce("bitwise_and", ok, range(ok.ndim)), *details)


def escaped(text: str) -> str:
    """`text` for a check's message, with its braces taken literally."""
    return text.replace("{", "{{").replace("}", "}}")
