"""Time one define-by-run training step of an MLP, with Variables or with eager PyTorch.

Both run the same loop: clear the gradients, compute the loss, call backward, update in place, and
read the loss. Each gets a process of its own, so that one's idle threads do not slow the other.
"""

import argparse
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from bench.timing import warm_seconds

# The rows of a batch, then the width of each layer.
NETWORKS = {"small": (32, (16, 32, 32, 4)), "medium": (256, (784, 512, 512, 10))}
LEARNING_RATE = 1e-4
SECONDS = 0.5


def problem(network: str) -> tuple[list[Any], Any, Any]:
    """Weights and biases in turn, a batch, and its labels."""
    rng, (rows, widths) = np.random.default_rng(0), NETWORKS[network]
    arrays = []
    for inputs, outputs in pairwise(widths):
        arrays += [rng.normal(size=(inputs, outputs)) / inputs**0.5, np.zeros(outputs)]
    batch = rng.normal(size=(rows, widths[0])).astype(np.float32)
    return [x.astype(np.float32) for x in arrays], batch, rng.integers(widths[-1], size=rows)


def training_step(params: list[Any], batch: Any, labels: Any, nn: Any) -> Callable[[], float]:
    def step() -> float:
        for param in params:
            param.grad = None
        hidden = batch
        for weights, bias in zip(params[:-2:2], params[1:-2:2], strict=True):
            hidden = nn.relu(hidden @ weights + bias)
        loss = nn.cross_entropy(hidden @ params[-2] + params[-1], labels)
        loss.backward()
        for param in params:
            param.data -= LEARNING_RATE * param.grad.data
        return loss.item()

    return step


def with_tracejit(network: str) -> Callable[[], float]:
    import tracejit as tj

    arrays, batch, labels = problem(network)
    return training_step(list(map(tj.Parameter, arrays)), batch, labels, tj.nn)


def with_torch(network: str) -> Callable[[], float]:
    import torch

    arrays, batch, labels = problem(network)
    params = [torch.from_numpy(array).requires_grad_() for array in arrays]
    tensors = torch.from_numpy(batch), torch.from_numpy(labels)
    return training_step(params, *tensors, torch.nn.functional)


SYSTEMS = {"torch": with_torch, "tracejit": with_tracejit}


def main() -> None:
    """Prints the loss of the third step, by which to compare systems, and a step's seconds."""
    parser = argparse.ArgumentParser(prog="python -m bench.training_loops", description=__doc__)
    parser.add_argument("system", choices=SYSTEMS)
    parser.add_argument("network", choices=NETWORKS)
    arguments = parser.parse_args()
    step = SYSTEMS[arguments.system](arguments.network)
    losses = [step() for _ in range(3)]
    print(losses[-1], warm_seconds(step, (), SECONDS))


if __name__ == "__main__":
    main()
