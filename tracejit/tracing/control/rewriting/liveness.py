"""Liveness of local variables at the head of each loop.

A variable that no pass reads before binding it, and that nothing reads after the loop, need not be
carried. A wrong answer costs speed only: a dead variable is unbound, so reading it is noticed.
"""

import ast
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tracejit.tracing.control.rewriting.exits import SCOPES
from tracejit.tracing.control.rewriting.syntax import variables

Names = frozenset[str]


class _Exits(NamedTuple):
    """What is live after a `break`, after a `continue`, and wherever an exception may be raised."""

    broken: Names = frozenset()
    continued: Names = frozenset()
    always: Names = frozenset()


def note_dead_variables(function: ast.FunctionDef) -> None:
    """Give each loop of the function a tuple `dead`, of variables that it binds."""
    shared: set[str] = set()
    for node in (inner for statement in function.body for inner in ast.walk(statement)):
        if isinstance(node, ast.Global | ast.Nonlocal):
            shared.update(node.names)
        elif isinstance(node, SCOPES):
            shared.update(variables(node))
    _before(function.body, frozenset(), _Exits(always=frozenset(shared)), notes=True)


def _before(block: Sequence[Any], live: Names, exits: _Exits, notes: bool) -> Names:
    for statement in reversed(block):
        live = _before_one(statement, live | exits.always, exits, notes)
    return live | exits.always


def _before_one(node: Any, after: Names, exits: _Exits, notes: bool) -> Names:
    match node:
        case ast.Assign(targets, value):
            return _binding(targets, after) | _read([value])
        case ast.AnnAssign(target, _, value) if value:
            return _binding([target], after) | _read([value])
        case ast.If(test, body, orelse):
            return _read([test]).union(*(_before(x, after, exits, notes) for x in (body, orelse)))
        case ast.For() | ast.While():
            return _before_loop(node, after, exits, notes)
        case ast.Break():
            return exits.broken
        case ast.Continue():
            return exits.continued
        case ast.Return() | ast.Raise():
            return _read([node])
        case ast.With(items, body):
            caught = exits._replace(always=exits.always | after)
            return _before(body, after, caught, notes) | _read(items)
        case ast.Try(body, handlers, orelse, final) | ast.TryStar(body, handlers, orelse, final):
            rest = after | _read([*handlers, *orelse, *final])
            caught = exits._replace(always=exits.always | rest | exits.broken | exits.continued)
            blocks = [body, orelse, final, *(handler.body for handler in handlers)]
            return rest.union(*(_before(block, rest, caught, notes) for block in blocks))
        case ast.Match(subject, cases):
            heads = _read(
                [subject, *(x for case in cases for x in (case.pattern, case.guard) if x)]
            )
            return heads.union(after, *(_before(x.body, after, exits, notes) for x in cases))
    return after | _read([node])


def _before_loop(loop: Any, after: Names, exits: _Exits, notes: bool) -> Names:
    is_for = isinstance(loop, ast.For)
    targets, test = ([loop.target], []) if is_for else ([], [loop.test])
    head = _before(loop.orelse, after, exits, notes) | _read(test)
    inner = _Exits(after, frozenset(), exits.always)
    head |= _binding(targets, _before(loop.body, frozenset(), inner, notes=False))
    if notes:
        _before(loop.body, head, inner._replace(continued=head), notes)
        parts = (inner for part in (*targets, *loop.body) for inner in ast.walk(part))
        bound = {x.id for x in parts if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)}
        loop.dead = tuple(sorted(bound - head - after))
    return head | _read([loop.iter] if is_for else [])


def _binding(targets: Iterable[ast.expr], after: Names) -> Names:
    for target in reversed(list(targets)):
        if isinstance(target, ast.Name):
            after -= {target.id}
        elif isinstance(target, ast.Tuple | ast.List):
            after = _binding(target.elts, after)
        else:
            after |= _read([target])
    return after


def _read(nodes: Iterable[ast.AST]) -> Names:
    return frozenset(name for node in nodes for name in variables(node))
