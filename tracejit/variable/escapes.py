"""Refuses the uses of a Variable's value that would lose a gradient unnoticed.

A value may leave its history if no gradient could flow from it to a Variable that the user made.
A result whose history was dropped, as by `detach`, is most often a constant, but it does collect a
gradient. So its value may leave too, and a `grad` that then lacks a part raises when it is read.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator
from types import FrameType

from tracejit.transforms.dependence import passes_derivative
from tracejit.variable.conversions import is_explicit
from tracejit.variable.history import Node, Reference, is_recording
from tracejit.variable.holder import Holder

escaped: weakref.WeakSet[Node] = weakref.WeakSet()  # leaves that were taken for constants


def check_array(variable: Holder, target: str) -> None:
    if not _release(variable):
        raise TypeError(
            f"a Variable cannot become {target}, which would lose its gradient. Use `.data` for "
            "its contents. To keep the gradient, write np.stack in place of np.array, `x @ v` in "
            "place of `x.dot(v)`, and make `x` a Variable before `x += v` or `x[i] = v`."
        )


def check_number(variable: Holder) -> None:
    caller = sys._getframe(1).f_back
    while caller and caller.f_code.co_name in ("__float__", "__complex__"):  # a subclass's
        caller = caller.f_back
    if (
        is_recording.get()
        and not (caller and is_explicit(caller, variable))
        and not _release(variable)
    ):
        raise TypeError(
            "a Variable cannot become a plain number here, which would lose its gradient. To keep "
            "the gradient, write np.log in place of math.log, and make `x` a Variable before "
            "`x[i] = v` or `x[...] = v`. For a constant, write `v.item()`."
        )


def check_branch(variable: Holder) -> None:
    """A search that steers by comparisons gives a result that moves with what it compared."""
    if _is_search(sys._getframe(1).f_back) and not _release(variable, through_tests=True):
        raise TypeError(
            "a solver of scipy.optimize compares Variables, so its result would lose their "
            "gradient. For a constant, call it under no_grad, or give it `v.item()`. To keep the "
            "gradient, give the call a rule with tracejit.custom_vjp."
        )


def _is_search(frame: FrameType | None) -> bool:
    """Newton's steps are arithmetic, which is recorded. Its comparisons only end the loop."""
    names = []
    while frame and str(frame.f_globals.get("__name__")).startswith("scipy.optimize."):
        names.append(frame.f_code.co_name)
        frame = frame.f_back
    return bool(names) and "newton" not in names


def _release(variable: Holder, through_tests: bool = False) -> bool:
    """Whether the value may be taken for a constant, in which case that is noted."""
    if not is_recording.get():
        return True
    dropped = []
    for node in _leaves(variable._operand(), through_tests):
        if node.is_former_result:
            dropped.append(node)
        elif node.owners:
            return False
    escaped.update(dropped)
    return True


def _leaves(root: Reference, through_tests: bool) -> Iterator[Node]:
    """The leaves that a gradient of `root` would reach, or of the numbers that it compares."""
    references, seen = [root], {root}
    for node, index in references:
        kind = node.kinds[index].dtype.kind
        if node.computation is None:
            if kind in "fc":
                yield node
        elif not node.pending and (
            passes_derivative(node.computation.graph.outputs[index])
            or (through_tests and kind == "b")
        ):
            found = {x for x in node.operands if type(x) is tuple} - seen
            seen |= found
            references += found
