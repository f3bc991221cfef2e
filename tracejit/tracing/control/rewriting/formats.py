"""Rewrites strings that are formatted only to be printed or logged, so that they need no guard.

`print(f"loss {loss:.3f}")` would ask for the loss while tracing. Rewritten, it hands `print` the
template and the values, and the script formats them on each call.
"""

import ast
from typing import Any

from tracejit.tracing.control.rewriting.syntax import hook

OUTPUTS = frozenset({"critical", "debug", "error", "info", "print", "warn", "warning"})


class Formats(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        callee: Any = node.func
        name = getattr(callee, "id", None) or getattr(callee, "attr", None)
        # The hook is given the callee as well, so it must be something that can be read twice.
        if name in OUTPUTS and not any(isinstance(part, ast.Call) for part in ast.walk(callee)):
            node.args = [_postponed(callee, argument) for argument in node.args]
        return node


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
