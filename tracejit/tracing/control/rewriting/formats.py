"""Rewrites strings that are formatted only to be printed or logged, so that they need no guard.

`print(f"loss {loss:.3f}")` would ask for the loss while tracing. Rewritten, it hands `print` the
template and the values, and the script formats them on each call.
"""

import ast
import copy
from typing import Any

from tracejit.tracing.control.rewriting.syntax import hook, is_added, variables
from tracejit.tracing.effects.messages import OUTPUTS, TAKES_TEXT


class Formats(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee: Any = node.func
        name = getattr(callee, "id", None) or getattr(callee, "attr", None)
        # The hook is given the callee as well, so it must be something that can be read twice.
        if name in OUTPUTS and not any(isinstance(part, ast.Call) for part in ast.walk(callee)):
            node.args = [_postponed(callee, argument) for argument in node.args]
        return node


class Unshown(ast.NodeTransformer):
    """Lets a formatted string wait in a variable or a parameter until the code reads it.

    message = f"{x} is negative"        # no guard on x
    check(x > 0, message)               # nor here, if `check` only raises or prints it
    """

    def __init__(self) -> None:
        self._waiting: set[str] = set()

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        outer, inside = self._waiting, [x for part in node.body for x in ast.walk(part)]
        scopes = ast.FunctionDef | ast.Lambda | ast.ClassDef | ast.GeneratorExp
        hidden = {name for x in inside if isinstance(x, scopes) for name in variables(x)}
        hidden |= {name for x in inside for name in getattr(x, "names", ()) if type(name) is str}
        hidden |= {name for x in inside if isinstance(x, ast.AugAssign) for name in variables(x)}
        shown = {name for x in inside if _shows(x) for name in variables(x)}
        parameters = {x.arg for x in (*node.args.args, *node.args.kwonlyargs)} & shown - hidden
        assigned = {_assigned_text(x) or "" for x in inside} - hidden - {""}
        self._waiting = set() if "locals" in variables(node) else parameters | assigned
        self.generic_visit(node)
        marks = [ast.Constant(TAKES_TEXT + name) for name in sorted(parameters & self._waiting)]
        has_text = ast.get_docstring(node) is not None
        node.body[has_text:has_text] = [ast.Expr(hook("text_now", mark)) for mark in marks]
        self._waiting = outer
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if _assigned_text(node) in self._waiting:
            node.value = _postponed(ast.Constant(None), node.value)
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        is_read = isinstance(node.ctx, ast.Load) and node.id in self._waiting
        return ast.copy_location(hook("text_now", node), node) if is_read else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        is_starred = any(isinstance(x, ast.Starred) for x in node.args)
        can_be_read_twice = not any(isinstance(x, ast.Call) for x in ast.walk(node.func))
        if is_added(node.func) or is_starred or not can_be_read_twice:
            return self.generic_visit(node)
        node.func = callee = self.visit(node.func)
        node.args = [self._argument(callee, k, x) for k, x in enumerate(node.args)]
        for keyword in node.keywords:
            keyword.value = self._argument(callee, keyword.arg or "", keyword.value)
        return node

    def _argument(self, callee: ast.expr, key: int | str, node: ast.expr) -> ast.expr:
        if not (isinstance(node, ast.Name) and node.id in self._waiting):
            node = self.visit(node)
            if (later := _postponed(ast.Constant(None), node)) is node:
                return node
            node = later
        passed = hook("text_for", copy.deepcopy(callee), ast.Constant(key), node)
        return ast.copy_location(passed, node)


def _shows(node: ast.AST) -> bool:
    callee = getattr(node, "func", None)
    name = getattr(callee, "id", None) or getattr(callee, "attr", None)
    return isinstance(node, ast.Raise | ast.Assert) or name in OUTPUTS


def _assigned_text(node: ast.AST) -> str | None:
    """The variable to which this statement assigns a formatted string."""
    match node:
        case ast.Assign([ast.Name(name)], value) if _postponed(value, value) is not value:
            return name
    return None


def _postponed(callee: ast.expr, node: ast.expr) -> ast.expr:
    if isinstance(node, ast.JoinedStr):
        values: list[ast.expr] = []
        template = ast.Constant(_template(node, values))
        call = hook("format_later", callee, ast.Constant("format"), template, *values)
    elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mod) and _is_text(node.left):
        call = hook("format_later", callee, ast.Constant("__mod__"), node.left, node.right)
    elif isinstance(node, ast.Call) and getattr(node.func, "attr", None) == "format":
        owner = node.func.value  # type: ignore[attr-defined]
        if not _is_text(owner):
            return node
        call = hook("format_later", callee, ast.Constant("format"), owner, *node.args)
        call.keywords = node.keywords
    else:
        return node
    return ast.copy_location(call, node)


def _is_text(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _template(node: Any, values: list[ast.expr]) -> str:
    """An f-string as a template for `str.format`. Its expressions are added to `values`."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_template(part, values) for part in node.values)
    if isinstance(node, ast.Constant):
        return str(node.value).replace("{", "{{").replace("}", "}}")
    values.append(node.value)
    conversion = f"!{chr(node.conversion)}" if node.conversion > 0 else ""
    specification = f":{_template(node.format_spec, values)}" if node.format_spec else ""
    return f"{{{conversion}{specification}}}"
