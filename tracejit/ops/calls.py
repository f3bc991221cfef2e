"""Calls of a subgraph that is differentiated in a way of its own, and calls of foreign code.

A `Call` gives what its body gives. `transforms.calls` holds the rules, and inlines every call
before a back end sees the graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from tracejit.errors import TraceError
from tracejit.ir import ArrayType, Graph
from tracejit.ops.devices import is_device_type, on_host
from tracejit.ops.interpreter import interpret
from tracejit.ops.library import Library
from tracejit.ops.primitive import Array, Primitive, Tangents, Values
from tracejit.ops.sites import Site

HIGHEST_ORDER = 3  # of derivatives through a rule that calls its own function


@dataclass(frozen=True)
class Call(Primitive):
    body: Graph

    @property
    def subgraphs(self) -> tuple[Graph, ...]:
        return tuple(x for x in vars(self).values() if isinstance(x, Graph))

    @property
    def has_effect(self) -> bool:
        return self.body.has_effect

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        if list(operands) != [x.type for x in self.body.inputs]:
            raise TypeError("the operands of a call do not fit its body")
        return [x.type for x in self.body.outputs]

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return interpret(self.body, operands)


@dataclass(frozen=True)
class Checkpoint(Call):
    """Reverse mode keeps only the operands. `repeats` marks the call that runs the body again."""

    repeats: bool = False


@dataclass(frozen=True)
class Custom(Call):
    """Takes `arguments` operands that its rule covers, then the outer values that it reads.

    Each graph of a rule takes those outer values last. This class has no rule, and no derivative.
    """

    name: str
    arguments: int


@dataclass(frozen=True)
class CustomJvp(Custom):
    """`rule` maps `(*arguments, *tangents)` to `(*outputs, *tangents)`."""

    rule: Graph


@dataclass(frozen=True)
class CustomVjp(Custom):
    """`forward` maps the arguments to `(*outputs, *residuals)`.

    `backward` maps `(*residuals, *cotangents)` to a cotangent for each argument.
    """

    forward: Graph
    backward: Graph


@dataclass(frozen=True)
class CustomForward(Custom):
    """Under differentiation `forward` replaces the body, and is differentiated as usual.

    It is for work that only a derivative needs but that is no dead code without one, such as an
    ODE solver's control of the derivative's error. For a value with another derivative, see
    `ops.surrogates`.
    """

    forward: Graph


@dataclass(frozen=True)
class Callback(Library):
    """Python code that is called with arrays, and gives one for each of `results`.

    It takes NumPy's arrays, and if it is `on_device` also CuPy's. It may give either.
    """

    function: Callable[..., Sequence[Array]] = field(repr=False)
    results: tuple[ArrayType, ...] = field(repr=False)
    name: str
    on_device: bool = field(default=False, repr=False)

    @property
    def has_effect(self) -> bool:
        return True

    def infer(self, *operands: ArrayType) -> Sequence[ArrayType]:
        return self.results

    def evaluate(self, *operands: Array) -> Sequence[Array]:
        return [np.array(on_host(x)) for x in self.call(*operands)]

    def call(self, *operands: Array) -> Sequence[Array]:
        # Foreign code may keep its operands, or write to them.
        given = self.function(
            *[x.copy() if is_device_type(type(x)) else np.array(x) for x in operands]
        )
        arrays = [x if is_device_type(type(x)) else np.asarray(x) for x in given]
        found = tuple(ArrayType(x.shape, x.dtype) for x in arrays)
        if found != self.results:
            raise TypeError(
                f"{self.name} returned {', '.join(map(str, found))}, but "
                f"{', '.join(map(str, self.results))} when it was traced"
            )
        return arrays

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        raise TypeError(
            f"{self.name} cannot be traced, so it has no derivative of its own. Move the code "
            "that cannot be traced into a function with a custom_vjp or custom_jvp rule."
        )


@dataclass(frozen=True)
class Untraced(Callback):
    """A call that has no rule. `refusal` is the message for a derivative that reaches it."""

    refusal: str = field(default="", repr=False)
    site: Site = field(default=Site(), repr=False)

    def jvp(self, inputs: Values, outputs: Values, tangents: Tangents) -> Tangents:
        raise self.site.mark(TraceError(self.refusal))
