"""Filters with traced cut-offs. SciPy gives the prototype or the window, which must be fixed."""

import functools
import inspect
import operator
from typing import Any

import numpy as np
from scipy import signal

from tracejit.rules.scipy.objects import when_traced
from tracejit.rules.scipy.signal.forms import expanded
from tracejit.rules.scipy.signal.spectra import named_window
from tracejit.tracing.array import as_array, call, static
from tracejit.tracing.array.coercion import require
from tracejit.tracing.core.refusal import refuse
from tracejit.tracing.libraries.calls import LibraryCalls

_BANDS = {
    "lowpass": ("l", "low", "lp"),
    "highpass": ("h", "high", "hp"),
    "bandpass": ("band", "pass", "bp"),
    "bandstop": ("bands", "stop", "bs"),
}
_REAL = 100 * np.finfo(float).eps  # the relative imaginary part up to which a root is real


def _cutoffs(given: Any, fs: Any, is_analog: Any) -> Any:
    edges = call(np.atleast_1d, as_array(given, float))
    if edges.ndim != 1 or not len(edges) or (is_analog and fs is not None):
        raise ValueError("The cut-offs must be a vector, and an analog filter takes no fs.")
    edges = edges if fs is None else edges / (fs / 2)
    is_valid = (edges > 0).all() & (np.diff(edges) > 0).all() & (is_analog or edges[-1] < 1)
    require(is_valid, "Cut-offs must increase, and lie between 0 and fs/2.")
    return edges


def _moved(prototype: Any, band: str, edges: Any) -> tuple[Any, Any, Any]:
    """From the low-pass prototype to an analog filter with these edges."""
    z, p, k = prototype
    excess, width = len(p) - len(z), edges[-1] - edges[0] if len(edges) == 2 else edges[0]
    if band in ("highpass", "bandstop"):
        k = k * np.real(np.prod(-z) / np.prod(-p))
        z, p = np.append(width / as_array(z), np.zeros(excess)), width / as_array(p)
    else:
        z, p, k = width * as_array(z), width * as_array(p), k * width**excess
    if len(edges) == 1:
        return z, p, k

    def split(roots: Any) -> Any:
        spread = np.sqrt((roots / 2 + 0j) ** 2 - edges[0] * edges[1])
        return np.concatenate([roots / 2 + spread, roots / 2 - spread])

    if band == "bandpass":
        return np.append(split(z), np.zeros(excess)), split(p), k
    notch = call(np.full, excess, 1j * np.sqrt(edges[0] * edges[1]))
    return np.concatenate([split(z[: len(z) - excess]), notch, -notch]), split(p), k


class _Roots:
    """Hands out each real root, and each conjugate pair, once."""

    def __init__(self, roots: Any) -> None:
        self.values = np.pad(roots + 0j, (0, len(roots) % 2))
        self._is_real = abs(self.values.imag) <= _REAL * abs(self.values)
        self._is_free = self._is_real | (self.values.imag > 0)

    def take(self, costs: Any) -> tuple[Any, Any]:
        """The cheapest root, and its quadratic with its conjugate or the next real root."""
        places = call(np.arange, len(costs))
        first = np.argmin(np.where(self._is_free, costs, np.inf))
        is_real, self._is_free = self._is_real[first], self._is_free & (places != first)
        second = np.argmin(np.where(self._is_free & self._is_real, costs, np.inf))
        self._is_free = self._is_free & ~(is_real & (places == second))
        root = self.values[first]
        other = np.where(is_real, self.values[second], np.conj(root))
        return root, as_array([1.0, -(root + other).real, (root * other).real])


def _sections(z: Any, p: Any, k: Any) -> Any:
    """The poles nearest the unit circle come last, each pair with the zeros nearest to it."""
    zeros, poles, rows = _Roots(z), _Roots(p), []
    for _ in range(len(poles.values) // 2):
        pole, below = poles.take(abs(1 - abs(poles.values)))
        rows.append(np.concatenate([zeros.take(abs(zeros.values - pole))[1], below]))
    sections = np.stack(rows[::-1])
    sections[0, :3] *= k
    return sections


def _recursive(function: Any, *args: Any, **options: Any) -> Any:
    bound = inspect.signature(function).bind(*args, **options)
    bound.apply_defaults()
    fixed = dict(bound.arguments)
    cutoffs, fs, kind, is_analog, output = map(fixed.pop, ("Wn", "fs", "btype", "analog", "output"))
    band = next((name for name, others in _BANDS.items() if kind.lower() in (name, *others)), "")
    edges, output = _cutoffs(cutoffs, fs, is_analog), output.lower()
    if not band or len(edges) != 1 + ("band" in band) or output not in ("ba", "zpk", "sos"):
        raise ValueError(f"No {kind} filter has {len(edges)} cut-offs and the output {output!r}.")
    fixed["N"] = static(fixed["N"])
    if LibraryCalls.current().varies(list(fixed.values())) or (is_analog and output == "sos"):
        refuse(
            "designs a filter with a traced ripple, or analog sections with a traced cut-off",
            "Fix the ripple, or ask for output='zpk'.",
        )
    fixed = {name: static(item) for name, item in fixed.items()}
    prototype = function(**fixed, Wn=1.0, btype="lowpass", analog=True, output="zpk")
    z, p, k = _moved(prototype, band, edges if is_analog else 4 * np.tan(np.pi * edges / 2))
    if not is_analog:  # the bilinear transform
        k = k * np.real(np.prod(4 - z) / np.prod(4 - p))
        z, p = np.append((4 + z) / (4 - z), -np.ones(len(p) - len(z))), (4 + p) / (4 - p)
    if output == "ba":
        return k * expanded(z).real, expanded(p).real.copy()
    return _sections(z, p, k) if output == "sos" else (z, p, k)


for _name in ("butter", "cheby1", "cheby2", "ellip", "bessel", "iirfilter"):
    when_traced(getattr(signal, _name))(functools.partial(_recursive, getattr(signal, _name)))


@when_traced(signal.firwin)
def firwin(
    numtaps: Any,
    cutoff: Any,
    *,
    width: Any = None,
    window: Any = "hamming",
    pass_zero: Any = True,
    scale: Any = True,
    fs: Any = None,
) -> Any:
    count, edges = operator.index(numtaps), _cutoffs(cutoff, fs, False)
    if isinstance(pass_zero, str):
        if pass_zero not in _BANDS or ("band" in pass_zero) != (len(edges) > 1):
            raise ValueError(f"No filter with pass_zero={pass_zero!r} has {len(edges)} cut-offs.")
        pass_zero = pass_zero in ("lowpass", "bandstop")
    passes_top = (len(edges) % 2 == 0) == bool(pass_zero)
    if passes_top and count % 2 == 0:
        raise ValueError("An even number of coefficients must have zero response at Nyquist.")
    if width is not None:
        relative = float(width / (1 if fs is None else fs / 2))
        window = "kaiser", signal.kaiser_beta(signal.kaiser_atten(count, relative))
    ends = np.concatenate([np.zeros(int(pass_zero)), edges, np.ones(int(passes_top))])[:, None]
    lags = np.arange(count) - (count - 1) / 2
    below = ends * np.sinc(ends * lags)
    taps = (below[1::2] - below[::2]).sum(0) * named_window(window, count, False)
    centre = 0.0 if pass_zero else 1.0 if len(edges) == 1 else ends[:2].mean()
    return taps / (taps * np.cos(np.pi * lags * centre)).sum() if scale else taps
