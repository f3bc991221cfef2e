"""The study of data frames: a loss on a captured DataFrame, beside the same loss on arrays."""

from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

import numpy as np

import tracejit as tj
from bench.findings import Finding, growth
from bench.timing import warm_seconds

ROWS, GROUPS = 1_000_000, 50
ROUNDS, SECONDS_A_ROUND = 7, 0.1

Loss = Callable[[Any], Any]


def losses(rows: int) -> dict[str, tuple[Loss, Loss]]:
    """Each on arrays, and then on a frame."""
    import pandas as pd

    rng = np.random.default_rng(0)
    x, z, y = (rng.normal(size=rows) for _ in range(3))
    group, design = rng.integers(GROUPS, size=rows), np.array([x, z, y]).T
    is_treated = rng.random(rows) < 0.5
    frame = pd.DataFrame({"x": x, "z": z, "y": y, "group": group, "treated": is_treated})
    frame["arm"] = arm = np.array(["placebo", "drug"], object)[is_treated.astype(int)]
    frame["site"] = pd.Categorical(group)
    sites, predictors = frame.site.cat.codes.to_numpy(copy=True), pd.DataFrame(design)

    def logistic(score: Any, outcome: Any) -> Any:
        return np.sum(np.logaddexp(0, score) - outcome * score)

    def within(p: Any) -> Any:
        residual = y - p[0] * x
        means = np.bincount(group, residual, GROUPS) / np.bincount(group, minlength=GROUPS)
        return np.sum((residual - means[group]) ** 2)

    def within_frame(p: Any) -> Any:
        residual = frame.y - p[0] * frame.x
        return ((residual - residual.groupby(frame.group).transform("mean")) ** 2).sum()

    return {
        "least squares": (
            lambda p: np.mean((y - p[0] - p[1] * x - p[2] * z) ** 2),
            lambda p: ((frame.y - p[0] - p[1] * frame.x - p[2] * frame.z) ** 2).mean(),
        ),
        "logistic, chosen columns": (
            lambda p: logistic(design @ p[:3], is_treated),
            lambda p: logistic(frame[["x", "z", "y"]] @ p[:3], frame.treated),
        ),
        "logistic, to_numpy": (
            lambda p: logistic(design @ p[:3], is_treated),
            lambda p: logistic(frame[["x", "z", "y"]].to_numpy() @ p[:3], frame.treated.values),
        ),
        "logistic, whole frame": (
            lambda p: logistic(design @ p[:3], is_treated),
            lambda p: logistic(predictors @ p[:3], frame.treated),
        ),
        "effects of categories": (
            lambda p: np.sum((y - p[sites]) ** 2),
            lambda p: ((frame.y - p[frame.site.cat.codes]) ** 2).sum(),
        ),
        "groupby": (within, within_frame),
        "a test of text": (
            lambda p: np.sum((y - p[0] * x - p[1] * (arm == "drug")) ** 2),
            lambda p: ((frame.y - p[0] * frame.x - p[1] * (frame.arm == "drug")) ** 2).sum(),
        ),
    }


def frames() -> Iterator[Finding]:
    """Value and gradient on a million rows in us, of arrays and of a frame, and their ratio."""
    point = np.linspace(0.1, 0.9, GROUPS)
    for name, pair in losses(ROWS).items():
        steps = [tj.value_and_grad(loss) for loss in pair]
        for expected, found in zip(*(step(point) for step in steps), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-8)
        rounds = [
            [warm_seconds(step, (point,), SECONDS_A_ROUND) for step in steps] for _ in range(ROUNDS)
        ]
        yield growth(name, *(1e6 * median(times) for times in zip(*rounds, strict=True)), limit=1.2)
