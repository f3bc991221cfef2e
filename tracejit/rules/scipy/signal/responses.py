"""Frequency responses of filters."""

import operator
from typing import Any

import numpy as np
from scipy import fft, signal

from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.special.ufuncs import entry
from tracejit.tracing.array import as_array, call, result_type
from tracejit.tracing.array.borrowing import borrowed

_TURN = 2 * np.pi
_SHORT = 16  # coefficients, beyond which a polynomial is not written out


def _is_count(worN: Any) -> bool:
    return worN is None or (not as_array(worN).ndim and result_type(worN).kind in "iu")


def _series(c: Any, w: Any) -> Any:
    """The sum of `c[k] * exp(-ikw)`. The other axes of `c` broadcast against `w`."""
    if len(c) > _SHORT:
        phases = w[..., None] * call(np.arange, len(c), dtype=w.real.dtype)
        return (np.moveaxis(c, 0, -1) * np.exp(-1j * phases)).sum(-1)
    delay = np.exp(-1j * w)
    total = c[-1] + np.zeros_like(delay)
    for k in reversed(range(len(c) - 1)):
        total = c[k] + total * delay
    return total


def _angles(worN: Any, whole: Any, fs: Any, dtype: Any, with_end: Any = False) -> Any:
    if not _is_count(worN):
        return _TURN * call(np.atleast_1d, as_array(worN, dtype)) / fs
    count, last = 512 if worN is None else operator.index(worN), _TURN if whole else np.pi
    return as_array(np.linspace(0, last, count, bool(with_end and not whole), dtype=dtype))


def _plotted(w: Any, h: Any, plot: Any) -> tuple[Any, Any]:
    if plot is not None:
        plot(w, h)
    return w, h


@when_traced(signal.freqz)
def freqz(
    b: Any,
    a: Any = 1,
    worN: Any = 512,
    whole: Any = False,
    plot: Any = None,
    fs: Any = _TURN,
    include_nyquist: Any = False,
) -> tuple[Any, Any]:
    b, a = call(np.atleast_1d, b), call(np.atleast_1d, a)
    a = a if a.dtype.kind in "fc" else a.astype(float)
    dtype = np.result_type(b.dtype, a.dtype)
    w = _angles(
        worN, whole, fs, np.finfo(dtype).dtype if _is_count(worN) else dtype, include_nyquist
    )
    size = len(w) if whole else 2 * (len(w) - bool(include_nyquist))

    def at_angles(c: Any) -> Any:
        if _is_count(worN) and c.ndim == 1 and _SHORT < len(c) <= size:
            return call(fft.fft, c, size)[: len(w)]
        return _series(c, w)

    return _plotted(w * (fs / _TURN), at_angles(b) / at_angles(a), plot)


@when_traced(signal.freqz_sos, *filter(None, [getattr(signal, "sosfreqz", None)]))
def freqz_sos(sos: Any, worN: Any = 512, whole: Any = False, fs: Any = _TURN) -> tuple[Any, Any]:
    sections, total = call(np.atleast_2d, sos), 1.0
    if sections.ndim != 2 or sections.shape[1] != 6 or not len(sections):
        raise ValueError("sos array must be shape (n_sections, 6)")
    for section in sections:
        w, h = freqz(section[:3], section[3:], worN, whole, None, fs)
        total = total * h
    return w, total


def _by_roots(z: Any, p: Any, k: Any, s: Any) -> Any:
    above, below = ((s[..., None] - call(np.atleast_1d, roots)).prod(-1) for roots in (z, p))
    return k * above / below


@when_traced(signal.freqz_zpk)
def freqz_zpk(
    z: Any, p: Any, k: Any, worN: Any = 512, whole: Any = False, fs: Any = _TURN
) -> tuple[Any, Any]:
    w = _angles(worN, whole, fs, float)
    return w * (fs / _TURN), _by_roots(z, p, k, np.exp(1j * w))


def _frequencies(num: Any, den: Any, worN: Any, kind: str) -> Any:
    """A default range is rounded to decades, so it has no derivative."""
    if not _is_count(worN):
        return call(np.atleast_1d, worN)
    held = [entry("stop_gradient")(call(np.atleast_1d, x) + 0.0) for x in (num, den)]
    return borrowed(signal.findfreqs)(*held, 200 if worN is None else operator.index(worN), kind)


@when_traced(signal.freqs)
def freqs(b: Any, a: Any, worN: Any = 200, plot: Any = None) -> tuple[Any, Any]:
    w = _frequencies(b, a, worN, "ba")
    above, below = (np.polyval(as_array(c), 1j * w) for c in (b, a))
    return _plotted(w, above / below, plot)


@when_traced(signal.freqs_zpk)
def freqs_zpk(z: Any, p: Any, k: Any, worN: Any = 200) -> tuple[Any, Any]:
    w = _frequencies(z, p, worN, "zp")
    return w, _by_roots(z, p, k, 1j * w)
