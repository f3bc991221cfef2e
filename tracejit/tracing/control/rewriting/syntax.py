"""The pieces of syntax that the rewrites add, and how to recognise them."""

import ast
from collections.abc import Sequence

HOOKS, BARRIERS = "\0hooks", "\0barriers"  # constants that stand for those modules
MARK = "__added__"  # a parameter of each lambda that is added
PREFIX = "__added"  # of each variable that is added
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def is_added(callee: ast.AST) -> bool:
    match callee:
        case ast.Attribute(ast.Constant(module)):
            return module in (HOOKS, BARRIERS)
        case ast.Attribute(ast.Name(name)):
            return name.startswith(PREFIX)
        case ast.Lambda(ast.arguments(vararg=ast.arg(name))):
            return name == MARK
    return False


def mention(nodes: Sequence[ast.AST]) -> ast.expr:
    names = dict.fromkeys(name for node in nodes for name in variables(node))
    return delayed(ast.Tuple([load(name) for name in names], ast.Load()))


def variables(node: ast.AST) -> list[str]:
    """The names that `node` uses or binds in the scope that it stands in."""
    if isinstance(node, ast.Name):
        return [] if node.id == "super" else [node.id]
    names = [name for child in ast.iter_child_nodes(node) for name in variables(child)]
    if isinstance(node, _COMPREHENSIONS):
        own = {name for generator in node.generators for name in variables(generator.target)}
        return [*variables(node.generators[0].iter), *(name for name in names if name not in own)]
    if isinstance(node, ast.Lambda | ast.FunctionDef):
        own = {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
        names = [name for name in names if name not in own]
    if isinstance(node, ast.alias):
        return [node.asname or node.name.partition(".")[0]]
    bound = getattr(node, "name", None) or getattr(node, "rest", None)
    return [*names, bound] if isinstance(bound, str) else names


def load(name: str) -> ast.expr:
    return ast.Name(name, ast.Load())


def assign(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value)


def hook(name: str, *args: ast.expr, module: str = HOOKS) -> ast.Call:
    return ast.Call(ast.Attribute(ast.Constant(module), name, ast.Load()), list(args), [])


def method(owner: str, name: str, *args: ast.expr) -> ast.expr:
    return ast.Call(ast.Attribute(load(owner), name, ast.Load()), list(args), [])


def delayed(body: ast.expr, *parameters: str) -> ast.expr:
    named = [ast.arg(name) for name in parameters]
    return ast.Lambda(ast.arguments([], named, ast.arg(MARK), [], [], None, []), body)
