"""Time tracejit's value and gradient beside NumPy and the installed peers."""

import argparse
import json
import math
import shlex
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib import import_module
from importlib.util import find_spec
from itertools import product, zip_longest
from pathlib import Path
from time import monotonic

from bench import gpu, machine, rounds, tables
from bench.results import Row, combine
from bench.rounds import Job, Plan, Setting
from bench.systems import BASELINE, OURS, PEERS, SYSTEMS
from bench.worker import Sample
from bench.workloads import GROUPS, ROLES, WORKLOADS, select
from tracejit.runtime.cuda.device import require_cupy

GPU_SIZE = 16.0
BATCH = 3  # workloads that every system measures before the next, when time is limited


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def threads(text: str) -> int | None:
    return None if text == "all" else count(text)


def make_parser() -> argparse.ArgumentParser:
    names = f"Groups: {', '.join(GROUPS)}. Roles: {', '.join(ROLES)}. Workloads: "
    parser = argparse.ArgumentParser(
        prog="python -m bench", description=__doc__, epilog=names + ", ".join(WORKLOADS)
    )
    option = parser.add_argument
    option("which", nargs="*", help="workloads and groups, narrowed by roles (default: all)")
    option("--peers", nargs="*", choices=PEERS, help="default: all that are installed")
    option("--rounds", type=count, default=3, help="default: 3")
    option("--threads", nargs="+", type=threads, default=[None], help="such as: 1 all")
    option(
        "--sizes", nargs="+", type=positive, help="such as: 0.1 1 10 (default: 1; with --gpu, 16)"
    )
    option("--gpu", action="store_true", help="every system but NumPy runs on the GPU")
    option("--seconds", type=positive, default=0.5, help="timing in each round (default: 0.5)")
    option("--timeout", type=positive, default=300, help="seconds for a workload (default: 300)")
    option("--minutes", type=positive, help="stop after this long, with the results so far")
    option("--isolate", action="store_true", help="a fresh process for every workload")
    option("--output", type=Path, default=Path(__file__).parent / "results", help="a folder")
    return parser


def make_plan(options: argparse.Namespace) -> Plan:
    installed = [peer for peer in PEERS if SYSTEMS[peer].is_installed()]
    if options.gpu:
        require_cupy()
        installed = [peer for peer in installed if peer != "pytensor"]  # which has no GPU mode
    sizes = options.sizes or [GPU_SIZE if options.gpu else 1.0]
    peers = installed if options.peers is None else list(dict.fromkeys(options.peers))
    if missing := [peer for peer in peers if peer not in installed]:
        raise ValueError(f"not installed beside {sys.executable}: {', '.join(missing)}")
    return Plan(
        workloads=select(options.which),
        systems=[BASELINE, *OURS, *peers],
        settings=list(dict.fromkeys(map(Setting._make, product(sizes, options.threads)))),
        rounds=options.rounds,
        budget=options.seconds,
        timeout=options.timeout,
        isolate=options.isolate,
        on_gpu=options.gpu,
        deadline=monotonic() + 60 * (options.minutes or math.inf),
    )


def as_json(rows: list[Row], context: dict[str, str]) -> str:
    records = [
        {
            "workload": row.workload.name,
            "group": row.workload.group,
            "role": row.workload.role,
            **row.setting._asdict(),
            "fastest_peer": row.fastest_peer(),
            "lead": row.lead(row.fastest_peer()),
            "systems": {system: asdict(outcome) for system, outcome in row.outcomes.items()},
        }
        for row in rows
    ]
    return json.dumps({"context": context, "rows": records}, indent=1) + "\n"


def in_batches(plan: Plan) -> list[Plan]:
    """Under a deadline, a few workloads at a time, with the groups taking turns."""
    if plan.deadline == math.inf:
        return [plan]
    groups = [[w for w in plan.workloads if w.group == group] for group in GROUPS]
    ordered = [w for turn in zip_longest(*groups) for w in turn if w]
    return [replace(plan, workloads=ordered[k : k + BATCH]) for k in range(0, len(ordered), BATCH)]


def main(arguments: Sequence[str]) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    try:
        plan = make_plan(options)
        options.output.mkdir(parents=True, exist_ok=True)
    except (ValueError, OSError, ImportError, RuntimeError) as error:
        parser.error(str(error))

    context = {"Command": f"{parser.prog} {shlex.join(arguments)}".strip(), **machine.describe()}
    if plan.on_gpu:
        context["GPU"] = gpu.name()
    samples: dict[Job, list[Sample]] = {}

    def record(job: Job, sample: Sample) -> None:
        samples.setdefault(job, []).append(sample)
        rows = combine(samples)
        (options.output / "results.json").write_text(as_json(rows, context), encoding="utf-8")

    for batch in in_batches(plan):
        rounds.run(batch, record)
    if not (rows := combine(samples)):
        print("The time ran out before anything was measured.", file=sys.stderr)
        return 1
    report = tables.report(rows, context)
    print(f"\n{report}")
    (options.output / "results.md").write_text(report, encoding="utf-8")
    written = "results.md and results.json"
    if find_spec("matplotlib"):
        import_module("bench.chart").draw(rows, options.output / "results.png")
        written = "results.md, results.json and results.png"
    print(f"Wrote {written} in {options.output}")
    return 0 if all(row.is_sound() for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
