"""The transforms of a `ShortTimeFFT`. SciPy makes the object, and does its index arithmetic."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from scipy import fft, signal

from tracejit.rules.scipy.objects import StandIn, stands_in
from tracejit.rules.scipy.signal.segments import (
    detrended,
    doubling,
    extended,
    overlapped,
    power,
    segments_of,
)
from tracejit.tracing.array import as_array, call, static


@stands_in()
class Transform(StandIn):
    _real = signal.ShortTimeFFT
    _fields = ("_plan",)

    @classmethod
    def _read(cls, item: Any) -> Any:
        return cls(item)

    def _sizes(self) -> list[int]:
        """Of a hop, a window and a transform, and by how much a segment is turned before that."""
        plan = self._plan
        hop, length, size, shift = static([plan.hop, plan.m_num, plan.mfft, plan.phase_shift])
        return [hop, length, size, 0 if shift is None else (shift + length // 2) % length]

    def _gains(self, size: int) -> Any:
        if self._plan.fft_mode != "onesided2X":
            return 1.0
        return doubling(size, np.sqrt(2) if self._plan.scaling == "psd" else 2.0)

    def stft(self, x: Any, p0: Any = None, p1: Any = None, **options: Any) -> Any:
        return self.stft_detrend(x, None, p0, p1, **options)

    def stft_detrend(
        self,
        x: Any,
        detr: Any,
        p0: Any = None,
        p1: Any = None,
        *,
        k_offset: Any = 0,
        padding: Any = "zeros",
        axis: Any = -1,
    ) -> Any:
        plan, x, (hop, length, size, turn) = self._plan, as_array(x), self._sizes()
        axis, is_half = normalize_axis_index(static(axis), x.ndim), "onesided" in plan.fft_mode
        if is_half and x.dtype.kind == "c":
            raise ValueError(f"Complex-valued `x` not allowed for fft_mode={plan.fft_mode!r}")
        x = np.moveaxis(x, axis, -1)
        first, last = static(plan.p_range(x.shape[-1], static(p0), static(p1)))
        start = first * hop - length // 2 + static(k_offset)
        end = start + (last - first) * hop + length
        x = extended(
            x[..., max(start, 0) : end], max(-start, 0), max(end - x.shape[-1], 0), padding
        )
        segments = detrended(segments_of(x, length, hop)[..., : last - first, :], detr)
        segments = np.roll(extended(segments * np.conj(plan.win), 0, size - length), -turn, -1)
        z = call(fft.rfft if is_half else fft.fft, segments) * self._gains(size)
        z = np.fft.fftshift(z, -1) if plan.fft_mode == "centered" else z
        return np.moveaxis(z.mT.astype(complex, order="C"), -2, axis)

    def spectrogram(self, x: Any, y: Any = None, detr: Any = None, **options: Any) -> Any:
        z = self.stft_detrend(x, detr, **options)
        return power(z) if y is None or y is x else z * self.stft_detrend(y, detr, **options).conj()

    def istft(
        self, S: Any, k0: Any = 0, k1: Any = None, *, f_axis: Any = -2, t_axis: Any = -1
    ) -> Any:
        z: Any = as_array(S)
        plan, (hop, length, size, turn) = self._plan, self._sizes()
        f_axis, t_axis = (normalize_axis_index(static(k), z.ndim) for k in (f_axis, t_axis))
        z, reach = np.moveaxis(z, (t_axis, f_axis), (-2, -1)), length - length // 2
        if z.shape[-1] != plan.f_pts or z.shape[-2] < plan.p_num(reach):
            raise ValueError("`S` must have `f_pts` frequencies, and the slices of half a window")
        first = static(plan.p_min)
        origin, end = first * hop - length // 2, (z.shape[-2] + first - 1) * hop + reach
        k0, k1 = static(k0), end if k1 is None else static(k1)
        if not plan.k_min <= k0 <= k1 - reach <= end - reach:
            raise ValueError(f"k0 and k1 must span half a window or more, up to {end}")
        z = np.fft.ifftshift(z, -1) if plan.fft_mode == "centered" else z / self._gains(size)
        segments = call(fft.irfft if "onesided" in plan.fft_mode else fft.ifft, z, size)
        segments = np.roll(segments, turn, -1)[..., :length] * plan.dual_win
        skipped = max(k0 // hop - (first if k0 < 0 else 0), 0)  # as SciPy skips them
        segments[..., :skipped, :] = 0
        x = overlapped(segments, hop)[..., k0 - origin : k1 - origin].copy()
        return np.moveaxis(x, -1, f_axis if f_axis < x.ndim else t_axis)
