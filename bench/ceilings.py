"""Each workload's time beside the least that this machine's memory and arithmetic would allow."""

import argparse
import math
import sys
from collections.abc import Sequence

import numpy as np

import tracejit as tj
from bench import machine
from bench.markdown import number, table
from bench.systems.with_tracejit import ScanDialect
from bench.timing import warm_seconds
from bench.trees import flatten
from bench.workloads import select
from tracejit.dispatch.lowering import lower
from tracejit.ir import Graph
from tracejit.ops.contraction import Contract
from tracejit.ops.control import Scan
from tracejit.ops.elementwise import Map
from tracejit.ops.linalg.triangular import Cholesky, CholeskyPullback
from tracejit.ops.reductions import Reduce
from tracejit.schedule.lower.expand import expand
from tracejit.tracing.recording import record

SECONDS = 0.3
CUBIC = {Cholesky: 1 / 6, CholeskyPullback: 1 / 3}  # multiply-adds over the order cubed


def operations(graph: Graph) -> float:
    """Multiply-adds and other operations on single elements, each as costly as the table says."""
    total = 0.0
    for node in graph.nodes:
        operation = node.operation
        if isinstance(operation, Contract):
            lengths = node.inputs[0].shape + node.inputs[1].shape
            labels = operation.left + operation.right
            total += math.prod(dict(zip(labels, lengths, strict=True)).values())
        elif isinstance(operation, Map):
            total += node.outputs[0].size * operation.function.cost
        elif isinstance(operation, Reduce):
            total += node.inputs[0].size
        elif isinstance(operation, Scan):
            total += operation.length * operations(operation.body)
        elif type(operation) in CUBIC:
            total += CUBIC[type(operation)] * node.inputs[0].size * node.inputs[0].shape[-1]
    return total


def multiply_adds_a_second(dtype: type) -> float:
    """The best rate of cache-sized matrix products, by tracejit or by NumPy's BLAS."""
    shapes = (64, 192, 192), (1, 1536, 1536)
    pairs = [(np.ones(shape, dtype),) * 2 for shape in shapes]
    return max(
        a.size * a.shape[-1] / warm_seconds(product, (a, b), SECONDS)
        for product in (np.matmul, tj.jit(lambda a, b: a @ b))
        for a, b in pairs
    )


def reading_seconds(size: int) -> float:
    """The time to read this many bytes once, from whichever cache or memory they fit in."""
    return warm_seconds(tj.jit(lambda x: x.sum()), (np.ones(size // 8 + 1),), SECONDS)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.ceilings", description=__doc__)
    parser.add_argument("which", nargs="*", help="workloads, groups and roles (default: all)")
    workloads = select(parser.parse_args(arguments).which)
    print("\n".join(f"- {name}: {fact}" for name, fact in machine.describe().items()))
    peaks = {dtype: multiply_adds_a_second(dtype) for dtype in (np.float32, np.float64)}
    for dtype, rate in peaks.items():
        print(f"- peak in {dtype.__name__}: {2 * rate / 1e9:.0f} GFLOP/s")
    print(f"- reading 1 GB: {1 / reading_seconds(10**9):.0f} GB/s\n")
    lines = []
    for workload in workloads:
        print(f"measuring {workload.name}", file=sys.stderr, flush=True)
        loss, args = workload.build(ScanDialect())
        step = tj.value_and_grad(loss)
        size = sum(np.asarray(x).nbytes for x in flatten([args, step(*args)]))
        graph = expand(lower(record(step._describe(args, {}), step._cache.policy.hints)).quick)
        limits = reading_seconds(size), operations(graph) / peaks[workload.dtype]
        taken = warm_seconds(step, args, SECONDS)
        times = [number(1e6 * seconds) for seconds in (*limits, taken)]
        lines.append([workload.name, *times, f"{max(limits) / taken:.0%}"])
    print(table(["workload", "memory (us)", "arithmetic (us)", "measured (us)", "share"], lines))


if __name__ == "__main__":
    main(sys.argv[1:])
