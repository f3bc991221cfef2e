"""Which comprehensions can run as loops, and the syntax of those loops: see `loops/folds.py`."""

import ast
from collections.abc import Callable
from typing import Any

from tracejit.tracing.control.rewriting.syntax import delayed, hook, load, method

# Functions that are likely to run through a generator at once, and so before its variables change.
CONSUMERS = frozenset({"fsum", "list", "max", "min", "prod", "sum"})
_OTHER_CONSUMERS = frozenset({"all", "any", "fromiter", "set", "sorted", "tuple"})


def called_name(node: ast.Call) -> str | None:
    return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def has_late_binding(node: ast.ListComp | ast.GeneratorExp) -> bool:
    """Whether a closure may outlive its pass. In a loop it would keep that pass's variables."""
    inner = [x for x in ast.walk(node) if x is not node]
    calls = [x for x in inner if isinstance(x, ast.Call) and x.args]
    consumed = {id(x.args[0]) for x in calls if called_name(x) in CONSUMERS | _OTHER_CONSUMERS}
    return any(
        isinstance(x, ast.Lambda) or (isinstance(x, ast.GeneratorExp) and id(x) not in consumed)
        for x in inner
    )


def as_loops(node: Any, rewriter: Any, name: Callable[[], str]) -> ast.expr:
    """A lambda of a sink and of the first iterable. The `rewriter` visits the user's parts."""
    sink, first = name(), name()
    nests = any(isinstance(x, ast.comprehension) for x in ast.walk(node.elt))
    body = ast.copy_location(method(sink, "put", rewriter.visit(node.elt)), node.elt)
    for clause in reversed(node.generators):
        for test in reversed(clause.ifs):
            arms = delayed(body), delayed(ast.Constant(None))
            body = ast.copy_location(
                hook("choose", rewriter.site(test), rewriter.test(test), *arms), test
            )
        item, is_first = name(), clause is node.generators[0]
        single = ast.comprehension(clause.target, ast.Tuple([load(item)], ast.Load()), [], 0)
        one_pass = delayed(ast.copy_location(ast.ListComp(body, [single]), node), item)
        items = load(first) if is_first else rewriter.iterable(clause.iter)
        site = rewriter.site(node if is_first else clause.target)
        body = hook("each", site, items, one_pass, load(sink), ast.Constant(nests))
        body, nests = ast.copy_location(body, node), True
    return delayed(body, sink, first)
