"""Finds out whether a loop body, a mapped function or the like would have caught a check's error.

Such a body is traced once, on no data, so its `except` clauses are not in the graph. When one of
its checks fails in a `try` or a `with`, the function is traced once more, and the error is raised
where that check is emitted. Either it comes out of the body, as it did of the graph, or the call
is refused.
"""

import ast
import linecache
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tracejit.ir import Builder, Operation, Source, Value
from tracejit.ops.checks import Raising
from tracejit.ops.sites import Frame, Site


class Decided(BaseException):
    """Ends the trace of a `Trial` once the body has been left."""


@dataclass
class Trial:
    site: Site
    error: Exception
    is_raised: bool = False
    has_escaped: bool | None = None

    def raise_at(self, operation: Operation) -> None:
        if not self.is_raised and self._is_in(operation):
            self.raise_from(self.site)

    def raise_from(self, site: Site) -> None:
        if not self.is_raised and site.frames == self.site.frames:
            self.is_raised = True
            raise self.error

    def _is_in(self, operation: Operation) -> bool:
        if isinstance(operation, Raising):
            return operation.site.frames == self.site.frames
        nodes = (node for graph in operation.subgraphs for node in graph.nodes)
        return any(self._is_in(node.operation) for node in nodes)


def users_handlers(site: Site) -> list[Frame]:
    """Those of `site.handlers` that are in the source. Merging adds `with` blocks of its own."""
    return [frame for frame in site.handlers if _is_written(frame)]


def _is_written(frame: Frame) -> bool:
    try:
        node: ast.AST | None = ast.parse("".join(linecache.getlines(frame.file)) or "?")
    except SyntaxError:
        return True  # code with no source is not rewritten
    is_inside = False
    while node:
        is_inside |= isinstance(node, ast.Try | ast.TryStar | ast.With)
        is_inside &= not isinstance(node, ast.FunctionDef)
        node = next((x for x in ast.iter_child_nodes(node) if _holds_line(x, frame.line)), None)
    return is_inside


def _holds_line(node: Any, line: int) -> bool:
    if isinstance(node, ast.match_case):
        return any(_holds_line(x, line) for x in node.body)
    return isinstance(node, ast.stmt | ast.excepthandler) and (
        node.lineno <= line <= (node.end_lineno or line)
    )


current_trial: ContextVar[Trial | None] = ContextVar("tracejit_trial", default=None)


class TrialBuilder(Builder):
    def append(
        self, operation: Operation, inputs: tuple[Value, ...], source: Source | None, derived: bool
    ) -> tuple[Value, ...]:
        if operation.has_effect and (trial := current_trial.get()):
            trial.raise_at(operation)
        return super().append(operation, inputs, source, derived)


@contextmanager
def deciding(trial: Trial) -> Iterator[None]:
    """Surrounds an outermost body."""
    left_by = None
    try:
        yield
    except BaseException as error:
        left_by = error
        raise
    finally:
        if trial.is_raised:
            if trial.has_escaped is None:
                trial.has_escaped = left_by is trial.error
            raise Decided
