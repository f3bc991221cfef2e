"""Finds a function's source, proves that it is the function's, and compiles the rewritten form."""

import __future__

import ast
import copy
import functools
import warnings
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from tracejit.tracing.capture.functions import nested_codes
from tracejit.tracing.control import barriers, hooks
from tracejit.tracing.control.merger import Merger
from tracejit.tracing.control.objects import is_generated
from tracejit.tracing.control.rewriting.cells import possible_sources
from tracejit.tracing.control.rewriting.formats import Formats, Unshown
from tracejit.tracing.control.rewriting.instrumenter import Instrumenter
from tracejit.tracing.control.rewriting.rewriter import Rewriter
from tracejit.tracing.control.rewriting.syntax import BARRIERS, HOOKS, MARK
from tracejit.tracing.core.state import current_trace
from tracejit.tracing.effects.messages import OUTPUTS

_FLAGS = __future__.annotations.compiler_flag
_FILE = "<tracejit source>"
_MODULES = {HOOKS: hooks, BARRIERS: barriers}
_UNLOGGED = frozenset({"eval", "exec", "is_", "is_not", "locals", "vars"})


def rewritten_code(function: FunctionType, merge: bool) -> CodeType:
    """The code to run in the function's clone: its own, if its source is missing or has changed."""
    code, delays = function.__code__, current_trace().hints.delays_text
    if not (merge or delays) and all(OUTPUTS.isdisjoint(x.co_names) for x in nested_codes(code)):
        return code
    rewritten = None
    for file, text in possible_sources(function):
        with suppress(SyntaxError, RecursionError):  # among them, Python's limit on nested blocks
            if rewritten := _rewrite(code, file, text, merge, delays):
                break
    if merge and not is_generated(code):
        _note_unlogged(code, is_rewritten=rewritten is not None)
    return rewritten or code


def _note_unlogged(code: CodeType, is_rewritten: bool) -> None:
    """Tell the trace of what this code may do that no barrier would see."""
    trace, codes = current_trace(), list(nested_codes(code))
    Merger.of(trace).has_finaliser |= any(inner.co_name == "__del__" for inner in codes)
    unlogged = _UNLOGGED.intersection(name for inner in codes for name in inner.co_names)
    if (unlogged or not is_rewritten) and not trace.hints.has_unlogged_code:
        cause = f"uses `{min(unlogged)}`" if unlogged else "has no source"
        reason = f"{code.co_name} {cause}, so each merged arm is checked against all it can reach"
        trace.retrace(reason, has_unlogged_code=True)


@functools.lru_cache(maxsize=2048)
def _rewrite(code: CodeType, file: str, text: str, merge: bool, delays: bool) -> CodeType | None:
    # The user saw the compiler's warnings on import. `catch_warnings` is not safe among threads.
    warnings.filterwarnings("ignore", module=_FILE)
    statements, imports = _parse(text)
    enclosing = _around(code.co_firstlineno, statements)
    # A call on an imported name compiles differently, and a notebook compiles each statement alone.
    for context in ([s for s in imports if s not in enclosing], []):
        originals = _namesakes(code, context, enclosing)
        if code in originals:
            changed = [Formats().visit(copy.deepcopy(statement)) for statement in enclosing]
            if delays:
                changed = list(map(Unshown().visit, changed))
            if merge:
                module = Rewriter(file).visit(ast.Module(changed, []))
                changed = Instrumenter().visit(ast.fix_missing_locations(module)).body
            rewritten = _namesakes(code, context, changed)
            found = rewritten[originals.index(code)] if len(rewritten) == len(originals) else None
            return _link(found, file) if found and found.co_freevars == code.co_freevars else None
    return None


@functools.lru_cache(maxsize=64)
def _parse(text: str) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """A file's statements, and those of them that import a global name."""
    statements = ast.parse(text, _FILE).body
    plain = [
        s for s in statements if not isinstance(s, ast.FunctionDef | ast.ClassDef | ast.Assign)
    ]
    kinds = ast.Import | ast.ImportFrom
    return statements, [s for s in plain if any(isinstance(x, kinds) for x in ast.walk(s))]


def _around(line: int, statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those that hold this line. A class is cut down likewise, since it may be very long."""
    found = [s for s in statements if _first_line(s) <= line <= (s.end_lineno or 0)]
    for k, statement in enumerate(found):
        if isinstance(statement, ast.ClassDef) and (body := _around(line, statement.body)):
            found[k] = statement = copy.copy(statement)
            statement.body = body
    return found


def _first_line(statement: ast.stmt) -> int:
    return min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))


def _namesakes(
    code: CodeType, context: list[ast.stmt], statements: list[ast.stmt]
) -> list[CodeType]:
    """The functions that have the name and the first line of `code`, in order."""
    module = ast.fix_missing_locations(ast.Module([*context, *statements], []))
    compiled = compile(module, _FILE, "exec", code.co_flags & _FLAGS, dont_inherit=True)
    return [
        found
        for found in nested_codes(compiled)
        if (found.co_name, found.co_firstlineno) == (code.co_name, code.co_firstlineno)
        and MARK not in found.co_varnames
    ]


def _link(code: CodeType, file: str) -> CodeType:
    """Put the hooks in as a constant, so that they need no name in the user's globals."""

    def replace(item: Any) -> Any:
        if isinstance(item, CodeType):
            return _link(item, file)
        return _MODULES.get(item, item) if isinstance(item, str) else item

    return code.replace(co_filename=file, co_consts=tuple(map(replace, code.co_consts)))
