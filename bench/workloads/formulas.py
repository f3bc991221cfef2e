"""Formulas that several workloads share, spelt out so that no system gets a ready-made kernel."""

from typing import Any

from bench.dialect import Dialect


def log_normaliser(xp: Dialect, scores: Any) -> Any:
    """The log of the summed exponentials along the last axis, which is kept."""
    peak = xp.max(scores, axis=-1, keepdims=True)
    return peak + xp.log(xp.sum(xp.exp(scores - peak), axis=-1, keepdims=True))


def label_loss(xp: Dialect, scores: Any, labels: Any) -> Any:
    """The mean cross-entropy of integer labels."""
    log_probabilities = scores - log_normaliser(xp, scores)
    return -xp.mean(log_probabilities[xp.arange(labels.shape[0]), labels])


def rectify(xp: Dialect, values: Any) -> Any:
    return xp.where(values > 0, values, 0.0)


def unit_rows(xp: Dialect, rows: Any) -> Any:
    return rows / xp.sqrt(xp.sum(rows**2, axis=1, keepdims=True))


def squared_distances(xp: Dialect, these: Any, those: Any) -> Any:
    return xp.sum((these[:, None, :] - those[None, :, :]) ** 2, axis=-1)
