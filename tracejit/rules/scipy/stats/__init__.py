"""Composites for `scipy.stats`: densities and distribution functions, and summaries of samples."""

from tracejit.rules.scipy.stats import multivariate, summaries, univariate

__all__ = ["multivariate", "summaries", "univariate"]
