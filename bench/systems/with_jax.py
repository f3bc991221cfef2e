"""JAX under `jit`, with its arguments already on the device."""

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg

from bench import gpu
from bench.dialect import Dialect
from bench.systems.adapter import Adapter, Step


class JaxDialect(Dialect):
    library = jnp
    scan = staticmethod(jax.lax.scan)

    def correlate_channels(self, images: Any, filters: Any) -> Any:
        return jax.lax.conv(images, filters, window_strides=(1, 1), padding="VALID")

    def pool_pairs(self, images: Any) -> Any:
        block = (1, 1, 2, 2)
        return jax.lax.reduce_window(images, -jnp.inf, jax.lax.max, block, block, "VALID")

    def solve_lower(self, triangle: Any, right: Any) -> Any:
        return jax.scipy.linalg.solve_triangular(triangle, right, lower=True)


class Jit(Adapter):
    dialect = JaxDialect()

    def __init__(self) -> None:
        jax.config.update("jax_enable_x64", True)
        jax.config.update("jax_platforms", "cuda" if gpu.is_on() else "cpu")
        if gpu.is_on():  # the others multiply float32 in full
            jax.config.update("jax_default_matmul_precision", "highest")

    def place(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return jax.block_until_ready(jax.device_put(arguments))

    def differentiate(self, loss: Step, arguments: tuple[Any, ...]) -> Step:
        jitted = jax.jit(jax.value_and_grad(loss))

        def step(*placed: Any) -> Any:
            results = jitted(*placed)
            # One executable makes all the results, so waiting for one waits for them all.
            results[0].block_until_ready()
            return results

        step.lower = jitted.lower
        return step

    def scratch_bytes(self, step: Any, placed: tuple[Any, ...]) -> int:
        return step.lower(*placed).compile().memory_analysis().temp_size_in_bytes
