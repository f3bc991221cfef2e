"""The table of operators.

An operator is a function that takes a node's inputs by position, with None for one that is left
out, and its attributes by name. So one parameter serves an attribute that a later opset made an
input. It returns an array or a tuple of arrays.
"""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracejit import ops
from tracejit.ops.checks import escaped
from tracejit.tracing.array import to_value

# What an operator raises for inputs or attributes that it cannot take.
MISFITS = (ValueError, TypeError, IndexError, ArithmeticError)

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    """The inputs at the positions in `static` arrive as Python numbers or lists."""

    name: str
    since: int
    function: Callable[..., Any]
    parameters: Collection[str]
    static: Collection[int]

    def __call__(self, /, *inputs: Any, **attributes: Any) -> Any:
        return self.function(*inputs, **attributes)

    def __reduce__(self) -> Any:
        """By name, since many of the functions are closures."""
        return find_operator, (self.name, self.since)


class TensorSequence(tuple[Any, ...]):
    """A value of ONNX's sequence type. A plain tuple is the several outputs of a node."""


class Use(NamedTuple):
    """What an operator with a parameter named `use` is told about its node.

    key  Gives the start of the node's own stream of random numbers.
    """

    dtypes: Sequence[np.dtype[Any]]
    outputs: int
    key: Callable[[], Any]


# By name, then by the first opset that each version applies to.
OPERATORS: dict[str, dict[int, Operator]] = {}

# Those that run as the function that the standard defines them by, and the inputs that set shapes.
EXPANDED: dict[str, Collection[int]] = {
    "Attention": (),
    "BlackmanWindow": (0,),
    "CausalConvWithState": (),
    "CenterCropPad": (1,),
    "GeGLU": (),
    "GroupedMatMul": (),
    "HammingWindow": (0,),
    "HannWindow": (0,),
    "LinearAttention": (),
    "MeanVarianceNormalization": (),
    "NegativeLogLikelihoodLoss": (),
    "Pack": (),
    "RotaryEmbedding": (),
    "SoftmaxCrossEntropyLoss": (),
    "SwiGLU": (),
    "Unpack": (1,),
}


def operator(
    name: str, static: str = "", since: int = 1, more: Sequence[str] = ()
) -> Callable[[Function], Function]:
    """Register a function. `static` names the parameters whose contents it needs.

    `more` names the attributes that it takes as `**settings`.
    """

    def register(function: Function) -> Function:
        parameters = [*inspect.signature(function).parameters, *more]
        positions = [parameters.index(key) for key in static.split()]
        versions = OPERATORS.setdefault(name, {})
        versions[since] = Operator(name, since, function, parameters, positions)
        return function

    return register


def find_operator(name: str, opset: int) -> Operator | None:
    versions = OPERATORS.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))


def choose(options: dict[str, Any], key: str, attribute: str) -> Any:
    """The entry for the value of a string attribute."""
    if key not in options:
        raise ValueError(f"{attribute} must be one of {list(options)}, not {key!r}")
    return options[key]


def require(holds: Any, message: str) -> None:
    """Have each call raise ValueError unless all of a traced array is true."""
    ops.check(to_value(holds), ValueError, escaped(message))
