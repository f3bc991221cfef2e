"""Turns `continue`, `break` and `return` under an `if` into assignments, so that it can merge.

What follows such an `if` moves into each arm that may not leave. A block is converted only if all
of its exits can be, and otherwise stays as it is.
"""

import ast
import copy
from collections.abc import Callable, Iterator, Sequence

Statements = list[ast.stmt]
Replace = Callable[[ast.stmt], Statements]

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
LOOP_EXITS = (ast.Break, ast.Continue)
_COPIES = 3  # times that the rest of a block may be doubled


def find(nodes: Sequence[ast.AST], kinds: tuple[type, ...]) -> Iterator[ast.AST]:
    """Nodes of these kinds that act on the block: not those of inner functions or inner loops."""
    for node in nodes:
        if isinstance(node, kinds):
            yield node
        elif isinstance(node, ast.For | ast.While):
            yield from find(node.body, tuple(kind for kind in kinds if kind not in LOOP_EXITS))
            yield from find(
                [node.iter if isinstance(node, ast.For) else node.test, *node.orelse], kinds
            )
        elif not isinstance(node, SCOPES):
            yield from find(list(ast.iter_child_nodes(node)), kinds)


def contains(nodes: Sequence[ast.AST], kinds: tuple[type, ...]) -> bool:
    return any(find(nodes, kinds))


def without_exits(
    block: Statements, kinds: tuple[type, ...], replace: Replace, copies: int = _COPIES
) -> Statements | None:
    """The block with each exit of these kinds replaced, or None if some lie too deep."""
    for k, statement in enumerate(block):
        if isinstance(statement, kinds):
            return block[:k] + replace(statement)
        if not contains([statement], kinds):
            continue
        if not isinstance(statement, ast.If):
            return None
        rest, arms = block[k + 1 :], [statement.body, statement.orelse]
        staying = [not _always_leaves(arm, kinds) for arm in arms]
        rests = [rest, rest]
        if rest and all(staying):
            if not copies:
                return None
            rests, copies = [rest, copy.deepcopy(rest)], copies - 1
        body, orelse = (
            without_exits(arm + rest if stays else arm, kinds, replace, copies)
            for arm, stays, rest in zip(arms, staying, rests, strict=True)
        )
        if body is None or orelse is None:
            return None
        branch = ast.If(statement.test, body or [ast.Pass()], orelse)
        return [*block[:k], ast.copy_location(branch, statement)]
    return block


def returns_after_loops(block: Statements, new_name: Callable[[], str]) -> Statements:
    """Make each `return` in a loop a `break`, and return after the loop. Nothing runs between."""
    result: Statements = []
    for statement in block:
        flagged: list[tuple[str, ast.stmt]] = []
        if isinstance(statement, ast.If | ast.For | ast.While):
            statement.body = returns_after_loops(statement.body, new_name)
            statement.orelse = returns_after_loops(statement.orelse, new_name)
        if isinstance(statement, ast.For | ast.While) and not _may_close_generator(statement):
            statement.body = _returns_as_breaks(statement.body, new_name, flagged)
        result += [_set(flag, False, exit) for flag, exit in flagged]
        result.append(statement)
        for flag, exit in flagged:
            result.append(ast.copy_location(ast.If(ast.Name(flag, ast.Load()), [exit], []), exit))
    return result


def _may_close_generator(loop: ast.For | ast.While) -> bool:
    """Whether leaving the loop may run code, which a `return` in it would come before."""
    match loop:
        case ast.While() | ast.For(iter=ast.Name() | ast.Call(ast.Name("range"))):
            return False
    return True


def _returns_as_breaks(
    block: Statements, new_name: Callable[[], str], flagged: list[tuple[str, ast.stmt]]
) -> Statements:
    for k, statement in enumerate(block):
        if isinstance(statement, ast.Return):
            flagged.append((new_name(), statement))
            leave = ast.copy_location(ast.Break(), statement)
            return [*block[:k], _set(flagged[-1][0], True, statement), leave]
        if isinstance(statement, ast.If):
            statement.body = _returns_as_breaks(statement.body, new_name, flagged)
            statement.orelse = _returns_as_breaks(statement.orelse, new_name, flagged)
    return block


def _set(flag: str, value: bool, at: ast.stmt) -> ast.stmt:
    return ast.copy_location(ast.Assign([ast.Name(flag, ast.Store())], ast.Constant(value)), at)


def _always_leaves(block: Statements, kinds: tuple[type, ...]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_leaves(last.body, kinds) and _always_leaves(last.orelse, kinds)
    return isinstance(last, (*kinds, ast.Raise))
