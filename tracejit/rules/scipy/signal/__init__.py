"""Composites for `scipy.signal`.

`filters` applies filters, and `design` makes them. `spectra` and `short_time` hold the windowed
transforms. `forms` converts a linear system, `responses` gives its frequency response, and
`systems` its classes and its response in time.
"""

from tracejit.rules.scipy.signal import (
    design,
    filters,
    forms,
    responses,
    short_time,
    spectra,
    systems,
)

__all__ = ["design", "filters", "forms", "responses", "short_time", "spectra", "systems"]
