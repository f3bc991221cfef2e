"""Compiled random graphs against the interpreter. `TRACEJIT_FUZZ=n` tries n seeds."""

import os
from dataclasses import replace

import numpy as np
import pytest

from tests.schedule.guard_pages import beside_a_guard_page
from tests.schedule.random_graphs import random_case
from tracejit.ir import verify
from tracejit.ops import interpret
from tracejit.runtime.cpu import backend as cpu
from tracejit.runtime.cpu.host import host
from tracejit.runtime.executable import layout_of
from tracejit.transforms.pipeline import finish


def machine(seed):
    """Small caches and thresholds put tiles, threads, packing and compensation in small cases."""
    processor = host().without("avx512") if seed % 3 == 0 else host()
    tiny = {
        "near_cache_bytes": 512,
        "far_cache_bytes": (4096, 32768)[seed % 7 < 3],
        "tiled_elements": 40,
        "threaded_cost": 50,
        "unpolled_region": (200, 1 << 28)[seed % 4 < 2],
        "polled_work": 4096,
        "plain_additions": 3,
        "library_product_side": 30,
        "heavy_product": 1000,
        "block_depth": 4,
        "far_stride": 32,
        "product_tile": (8, 128)[seed % 11 < 5],
        "thin_tile": (4, 16)[seed % 13 < 6],
        "threads": (1, 2, 3, 5)[seed // 2 % 4],
    }
    narrow = {"vector_bytes": 16, "vector_registers": 32} if seed % 9 == 0 else {}  # as on aarch64
    return processor, replace(processor.target(), **narrow, **(tiny if seed % 5 else {}))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRACEJIT_FUZZ", "150"))))
def test_compiled_code_agrees_with_the_interpreter(seed):
    graph, arrays = random_case(seed)
    expected = interpret(graph, arrays)
    finished = finish(graph)
    verify(finished)
    before, arrays = arrays, [beside_a_guard_page(x, seed % 4 > 0) for x in arrays]
    run = cpu.load(finished, [layout_of(x) for x in arrays], *machine(seed))
    for _ in range(2):  # the second call finds the first one's leftovers in the arena
        for got, want in zip(run(*arrays), expected, strict=True):
            tolerance = 300 * np.finfo(want.dtype).eps * np.abs(want).max(initial=1)
            np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    np.testing.assert_equal(arrays, before)
