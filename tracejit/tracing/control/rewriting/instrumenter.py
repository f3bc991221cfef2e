"""Puts the calls of `barriers` into functions, wherever they may change a Python object."""

import ast
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.tracing.control.rewriting.exits import SCOPES, Statements
from tracejit.tracing.control.rewriting.syntax import BARRIERS, hook, is_added, load, mention

_MADE = (ast.List, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)
_NOT_EVALUATED = ("annotation", "returns", "pattern", "type_params")


class Instrumenter(ast.NodeTransformer):
    """It runs after the `Rewriter`, and leaves alone the calls that that has added."""

    def __init__(self) -> None:
        self._globals: set[str] = set()

    def generic_visit(self, node: ast.AST) -> ast.AST:
        kept = {name: getattr(node, name) for name in _NOT_EVALUATED if hasattr(node, name)}
        vars(node).update(dict.fromkeys(kept))
        super().generic_visit(node)
        vars(node).update(kept)
        return _barrier("made", node) if isinstance(node, _MADE) and _is_read(node) else node

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef) -> ast.AST:
        outer = self._globals
        self._globals = {n for s in _own(node.body) if type(s) is ast.Global for n in s.names}
        shared = [n for s in ast.walk(node) if type(s) is ast.Nonlocal for n in s.names]
        start = self._stored_globals(node)
        self.generic_visit(node)
        self._globals = outer
        if shared:
            start.append(ast.Expr(_barrier("rebinds", mention(list(map(load, shared))), at=node)))
        if node.args.kwarg:
            start.append(ast.Expr(_barrier("own", load(node.args.kwarg.arg), at=node)))
        first = int(ast.get_docstring(node) is not None)
        node.body[first:first] = [ast.copy_location(s, node.body[0]) for s in start]
        node.decorator_list = [_barrier("callee", x) for x in node.decorator_list]
        return node

    def visit_AsyncFunctionDef(self, node: ast.AsyncFunctionDef) -> ast.AST:
        return self.visit_FunctionDef(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> Any:
        ban = _barrier("forbid", ast.Constant("it defines a class"), at=node)
        return [ast.copy_location(ast.Expr(ban), node), self.generic_visit(node)]

    def visit_If(self, node: ast.If | ast.While) -> ast.AST:
        start = [ast.copy_location(s, node) for s in self._stored_globals(node)]
        self.generic_visit(node)
        node.body = [*start, *node.body]
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        return self.visit_If(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if is_added(node.func):
            node.args = list(map(self.visit, node.args))
            node.keywords = list(map(self.visit, node.keywords))
            node.func = self.visit(node.func) if isinstance(node.func, ast.Lambda) else node.func
            return node
        self.generic_visit(node)
        node.func = _barrier("callee", node.func)
        return _barrier("made", node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        node.value = _barrier("seen" if _is_read(node) else "attributes", self.visit(node.value))
        return node

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        node.value = _barrier("seen" if _is_read(node) else "items", node.value)
        is_copy = _is_read(node) and isinstance(node.slice, ast.Slice)
        return _barrier("made", node) if is_copy else node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        is_container = isinstance(node.left, _MADE) or isinstance(node.right, _MADE)
        self.generic_visit(node)
        node.left, node.right = (
            x if isinstance(x, ast.Constant | ast.BinOp) else _barrier("seen", x)
            for x in (node.left, node.right)
        )
        return _barrier("made", node) if is_container else node

    def visit_AugAssign(self, node: ast.AugAssign) -> Any:
        self.generic_visit(node)
        node.value = _barrier("seen", node.value)
        if not isinstance(node.target, ast.Name):
            return node
        only_grows = ast.Constant(isinstance(node.op, ast.Add))
        before = _barrier("changing", load(node.target.id), only_grows, at=node)
        return [ast.copy_location(ast.Expr(before), node), node]

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        depth = max(map(_depth, node.targets))
        is_display = isinstance(node.value, ast.Tuple)
        self.generic_visit(node)
        if depth > is_display:
            node.value = _barrier("unpacked", node.value, ast.Constant(depth))
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if depth := _depth(node.target):
            node.iter = _barrier("each_unpacked", node.iter, ast.Constant(depth))
        else:
            node.iter = _barrier("seen", node.iter)
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        return self.visit_For(node)

    def visit_Match(self, node: ast.Match) -> ast.AST:
        self.generic_visit(node)
        inner = (part for case in node.cases for part in ast.iter_child_nodes(case.pattern))
        is_nested = any(isinstance(x, ast.MatchClass) for part in inner for x in ast.walk(part))
        node.subject = _barrier("unpacked", node.subject, ast.Constant(1 + is_nested))
        return node

    def visit_Starred(self, node: ast.Starred | ast.YieldFrom) -> ast.AST:
        self.generic_visit(node)
        node.value = _barrier("seen", node.value) if _is_read(node) else node.value
        return node

    def visit_YieldFrom(self, node: ast.YieldFrom) -> ast.AST:
        return self.visit_Starred(node)

    def visit_withitem(self, node: ast.withitem) -> ast.AST:
        self.generic_visit(node)
        if not is_added(getattr(node.context_expr, "func", node)):
            node.context_expr = _barrier("seen", node.context_expr)
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.comparators = [
            _barrier("seen", right) if isinstance(operator, ast.In | ast.NotIn) else right
            for operator, right in zip(node.ops, node.comparators, strict=True)
        ]
        return node

    def _stored_globals(self, node: ast.stmt) -> Statements:
        if not self._globals:
            return []
        inner = [part for part in ast.walk(node) if part is not node]
        names = [part.id for part in inner if isinstance(part, ast.Name) and not _is_read(part)]
        names += [getattr(part, "asname", None) or getattr(part, "name", "") for part in inner]
        stored = map(ast.Constant, sorted(self._globals.intersection(names)))
        call = _barrier("rebinds_globals", *stored, at=node)
        return [ast.Expr(call)] if call.args else []


def _barrier(name: str, *args: Any, at: ast.AST | None = None) -> ast.Call:
    return ast.copy_location(hook(name, *args, module=BARRIERS), at or args[0])


def _is_read(node: ast.AST) -> bool:
    return not isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _depth(target: ast.expr) -> int:
    """How many levels of its value an assignment unpacks."""
    if not isinstance(target, ast.Tuple | ast.List):
        return 0
    return 1 + max(map(_depth, target.elts), default=0)


def _own(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """These and all within them, but for inner functions and classes."""
    for node in nodes:
        yield node
        if not isinstance(node, SCOPES):
            yield from _own(list(ast.iter_child_nodes(node)))
