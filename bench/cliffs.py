"""Find sizes at which a unit of work costs much more than at the sizes around them."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from statistics import median

import numpy as np

import tracejit as tj
from bench.markdown import number, table
from bench.systems.with_tracejit import ScanDialect
from bench.timing import warm_seconds
from bench.trees import flatten, map_leaves
from bench.workloads import Workload, select

STEEPEST = 1.5
NEIGHBOURS = 2  # on each side
SECONDS_A_SIZE = 0.03
LAYOUTS = {"C": np.ascontiguousarray, "Fortran": np.asfortranarray}


def steepness(costs: Sequence[float]) -> list[float]:
    """Each cost over the median of its neighbours'."""
    return [
        cost / median([*costs[max(0, k - NEIGHBOURS) : k], *costs[k + 1 : k + 1 + NEIGHBOURS]])
        for k, cost in enumerate(costs)
    ]


def cliffs(workload: Workload, sizes: Sequence[float]) -> Iterator[list[str]]:
    for name, layout in LAYOUTS.items():
        costs = []
        for size in sizes:
            loss, arguments = workload.build(ScanDialect(), size)
            arguments, step = map_leaves(layout, arguments), tj.value_and_grad(loss)
            step(*arguments)
            costs.append(min(warm_seconds(step, arguments, SECONDS_A_SIZE) for _ in "ab") / size)
        for size, factor in zip(sizes, steepness(costs), strict=True):
            if factor > STEEPEST:
                yield [workload.name, name, f"{size:.3f}", number(factor)]
        if all(leaf.ndim < 2 for leaf in flatten(arguments)):
            return


def main(arguments: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.cliffs", description=__doc__)
    parser.add_argument("which", nargs="*", help="workloads, groups and roles (default: all)")
    parser.add_argument("--sizes", type=int, default=20, help="how many, from 0.5 to 2 times")
    options, found = parser.parse_args(arguments), []
    sizes = np.sort(2 ** np.random.default_rng(0).uniform(-1, 1, options.sizes)).round(3).tolist()
    for workload in select(options.which):
        print(f"measuring {workload.name}", file=sys.stderr, flush=True)
        found += cliffs(workload, sizes)
    print(table(["workload", "layout", "size", "factor"], found) if found else "No cliff.")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
