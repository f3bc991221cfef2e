"""Run-time checks: the one way for a graph to raise. Checks fail in the order of the graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Value, emit
from tracejit.ops.elementwise import apply
from tracejit.ops.indexing import gather
from tracejit.ops.primitive import BOOL, Array, Flags, Primitive, Tangents, Values
from tracejit.ops.reductions import reduce
from tracejit.ops.shapes import iota, uniform_value
from tracejit.ops.sites import Site, at_line, current_site


@dataclass(frozen=True)
class Raising(Primitive):
    """Has no results, and may raise. Its errors are marked with its site."""

    site: Site = field(default=Site(), kw_only=True, repr=False)

    @property
    def has_effect(self) -> bool:
        return True

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        return []


@dataclass(frozen=True)
class Check(Raising):
    """Takes scalars `(ok, *details)`. Unless `ok`, raises `error(message.format(*details))`.

    The message of a `TraceError` is whole sentences. They follow the user's line and its call.
    """

    error: Callable[[str], BaseException]
    message: str

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        if operands[0].dtype != BOOL or any(x.shape for x in operands):
            raise TypeError("a check takes a bool and other scalars")
        return []

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        ok, *details = operands
        if ok:
            return []
        text, site = self.message.format(*[detail.item() for detail in details]), self.site
        if site.source and isinstance(self.error, type) and issubclass(self.error, TraceError):
            text = at_line(
                "meets values that tracejit cannot handle", text, site.source, site.called
            )
        raise site.mark(self.error(text))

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
        everywhere = reduce("bitwise_and", ok, range(ok.ndim))
        emit(Check(error, message, site=current_site()), everywhere, *details)


def escaped(text: str) -> str:
    """`text` for a check's message, with its braces taken literally."""
    return text.replace("{", "{{").replace("}", "}}")
