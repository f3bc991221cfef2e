"""`np.errstate` in traced code.

Compiled code keeps no floating-point flags. So in a block that asks for errors to be raised, a call
whose elementwise work makes an infinity or a NaN out of finite numbers raises `TraceError`.
"""

import copy
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracejit import ops
from tracejit.errors import TraceError
from tracejit.ir import Node, current_builder
from tracejit.ops.elementwise import Map
from tracejit.tracing.core.refusal import at_line

_TESTS = {"divide": "isinf", "over": "isinf", "invalid": "isnan"}


@contextmanager
def error_state(**options: Any) -> Iterator[None]:
    builder = current_builder()
    start = len(builder.nodes)
    with np.errstate(**options):
        modes = np.geterr().items()
        yield
    tests = sorted({_TESTS[kind] for kind, mode in modes if mode == "raise" and kind in _TESTS})
    for node in builder.nodes[start:]:
        if isinstance(node.operation, Map) and node.outputs[0].dtype.kind in "fc":
            for test in tests:
                _forbid(test, node)


def under_same_state(decorated: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, decorated with the `np.errstate` that made `decorated`."""
    held = inspect.getclosurevars(decorated).nonlocals.values()
    with copy.copy(next(item for item in held if isinstance(item, np.errstate))):
        return error_state(**np.geterr())(function)


def _forbid(test: str, node: Node) -> None:
    made = ops.apply(test, node.outputs[0])
    for operand in node.inputs:
        if operand.dtype.kind in "fc":
            made = ops.apply("bitwise_and", made, ops.apply("isfinite", operand))
    message = at_line(
        "makes an infinity or a NaN where np.errstate asks for FloatingPointError, which compiled"
        " code does not raise",
        "Test the result with np.isfinite in place of catching the error.",
        node.source,
    )
    ops.check(ops.apply("invert", made), TraceError, message.replace("{", "{{").replace("}", "}}"))
