"""Each layer of the package imports only the layers beneath it, inside functions too."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "tracejit"
LAYERS = ["errors", "ir", "ops", "transforms", "tracing", "schedule", "codegen", "runtime", "api"]
LAYERS += ["nn", "optim", "graph", "onnx", "variable", "storage", "dask"]
BACK_END = {"schedule", "codegen", "runtime"}
FRONT_END = {"transforms", "tracing"}


def allowed_in(layer):
    beneath = set(LAYERS[: LAYERS.index(layer) + 1])
    return beneath - FRONT_END if layer in BACK_END else beneath


def imported_names(source, package):
    """The line and the absolute dotted name of everything that a module imports."""
    for node in ast.walk(ast.parse(source)):
        match node:
            case ast.Import(names=names):
                yield from ((node.lineno, alias.name) for alias in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                base = resolve_name("." * level + (module or ""), package)
                yield from ((node.lineno, f"{base}.{alias.name}") for alias in names)
            case ast.Call(
                func=ast.Name(id="import_module") | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                yield node.lineno, resolve_name(name, package)


def violations(source, package, layer):
    """The top-level package counts as above every layer, since it imports the API."""
    for line, name in imported_names(source, package):
        top, *rest = name.split(".")
        if top == "tracejit" and not (rest and rest[0] in allowed_in(layer)):
            yield line, name


def layer_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def test_every_module_belongs_to_a_layer():
    assert {layer_of(path) for path in PACKAGE.rglob("*.py")} <= {*LAYERS, "__init__"}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_beneath_it(layer):
    found = []
    for path in PACKAGE.rglob("*.py"):
        if layer_of(path) == layer:
            relative = path.relative_to(PACKAGE.parent)
            source, package = path.read_text(encoding="utf-8"), ".".join(relative.parent.parts)
            found += [f"{relative}:{n} {name}" for n, name in violations(source, package, layer)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "import tracejit",
        "import tracejit.runtime.threads",
        "from tracejit import api",
        "from tracejit.transforms.simplify import simplify",
        "from ..tracing import state",
        "def late():\n    from .. import codegen",
        "importlib.import_module('tracejit.api')",
    ],
)
def test_each_form_of_a_forbidden_import_is_caught(source):
    assert len(list(violations(source, "tracejit.schedule", "schedule"))) == 1
