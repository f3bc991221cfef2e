"""Run a plan: every system measures every workload, in turn, several times over.

A worker that crashes or hangs costs only the workload that it was on.
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from bench import gpu
from bench.systems import SYSTEMS
from bench.worker import Sample
from bench.workloads import Workload

THREAD_VARIABLES = [
    f"{library}_NUM_THREADS" for library in ("TRACEJIT", "OMP", "OPENBLAS", "MKL", "NUMBA")
]


class Setting(NamedTuple):
    size: float = 1.0
    threads: int | None = None

    def __str__(self) -> str:
        return f"size {self.size:g}, threads {self.threads or 'all'}"


class Job(NamedTuple):
    setting: Setting
    system: str
    workload: Workload


@dataclass(frozen=True)
class Plan:
    workloads: list[Workload]
    systems: list[str]
    settings: list[Setting]
    rounds: int
    budget: float
    timeout: float
    isolate: bool = False
    on_gpu: bool = False
    deadline: float = math.inf  # by `monotonic`

    def jobs(self, round_index: int) -> list[Job]:
        """Every other round takes the systems backwards, so that a drift in speed favours none."""
        systems = self.systems[::-1] if round_index % 2 else self.systems
        jobs = map(Job._make, product(self.settings, systems, self.workloads))
        return [job for job in jobs if job.workload.group in SYSTEMS[job.system].groups]


class Worker:
    """The process of one system at one setting. It starts when it is first needed."""

    def __init__(self, folder: Path, plan: Plan) -> None:
        self.folder, self.plan = folder, plan
        self.log = folder / "worker.log"
        self.process: subprocess.Popen[str] | None = None
        self.serving: tuple[Setting, str] | None = None

    def measure(self, job: Job) -> Sample:
        if self.plan.isolate or self.serving != (job.setting, job.system):
            self.close()
            self.launch(job.setting, job.system)
        request = {"name": job.workload.name, "size": job.setting.size, "budget": self.plan.budget}
        began = monotonic()
        watchdog = threading.Timer(
            min(self.plan.timeout, self.plan.deadline - began), self.process.kill
        )
        watchdog.start()
        try:
            with suppress(BrokenPipeError):
                print(json.dumps(request), file=self.process.stdin, flush=True)
            if reply := self.process.stdout.readline():
                return json.loads(reply)
            status = self.process.wait()
        finally:
            watchdog.cancel()
        self.close()
        if monotonic() - began >= self.plan.timeout:
            return {"error": f"no answer in {self.plan.timeout:g} s"}
        last_words = self.log.read_text(errors="replace").strip().rpartition("\n")[2]
        return {"error": f"the process ended with status {status}. {last_words}".strip()}

    def launch(self, setting: Setting, system: str) -> None:
        caches = self.folder / f"{system}-{setting.size}-{setting.threads}"
        environment = os.environ | {
            gpu.SWITCH: str(int(self.plan.on_gpu)),
            "TRACEJIT_CACHE_DIR": str(caches / "tracejit"),
            "TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"),
            "NUMBA_CACHE_DIR": str(caches / "numba"),
            "PYTENSOR_FLAGS": f"base_compiledir={caches / 'pytensor'}",
        }
        command = [sys.executable, "-m", "bench.worker", system]
        if setting.threads:
            environment |= dict.fromkeys(THREAD_VARIABLES, str(setting.threads))
            command.append(str(setting.threads))
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=Path(__file__).parent.parent,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.serving = setting, system

    def close(self) -> None:
        if self.process:
            # Leaving the block closes the pipes and waits.
            with suppress(BrokenPipeError), self.process:
                self.process.kill()
        self.process = self.serving = None


def run(plan: Plan, record: Callable[[Job, Sample], None] | None = None) -> dict[Job, list[Sample]]:
    """Each job's samples, round by round. A job that has failed is not tried again.

    At the deadline it returns what it has. Each sample is given to `record` when it is taken.
    """
    samples: dict[Job, list[Sample]] = {}
    with tempfile.TemporaryDirectory() as folder, closing(Worker(Path(folder), plan)) as worker:
        for round_index in range(plan.rounds):
            jobs = plan.jobs(round_index)
            for count, job in enumerate(jobs, 1):
                if any("error" in sample for sample in samples.get(job, ())):
                    continue
                sample = worker.measure(job) if monotonic() < plan.deadline else {}
                if monotonic() >= plan.deadline:
                    return samples
                samples.setdefault(job, []).append(sample)
                if record:
                    record(job, sample)
                outcome = sample.get("error") or f"{sample['seconds'] * 1e6:,.1f} us"
                place = f"round {round_index + 1}/{plan.rounds} [{count}/{len(jobs)}] {job.setting}"
                line = f"{place}  {job.system:21}{job.workload.name:23}{outcome}"
                print(line, file=sys.stderr, flush=True)
            worker.close()
    return samples
