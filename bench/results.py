"""Turn the samples of one run into checked figures and ratios."""

from dataclasses import dataclass, field
from statistics import median
from typing import Any

from bench.answers import disagreement
from bench.rounds import Job, Setting
from bench.systems import BASELINE, OURS, PEERS, SUBJECT
from bench.worker import Sample
from bench.workloads import Workload


@dataclass(frozen=True)
class Figures:
    """One system on one workload. First call and memory are from the round with empty caches."""

    seconds: float
    seconds_by_round: list[float]
    first_seconds: float
    start_seconds: float
    scratch_bytes: int | None
    peak_bytes: int | None = None
    kept_bytes: int | None = None
    kernels: list[dict[str, Any]] | None = None


@dataclass(frozen=True)
class Failure:
    """Why a system has no figures: it "cannot run", or its answer is "wrong" or "unchecked"."""

    verdict: str
    reason: str


@dataclass
class Row:
    setting: Setting
    workload: Workload
    outcomes: dict[str, Figures | Failure] = field(default_factory=dict)

    def seconds(self, system: str) -> float | None:
        outcome = self.outcomes.get(system)
        return outcome.seconds if isinstance(outcome, Figures) else None

    def fastest_peer(self) -> str | None:
        return min(filter(self.seconds, PEERS), key=self.seconds, default=None)

    def lead(self, over: str | None, system: str = SUBJECT) -> float | None:
        """How many times faster `system` is, if both have figures."""
        ours, theirs = self.seconds(system), over and self.seconds(over)
        return theirs / ours if ours and theirs else None

    def is_sound(self) -> bool:
        """A peer that cannot run a workload is a finding. Any other failure spoils the run."""
        return all(
            isinstance(outcome, Figures)
            or (system not in (BASELINE, *OURS) and outcome.verdict == "cannot run")
            for system, outcome in self.outcomes.items()
        )


def judge(job: Job, samples: list[Sample], reference: Sample) -> Figures | Failure:
    if "error" in samples[-1]:
        return Failure("cannot run", samples[-1]["error"])
    if "error" in reference:
        return Failure("unchecked", "NumPy gave no answer to compare with")
    if job.system != BASELINE:
        for sample in samples:
            if reason := disagreement(sample["answer"], reference["answer"], job.workload.dtype):
                return Failure("wrong", reason)
    times = [sample["seconds"] for sample in samples]
    cold = {key: value for key, value in samples[0].items() if key not in ("seconds", "answer")}
    return Figures(median(times), times, **cold)


def combine(samples: dict[Job, list[Sample]]) -> list[Row]:
    rows: dict[tuple[Setting, Workload], Row] = {}
    for job, taken in samples.items():
        row = rows.setdefault((job.setting, job.workload), Row(job.setting, job.workload))
        row.outcomes[job.system] = judge(job, taken, samples[job._replace(system=BASELINE)][0])
    return list(rows.values())
