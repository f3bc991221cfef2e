"""Rewrites the syntax of functions, so that each branch and loop goes through `hooks`.

A hook gets a lambda that mentions every variable of the statement. It is never called: its cells
are how the hook reads those variables, restores them and sets their merged values.
"""

import ast
import copy
import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.tracing.control.rewriting.comprehensions import (
    CONSUMERS,
    as_loops,
    called_name,
    has_late_binding,
)
from tracejit.tracing.control.rewriting.exits import (
    LOOP_EXITS,
    Statements,
    contains,
    returns_after_loops,
    without_exits,
)
from tracejit.tracing.control.rewriting.liveness import note_dead_variables
from tracejit.tracing.control.rewriting.syntax import (
    BARRIERS,
    PREFIX,
    assign,
    delayed,
    hook,
    load,
    mention,
    method,
)

_RESULT = "__result__"
_SUSPENDS = (ast.Yield, ast.YieldFrom, ast.Await)
_LEAVES = (ast.Return, *LOOP_EXITS, *_SUSPENDS)
_LOOPS = (ast.For, ast.While, ast.comprehension)
_WRAPPERS = ("enumerate", "pairwise", "product", "reversed", "zip")


class Rewriter(ast.NodeTransformer):
    def __init__(self, file: str) -> None:
        self._file, self._serial, self._in_function = file, itertools.count(), False

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        return self._scope(node, is_function=False)

    def visit_Lambda(self, node: ast.Lambda) -> ast.AST:
        return self._scope(node, is_function=True)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        def store(exit: Any) -> Statements:
            return [ast.copy_location(assign(_RESULT, exit.value or ast.Constant(None)), exit)]

        if any(map(_lists_variables, ast.walk(node))):
            return node  # it would see the variables that merging adds or deletes
        docstring = node.body[:1] if ast.get_docstring(node) is not None else []
        node.body = returns_after_loops(node.body, self._name)
        note_dead_variables(node)
        if contains([s for s in node.body if isinstance(s, ast.If)], (ast.Return,)):
            body = without_exits([*node.body], (ast.Return,), store)
            # Dead code is dropped, and a `yield` in it is what makes a generator.
            if body is not None and contains(body, _SUSPENDS) == contains(node.body, _SUSPENDS):
                node.body = [
                    assign(_RESULT, ast.Constant(None)),
                    *body,
                    ast.Return(load(_RESULT)),
                ]
        cleans_up = contains(node.body, _SUSPENDS) and contains(node.body, (ast.Try, ast.With))
        self._scope(node, is_function=True)
        node.body = _noticing_errors(node.body)
        if cleans_up:
            block = ast.With([ast.withitem(hook("Suspension"))], node.body)
            node.body = [ast.copy_location(block, node.body[0])]
        node.body = [*docstring, *node.body]
        return node

    def visit_Try(self, node: ast.Try | ast.With) -> ast.AST:
        self.generic_visit(node)
        node.body = _noticing_errors(node.body)
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        return self.visit_Try(node)

    def visit_If(self, node: ast.If) -> Any:
        arms = [*node.body, *node.orelse]
        raises = [bool(arm) and isinstance(arm[-1], ast.Raise) for arm in (node.body, node.orelse)]
        if self._in_function and any(raises):
            test = hook("expect", self.test(node.test), ast.Constant(not raises[0]))
            return ast.copy_location(
                ast.If(test, self._block(node.body), self._block(node.orelse)), node
            )
        if not self._in_function or contains(arms, _LEAVES):
            return self.generic_visit(node)
        name, variables = self._name(), mention(arms)
        opening = hook("Branch", self.site(node), self.test(node.test), variables)
        body: Statements = [
            ast.If(method(name, "first"), self._block(node.body), []),
            ast.If(method(name, "second"), self._block(node.orelse), []),
        ]
        return _within(node, opening, name, body)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        if self._in_function:
            node.test = ast.copy_location(
                hook("expect", self.test(node.test), ast.Constant(True)), node
            )
        return node

    def visit_For(self, node: ast.For) -> Any:
        go, name = self._name(), self._name()
        body = _without_loop_exits(node.body, go)
        if not self._in_function or body is None or contains(body, _LEAVES):
            return self.generic_visit(node)
        nests = any(isinstance(x, _LOOPS) for statement in body for x in ast.walk(statement))
        body = [
            ast.copy_location(ast.Assign([node.target], method(name, "take")), node.target),
            *body,
        ]
        details = _dead(node), ast.Constant(nests)
        opening = hook("For", self.site(node), mention(body), *details, self.iterable(node.iter))
        flags = [load(go)] if contains(node.body, (ast.Break,)) else []
        return self._loop(node, go, name, opening, method(name, "proceed", *flags), body)

    def visit_While(self, node: ast.While) -> Any:
        go, name, test = self._name(), self._name(), node.test
        body = _without_loop_exits(node.body, go)
        if not self._in_function or body is None or contains([test, *body], _LEAVES):
            return self.generic_visit(node)
        if contains(node.body, (ast.Break,)):
            test = ast.copy_location(ast.BoolOp(ast.And(), [load(go), test]), test)
        opening = hook("While", self.site(node), mention([test, *body]), _dead(node))
        return self._loop(node, go, name, opening, method(name, "proceed", self.test(test)), body)

    def _loop(
        self, node: Any, go: str, name: str, opening: ast.expr, test: ast.expr, body: Statements
    ) -> Statements:
        before, after = [], node.orelse
        if contains(node.body, (ast.Break,)):
            before = [ast.copy_location(assign(go, ast.Constant(True)), node)]
            after = [ast.copy_location(ast.If(load(go), after, []), after[0])] if after else []
        loop = _within(node, opening, name, [ast.While(test, self._block(body), [])])
        return [*before, loop, *(self._block(after) if after else [])]

    def iterable(self, node: ast.expr) -> ast.expr:
        """The head of a `for`, whose calls may describe their items and not make them."""
        if not isinstance(node, ast.Call) or not self._can_delay([node.func]):
            return self.visit(node)
        wraps = called_name(node) in _WRAPPERS
        callee = hook("lazily_with" if wraps else "lazily", self.visit(node.func))
        args = list(map(self.iterable if wraps else self.visit, node.args))
        call = ast.Call(ast.copy_location(callee, node), args, list(map(self.visit, node.keywords)))
        return ast.copy_location(call, node)

    def visit_ListComp(self, node: ast.ListComp) -> ast.AST:
        if not self._can_loop(node):
            return self.generic_visit(node)
        items = self.iterable(node.generators[0].iter)
        found = hook("collect", self.site(node), items, as_loops(node, self, self._name))
        return ast.copy_location(hook("made", found, module=BARRIERS), node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """`sum(f(x) for x in xs)` and its kin. Whether the name means that shows only later."""
        given = node.args[0] if node.args and called_name(node) in CONSUMERS else None
        if not (isinstance(given, ast.GeneratorExp) and self._can_loop(given)):
            return self.generic_visit(node)
        items, name = self.iterable(given.generators[0].iter), self._name()
        given.generators[0].iter = ast.copy_location(load(name), given)
        generate = delayed(self.generic_visit(copy.deepcopy(given)), name)  # type: ignore[arg-type]
        loops, rest = as_loops(given, self, self._name), map(self.visit, node.args[1:])
        found = hook("consume", self.visit(node.func), self.site(given), items, loops, generate)
        found.args += rest
        found.keywords = list(map(self.visit, node.keywords))
        return ast.copy_location(hook("made", found, module=BARRIERS), node)

    def _can_loop(self, node: ast.ListComp | ast.GeneratorExp) -> bool:
        is_async = any(clause.is_async for clause in node.generators)
        return self._can_delay([node]) and not (is_async or has_late_binding(node))

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        if not self._can_delay([node.body, node.orelse]):
            return self.generic_visit(node)
        arms = [delayed(self.visit(arm)) for arm in (node.body, node.orelse)]
        return ast.copy_location(hook("choose", self.site(node), self.test(node.test), *arms), node)

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        if not self._can_delay(node.values):
            return self.generic_visit(node)
        return self._chain(node, [self.visit(value) for value in node.values])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if not (self._in_function and isinstance(node.op, ast.Not)):
            return self.generic_visit(node)
        return ast.copy_location(hook("negate", self.test(node.operand)), node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """`a < b < c` as `(lambda x, y: x < y and y < c)(a, b)`, which reads `b` once."""
        if len(node.ops) == 1 or not self._can_delay([node.left, *node.comparators]):
            self.generic_visit(node)
            return _identity_test(node) or node
        left, middle = self._name(), self._name()
        first = ast.Compare(load(left), node.ops[:1], [load(middle)])
        rest = ast.Compare(load(middle), node.ops[1:], node.comparators[1:])
        parts = [ast.copy_location(part, node) for part in (first, rest)]
        body = self.visit(ast.copy_location(ast.BoolOp(ast.And(), list(parts)), node))
        operands = [self.visit(node.left), self.visit(node.comparators[0])]
        return ast.copy_location(ast.Call(delayed(body, left, middle), operands, []), node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        """A list would ask for the value of a traced index."""
        self.generic_visit(node)
        is_fixed = isinstance(node.slice, ast.Constant | ast.Slice | ast.Tuple)
        if is_fixed or not (self._in_function and isinstance(node.ctx, ast.Load)):
            return node
        return ast.copy_location(hook("element", node.value, node.slice), node)

    def test(self, node: ast.expr) -> ast.expr:
        """An expression of which only the truth matters, as a bool or a traced bool."""
        if isinstance(node, ast.BoolOp) and self._can_delay(node.values):
            return self._chain(node, [self.test(value) for value in node.values])
        return ast.copy_location(hook("truth", self.visit(node)), node)

    def _chain(self, node: ast.BoolOp, values: Sequence[ast.expr]) -> ast.expr:
        name, result = "both" if isinstance(node.op, ast.And) else "either", values[-1]
        for value in reversed(values[:-1]):
            result = ast.copy_location(hook(name, self.site(value), value, delayed(result)), node)
        return result

    def _can_delay(self, nodes: Sequence[ast.AST]) -> bool:
        """Whether expressions mean the same inside a lambda."""
        names = {n.id for node in nodes for n in ast.walk(node) if isinstance(n, ast.Name)}
        needs_frame = not names.isdisjoint({"eval", "locals", "super", "vars"})
        return (
            self._in_function
            and not needs_frame
            and not contains(nodes, (ast.NamedExpr, *_SUSPENDS))
        )

    def _scope(self, node: ast.AST, is_function: bool) -> ast.AST:
        outer, self._in_function = self._in_function, is_function
        self.generic_visit(node)
        self._in_function = outer
        return node

    def _block(self, block: Statements) -> Statements:
        return self.generic_visit(ast.Module(list(block), [])).body or [ast.Pass()]  # type: ignore[attr-defined]

    def site(self, node: Any) -> ast.expr:
        site: Any = self._file, getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
        return ast.Constant(site)

    def _name(self) -> str:
        return f"{PREFIX}{next(self._serial)}__"


def _dead(loop: Any) -> ast.expr:
    names: Any = getattr(loop, "dead", ())
    return ast.Constant(names)


def _identity_test(node: ast.Compare) -> ast.expr | None:
    name = {ast.Is: "is_", ast.IsNot: "is_not"}.get(type(node.ops[0]))
    operands = [node.left, *node.comparators]
    is_plain = any(isinstance(x, ast.Constant) and type(x.value) is not bool for x in operands)
    if name is None or len(operands) > 2 or is_plain:
        return None
    return ast.copy_location(hook(name, *operands), node)


def _lists_variables(node: ast.AST) -> bool:
    is_bare_call = isinstance(node, ast.Call) and not node.args
    return is_bare_call and getattr(getattr(node, "func", None), "id", "") in ("locals", "vars")


def _noticing_errors(block: Statements) -> Statements:
    """The block, with `notice` called on any error before the user's code can catch it."""
    handler = ast.ExceptHandler(None, None, [ast.Expr(hook("notice")), ast.Raise()])
    return [ast.copy_location(ast.Try(block, [handler], [], []), block[0])]


def _without_loop_exits(body: Statements, go: str) -> Statements | None:
    def stop(exit: ast.stmt) -> Statements:
        change = assign(go, ast.Constant(False)) if isinstance(exit, ast.Break) else ast.Pass()
        return [ast.copy_location(change, exit)]

    return without_exits(body, LOOP_EXITS, stop)


def _within(node: Any, opening: ast.expr, name: str, body: Statements) -> ast.stmt:
    """What is added takes the position of the test, so that a traceback does not span the block."""
    statement = ast.With([ast.withitem(opening, ast.Name(name, ast.Store()))], body)
    head = node.iter if isinstance(node, ast.For) else node.test
    return ast.copy_location(statement, head if hasattr(head, "lineno") else node)
