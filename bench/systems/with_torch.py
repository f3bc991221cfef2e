"""PyTorch, eager or under `torch.compile`, with its arguments already tensors."""

from typing import Any

import torch
from torch.nn import functional

from bench import gpu
from bench.dialect import Dialect, UnsupportedError
from bench.systems.adapter import Adapter, Step
from bench.trees import flatten, map_leaves


class TorchDialect(Dialect):
    library = torch
    equal = staticmethod(torch.eq)

    def max(self, values: Any, axis: int, keepdims: bool) -> Any:
        return torch.amax(values, dim=axis, keepdim=keepdims)

    def logaddexp(self, number: float, values: Any) -> Any:
        return torch.logaddexp(values.new_full((), number), values)

    def correlate_channels(self, images: Any, filters: Any) -> Any:
        return functional.conv2d(images, filters)

    def pool_pairs(self, images: Any) -> Any:
        return functional.max_pool2d(images, 2)

    def solve_lower(self, triangle: Any, right: Any) -> Any:
        return torch.linalg.solve_triangular(triangle, right, upper=False)


class KernelDialect(TorchDialect):
    """With the ready-made layers that PyTorch's users would call."""

    swish = staticmethod(functional.silu)

    def normalise_rows(self, x: Any) -> Any:
        return functional.layer_norm(x, x.shape[-1:])

    def normalise_channels(self, images: Any) -> Any:
        return functional.batch_norm(images, None, None, training=True)

    def attend(self, queries: Any, keys: Any, values: Any) -> Any:
        return functional.scaled_dot_product_attention(queries, keys, values, is_causal=True)


class LooplessDialect(TorchDialect):
    def scan(self, step: Step, state: Any, inputs: Any) -> tuple[Any, Any]:
        raise UnsupportedError("not tried, because torch.compile would unroll every step")


class Eager(Adapter):
    dialect = TorchDialect()

    def __init__(self) -> None:
        self._device = "cuda" if gpu.is_on() else "cpu"
        if gpu.is_on():
            torch.set_default_device("cuda")  # for the workloads that call `arange`
            torch.backends.cudnn.allow_tf32 = False

    def fetch(self, leaf: Any) -> Any:
        return leaf.cpu()

    def place(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        tensors = map_leaves(lambda leaf: torch.from_numpy(leaf).to(self._device), arguments)
        return [leaf.requires_grad_() for leaf in flatten(tensors[0])], tensors

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        def step(variables: list[Any], tensors: tuple[Any, ...]) -> Any:
            value = loss(*tensors)
            return value.detach(), torch.autograd.grad(value, variables)

        def awaited(*placed: Any) -> Any:
            results = step(*placed)
            torch.cuda.synchronize()
            return results

        return awaited if gpu.is_on() else step


class Compiled(Eager):
    dialect = LooplessDialect()

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        # Without this, code that workloads share would be recompiled for dynamic shapes.
        return super().differentiate(torch.compile(loss, dynamic=False), arguments)


class EagerKernels(Eager):
    dialect = KernelDialect()


class CompiledKernels(Compiled):
    dialect = KernelDialect()
