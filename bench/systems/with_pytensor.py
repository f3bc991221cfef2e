"""PyTensor in its Numba mode, with static shapes and without its checks of arguments."""

from typing import Any

import pytensor
import pytensor.tensor as pt

from bench.dialect import Dialect, UnsupportedError
from bench.systems.adapter import Adapter, Step
from bench.trees import flatten, map_leaves


class PyTensorDialect(Dialect):
    library = pt
    equal = staticmethod(pt.eq)

    def scan(self, step: Step, state: Any, inputs: Any) -> tuple[Any, Any]:
        def nest(leaves: Any) -> Any:
            remaining = iter(leaves)
            return map_leaves(lambda _: next(remaining), state)

        def flat_step(item: Any, *leaves: Any) -> list[Any]:
            return flatten(step(nest(leaves), item))

        *histories, outputs = pytensor.scan(
            flat_step, sequences=inputs, outputs_info=[*flatten(state), None], return_updates=False
        )
        return nest(history[-1] for history in histories), outputs

    def correlate_channels(self, images: Any, filters: Any) -> Any:
        raise UnsupportedError("the suite has no convolutional layer for PyTensor")

    def solve_lower(self, triangle: Any, right: Any) -> Any:
        return pt.linalg.solve_triangular(triangle, right, lower=True)


class NumbaMode(Adapter):
    dialect = PyTensorDialect()

    def place(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(flatten(arguments))

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        inputs = map_leaves(lambda leaf: pt.tensor(dtype=leaf.dtype, shape=leaf.shape), arguments)
        variables = flatten(inputs[0])
        # Otherwise a literal such as 0.1 would widen a float32 workload to float64.
        with pytensor.config.change_flags(floatX=variables[0].dtype):
            value = loss(*inputs)
            results = [value, *pytensor.grad(value, variables)]
            return pytensor.function(flatten(inputs), results, mode="NUMBA", trust_input=True)
