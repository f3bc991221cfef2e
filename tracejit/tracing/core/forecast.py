"""Refuses early a Python loop that is bound to take the trace beyond its limit.

A long trace is looked at now and then. Its stack and the source of its functions say which loops
are running. Two kinds are told: a `while` that nothing can end, and a `for` over a range that is
far too long at the rate at which its passes add operations. In any doubt the trace goes on, and
meets the limit itself. Looking changes nothing in the graph.
"""

import ast
import functools
import itertools
import linecache
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from tracejit.ir import Builder, Source, Value
from tracejit.tracing.core import limits
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.core.user_code import PrivateGlobals

LOOK_EVERY = 8192  # traced operations

_STRETCHES = 3  # between looks, all of which must be too costly, since one pass may be unusual
_MARGIN = 4  # later passes may be cheaper: those of a triangular nest of three loops, threefold

_EXITS = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)
_ARITHMETIC = (ast.Constant, ast.Name, ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp)


class Forecast:
    """`peek` gives what a traced value holds."""

    def __init__(self, peek: Callable[[Value], Any]) -> None:
        self._peek = peek
        # For each run of a `for` loop: by the passes that were left at a look, the trace's size.
        self._sizes: dict[tuple[Any, ...], dict[int, int]] = {}

    def look(self, operations: int) -> None:
        """`operations` is how many have been traced so far."""
        earlier, self._sizes = self._sizes, {}
        run: tuple[Any, ...] = ()
        for frame, loop in _running_loops():
            source = Source(frame.f_code.co_filename, loop.lineno)
            if isinstance(loop, ast.While) and _is_endless(loop, frame):
                refuse(
                    "has a loop that never ends, since nothing in it changes its test or leaves it",
                    "Give it an end. Write a long loop with tracejit.while_loop or scan.",
                    source,
                )
            left = self._passes_left(loop, frame) if isinstance(loop, ast.For) else None
            if left is None:
                return  # one run of a loop inside this one could not be told from the next
            run += frame, loop.lineno
            sizes = self._sizes[run] = earlier.get(run, {})
            sizes.setdefault(left, operations)
            expected = left * _least_rate(sizes)
            if expected > _MARGIN * limits.MAX_TRACED and not _has_exit(loop):
                refuse(
                    f"has a loop with {left:,} passes to go, which would add some {expected:.0e} "
                    f"operations to the trace, where the limit is {limits.MAX_TRACED:,}",
                    limits.LONG_LOOP,
                    source,
                )
            run += (left,)

    def _passes_left(self, loop: ast.For, frame: FrameType) -> int | None:
        match loop:
            case ast.For(ast.Name(counter), ast.Call(ast.Name("range"), bounds, [])):
                stored = _stored_names(loop.body)
            case _:
                return None
        parts = [node for bound in bounds for node in _expressions(bound)]
        if counter in stored or not all(_is_fixed(x, {counter, *stored}) for x in parts):
            return None
        variables = dict(frame.f_locals)
        try:
            with Builder():  # for the operations on a traced bound
                found = [_evaluate(bound, frame, variables) for bound in bounds]
            steps = range(*map(self._number, found))
            return len(steps) - 1 - steps.index(self._number(variables[counter]))
        except Exception:  # a bound that is of some other kind
            return None

    def _number(self, item: Any) -> int:
        return item if type(item) is int else int(self._peek(item.value))


def _least_rate(sizes: dict[int, int]) -> float:
    """The operations for each pass, in the cheapest of the latest stretches."""
    latest = list(sizes.items())[-_STRETCHES - 1 :]
    if len(latest) <= _STRETCHES:
        return 0
    return min(
        (size - earlier_size) / (earlier_left - left)
        for (earlier_left, earlier_size), (left, size) in itertools.pairwise(latest)
    )


def _is_endless(loop: ast.While, frame: FrameType) -> bool:
    """Only the frame's own code can change a number in a local variable that has no cell."""
    parts, code = list(_expressions(loop.test)), frame.f_code
    if _has_exit(loop) or not all(isinstance(node, _ARITHMETIC) for node in parts):
        return False
    fixed = {*code.co_varnames} - {*code.co_cellvars} - _stored_names(loop.body)
    return all(
        node.id in fixed and type(frame.f_locals.get(node.id)) in (bool, int, float)
        for node in parts
        if isinstance(node, ast.Name)
    )


def _is_fixed(node: ast.expr, stored: set[str]) -> bool:
    """Whether this part of a bound can be evaluated again, with no effect and the same result."""
    match node:
        case ast.Name(name):
            return name not in stored
        case ast.Call(ast.Name("len" | "int")) | ast.Subscript(ast.Attribute()):
            return True
        case ast.Attribute(attr="shape" | "size"):
            return True
    return isinstance(node, ast.Constant | ast.BinOp | ast.UnaryOp)


def _evaluate(node: ast.expr, frame: FrameType, variables: dict[str, Any]) -> Any:
    code = compile(ast.Expression(node), frame.f_code.co_filename, "eval")
    return eval(code, frame.f_globals, variables)


def _has_exit(loop: ast.For | ast.While) -> bool:
    return any(isinstance(node, _EXITS) for node in ast.walk(loop))


def _expressions(root: ast.expr) -> Iterator[ast.expr]:
    return (node for node in ast.walk(root) if isinstance(node, ast.expr))


def _stored_names(body: list[ast.stmt]) -> set[str]:
    names = (node for part in body for node in ast.walk(part) if isinstance(node, ast.Name))
    return {node.id for node in names if not isinstance(node.ctx, ast.Load)}


def _running_loops() -> Iterator[tuple[FrameType, ast.For | ast.While]]:
    """The outermost first, down to a block that may catch an exception and so end a loop."""
    frames = []
    frame: FrameType | None = sys._getframe()
    while frame:
        if isinstance(frame.f_globals, PrivateGlobals):
            frames.append(frame)
        frame = frame.f_back
    for frame in reversed(frames):
        for block in _blocks_around(frame):
            if isinstance(block, ast.Try | ast.TryStar | ast.With):
                return
            if isinstance(block, ast.For | ast.While):
                yield frame, block


def _blocks_around(frame: FrameType) -> list[ast.AST]:
    """The statements of the frame's function whose bodies hold its line, the outermost first."""
    code, line = frame.f_code, frame.f_lineno
    linecache.checkcache(code.co_filename)
    blocks: list[Any] = []
    name, node = None, _parsed("".join(linecache.getlines(code.co_filename)))
    while inner := [x for x in ast.iter_child_nodes(node) if _spans(x, line)]:
        node = inner[-1]
        if isinstance(node, ast.FunctionDef):
            name, blocks = node.name, []
        elif not any(_spans(x, line) for x in getattr(node, "orelse", ())):
            blocks.append(node)
    return blocks if name == code.co_name else []


def _spans(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)


@functools.lru_cache(maxsize=8)
def _parsed(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except (SyntaxError, RecursionError):
        return ast.Module([], [])
