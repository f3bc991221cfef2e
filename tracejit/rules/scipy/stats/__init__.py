"""Composites for `scipy.stats`: densities and distribution functions, and summaries of samples."""

from tracejit.rules.scipy.stats import multivariate, power_transforms, summaries, univariate

__all__ = ["multivariate", "power_transforms", "summaries", "univariate"]
