"""Each layer of the package imports only the layers beneath it, even inside a function."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

PACKAGE = Path(__file__).parent.parent / "tracejit"
TRACING = ["core", "array", "trees", "capture", "libraries", "labelled", "effects", "control"]
TRACING += ["routing", "recording"]
FRONT_END = ["transforms", *(f"tracing.{part}" for part in TRACING), "tracing", "rules"]
BACK_END = ["schedule", "codegen", "runtime"]
LAYERS = ["errors", "control_groups", "memory_limit", "ir", "ops", "ranges", *FRONT_END, *BACK_END]
LAYERS += ["dispatch", "api", "tree", "nn", "optim", "graph", "onnx", "variable", "storage", "dask"]
LARGEST_CYCLE = 8


def allowed_in(layer):
    beneath = set(LAYERS[: LAYERS.index(layer) + 1])
    return beneath - set(FRONT_END) if layer in BACK_END else beneath


def layer_of(name):
    """Of a module or of something in one, by its dotted name."""
    parts = name.split(".")[1:]
    return ".".join(parts[: 2 if parts[:1] == ["tracing"] else 1])


def modules():
    """The dotted name, the package and the source of each module."""
    for path in sorted(PACKAGE.rglob("*.py")):
        parts = path.relative_to(PACKAGE.parent).with_suffix("").parts
        name = ".".join(parts).removesuffix(".__init__")
        yield name, ".".join(parts[:-1]), path.read_text(encoding="utf-8")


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
        if name.split(".")[0] == "tracejit" and layer_of(name) not in allowed_in(layer):
            yield line, name


def test_every_module_belongs_to_a_layer():
    assert {layer_of(name) for name, _, _ in modules()} == {*LAYERS, ""}


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_beneath_it(layer):
    found = [
        f"{module}:{line} {name}"
        for module, package, source in modules()
        if layer_of(module) == layer
        for line, name in violations(source, package, layer)
    ]
    assert not found, "\n".join(found)


def test_import_cycles_are_small():
    found = list(modules())
    names = [name for name, _, _ in found]
    imports = np.zeros((len(names), len(names)), bool)
    for row, (_, package, source) in zip(imports, found, strict=True):
        for _, name in imported_names(source, package):
            module = name if name in names else name.rpartition(".")[0]
            if module in names:
                row[names.index(module)] = True
    _, labels = connected_components(imports, connection="strong")
    largest = np.array(names)[labels == np.bincount(labels).argmax()]
    assert len(largest) <= LARGEST_CYCLE, largest


def test_an_import_for_types_alone_counts():
    source = "if TYPE_CHECKING:\n    from tracejit.tracing.control.merger import Merger"
    assert len(list(violations(source, "tracejit.tracing.core", "tracing.core"))) == 1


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
