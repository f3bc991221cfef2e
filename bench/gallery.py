"""The loss of each program in examples/, beside the same loss with nothing compiled."""

import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import tracejit as tj
from bench.findings import Finding, growth
from bench.timing import warm_seconds

SECONDS_A_CALL = 0.3
# What NumPy runs, what tracejit runs, and the arguments of both.
Case = tuple[Callable[..., Any], Callable[..., Any], tuple[Any, ...]]


def plain(loss: Callable[..., Any], *arguments: Any) -> Case:
    return loss, tj.value_and_grad(loss), arguments


def layered(loss: Callable[..., Any], *arguments: Any) -> Case:
    """The layers of `tj.nn` compile themselves, so NumPy runs this loss in the interpreter."""
    return tj.jit(loss, backend="numpy"), tj.value_and_grad(loss), arguments


def lynx_and_hare(example: Any, rng: np.random.Generator) -> Case:
    return example.residuals, tj.jacobian(example.residuals), (np.log([*example.GUESS.values()]),)


def topology(example: Any, rng: np.random.Generator) -> Case:
    """Each call has a new design, so that none can reuse a factorisation."""
    loss, step, arguments = plain(example.compliance, np.full((example.HEIGHT, example.WIDTH), 0.4))
    shifts = (1e-9 * k for k in itertools.count())
    return lambda x: loss(x + next(shifts)), lambda x: step(x + next(shifts)), arguments


def diabetes_hmc(example: Any, rng: np.random.Generator) -> Case:
    x, y = rng.normal(size=(442, 11)), rng.normal(size=442)
    return plain(example.energy.__wrapped__, np.zeros(12), x, y)


def language_model(example: Any, rng: np.random.Generator) -> Case:
    passages = rng.integers(len(example.ALPHABET), size=(example.BATCH, example.CONTEXT + 1))
    return layered(example.loss, example.initial_params(rng), passages)


def digits(example: Any, rng: np.random.Generator) -> Case:
    images, labels = rng.random((example.BATCH, 64), "f"), rng.integers(10, size=example.BATCH)
    return plain(example.loss.__wrapped__, example.initial_params(rng), images, labels)


def digits_convnet(example: Any, rng: np.random.Generator) -> Case:
    images, labels = rng.random((example.BATCH, 1, 8, 8), "f"), rng.integers(10, size=example.BATCH)
    return layered(example.loss, example.initial_params(rng), images, labels)


def fine_tune_onnx(example: Any, rng: np.random.Generator) -> Case:
    with tempfile.TemporaryDirectory() as folder:
        example.write_model(path := Path(folder, "stripes.onnx"), rng)
        graph = tj.onnx.load(path)
    model = graph.compile()

    def loss(params: Any, images: Any, labels: Any) -> Any:
        return tj.nn.cross_entropy(model({**params, "images": images})["logits"], labels)

    return layered(loss, graph.params, *example.stripes(rng, example.BATCH, example.DIAGONAL))


def line_with_grad_jit(example: Any, rng: np.random.Generator) -> Case:
    line = {"slope": np.array(0.0), "intercept": np.array(0.0)}
    return plain(example.loss.__wrapped__, line, *rng.normal(size=(2, 200)))


NEEDS = {
    lynx_and_hare: ["matplotlib"],
    topology: ["matplotlib"],
    diabetes_hmc: ["matplotlib", "sklearn"],
    language_model: ["matplotlib", "tqdm"],
    digits: ["sklearn"],
    digits_convnet: ["sklearn"],
    fine_tune_onnx: ["onnx"],
    line_with_grad_jit: [],
}


def gallery() -> Iterator[Finding]:
    """NumPy's value and tracejit's derivatives, in us of CPU time. The figure is their ratio."""
    for make, packages in NEEDS.items():
        if all(map(find_spec, packages)):
            example = import_module(f"examples.{make.__name__}")
            loss, step, arguments = make(example, np.random.default_rng(0))
            yield growth(make.__name__, _warm(loss, arguments), _warm(step, arguments), limit=None)


def _warm(function: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    for _ in range(2):  # `odeint` may compile twice
        function(*arguments)
    return 1e6 * warm_seconds(function, arguments, SECONDS_A_CALL, time.process_time)
