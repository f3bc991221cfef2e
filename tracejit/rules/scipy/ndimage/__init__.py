"""Composites for `scipy.ndimage`: linear filters, and resampling by splines."""

from tracejit.rules.scipy.ndimage import filters, resampling

__all__ = ["filters", "resampling"]
