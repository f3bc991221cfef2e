"""Spectra, frequency responses, linear systems and filter design."""

import numpy as np
import pytest
from scipy import signal

import tracejit as tj
from tests.rules.scipy.object_checks import assert_slopes, assert_traces, assert_values, cases

RNG = np.random.default_rng(0)
P = RNG.uniform(0.5, 1.5, 4)
X = RNG.normal(size=(2, 60))
T = np.linspace(0, 3, 16)
U = np.sin(3 * T)
W = np.array([0.1, 0.7, 1.3, 2.9])
PLANT = signal.lti([1.0, 2.0], [1.0, 0.8, 3.0])
PLANS = [
    signal.ShortTimeFFT(np.hanning(9) + 0.1, 3, 2.0, fft_mode=mode, mfft=size, scale_to="psd")
    for mode, size in [("onesided", 9), ("onesided2X", 12), ("centered", 10)]
]
pytestmark = pytest.mark.filterwarnings("ignore::scipy.signal.BadCoefficients")


def wave(p):
    return X * p[0] + np.sin(p[1] * np.arange(60))


def ratio(p):
    return [p[0], 1.0], [p[1], 2.0, 3 * p[2], p[3]]


def space(p):
    return signal.StateSpace([[0, 1], [-p[0], -p[1]]], [[0], [p[2]]], [[1, p[3]]], 0)


def sampled(p):
    return signal.dlti([p[0], 0.2], [1, -p[1] / 2, 0.3], dt=0.5)


def matrices(s):
    return s.A, s.B, s.C, s.D


def short_time(plan, p):
    z = plan.stft(wave(p)[0], padding="odd")
    return (
        z,
        plan.istft(z * p[2]),
        plan.istft(z, 7, 40),
        plan.spectrogram(wave(p)[1], detr="linear"),
    )


@pytest.mark.slow
@cases(
    welch=lambda p: signal.welch(wave(p), p[2], nperseg=16),
    median=lambda p: signal.welch(
        wave(p).T, 2, "hamming", 9, 2, 11, "linear", axis=0, average="median"
    ),
    periodogram=lambda p: [
        signal.periodogram(wave(p), nfft=n, scaling="spectrum") for n in (9, 64)
    ],
    csd=lambda p: signal.csd(wave(p) + 1j * X, X[:, :50], window=np.hanning(8) + p[2]),
    coherence=lambda p: signal.coherence(wave(p), X[::-1], nperseg=12),
    spectrogram=lambda p: [
        signal.spectrogram(wave(p), nperseg=16, mode=mode) for mode in ("psd", "complex")
    ],
    stft=lambda p: signal.stft(wave(p).T, nperseg=9, boundary="even", axis=0, scaling="psd"),
    istft=lambda p: signal.istft(signal.stft(wave(p), nperseg=16)[2] ** 2),
    short_time=lambda p: [short_time(plan, p) for plan in PLANS],
    short_time_made=lambda p: signal.ShortTimeFFT(np.hanning(8), 2, 1.0).stft(wave(p).T, axis=0),
    hilbert=lambda p: signal.hilbert(wave(p)),
    freqz=lambda p: [signal.freqz(p, [1, p[0] / 3], n, fs=9.0) for n in (8, W)],
    long_freqz=lambda p: [signal.freqz(wave(p)[0], 1, n, include_nyquist=True) for n in (40, 4)],
    sections=lambda p: signal.freqz_sos([[*p[:3], 1, 0.2, p[3] / 2]] * 2, 8, True),
    roots=lambda p: (signal.freqz_zpk(p[:1], p[1:] / 2, p[0], 8), signal.freqs_zpk([], -p, 2, W)),
    freqs=lambda p: [signal.freqs(*ratio(p), n) for n in (W, 5)],
    lsim=lambda p: [signal.lsim(ratio(p), U, T + 1, p[:3], how) for how in (True, False)],
    captured=lambda p: (signal.lsim(PLANT, p[0] * U, T), PLANT.bode(p), PLANT.step(T=T * p[0])),
    step=lambda p: (signal.step(ratio(p), T=T), space(p).impulse(T=T), space(p).step(N=9)),
    zpk=lambda p: signal.lti([-p[0]], [-p[1] + 1j, -p[1] - 1j], p[2]).step(T=T),
    bode=lambda p: (
        signal.bode(ratio(p), W),
        space(p).freqresp(W),
        signal.lti(*ratio(p)).bode(n=5),
    ),
    dlsim=lambda p: (signal.dlsim(sampled(p), U), sampled(p).to_ss().output(U, T, p[:2])),
    dstep=lambda p: (sampled(p).step(n=8), signal.dimpulse(sampled(p), n=8), sampled(p).bode(W)),
    discretise=lambda p: [
        signal.cont2discrete(ratio(p), p[0] / 4, how) for how in ("zoh", "foh", "tustin", "impulse")
    ],
    to_discrete=lambda p: signal.TransferFunction(*ratio(p)).to_discrete(0.3).num,
    poles=lambda p: np.sort(abs(space(p).poles)),
    arithmetic=lambda p: matrices(2.0 * space(p) * PLANT.to_ss() - space(p[::-1]) / p[0] + 1.0),
    firwin=lambda p: [
        signal.firwin(9, edges, pass_zero=low, fs=8)
        for edges in (p[0], [p[0], 2 + p[1]])
        for low in (True, False)
    ],
    prototypes=lambda p: (signal.ellip(3, 1, 30, p[0], analog=True), signal.bessel(2, p[0] / 4)),
)
def test_values_and_slopes(function):
    assert_traces(function, P)


@pytest.mark.slow
@pytest.mark.parametrize("band", ["low", "high", "bandpass", "bandstop"])
def test_a_traced_cut_off(band):
    def function(p):
        edges = [p[0] / 2, 2 + p[1]] if "band" in band else p[0]
        return [signal.butter(3, edges, band, output=form, fs=9) for form in ("ba", "sos")]

    assert_traces(function, P)
    edges = np.array([0.15, 0.4]) if "band" in band else np.array(0.7)
    assert_values(lambda w: signal.cheby2(4, 30, w, band, output="sos"), edges)


@pytest.mark.slow
@cases(
    no_input=lambda p: signal.lsim(PLANT, p[0] * U, T)[1],
    no_derivative_gain=lambda p: signal.step(([p[0], 1.0, 2.0], [1.0, 2, 3, 1]), T=T)[1],
    double_pole=lambda p: signal.bode(([1.0], [1.0, 2 + p[0], 1.0]), W)[1],
    triple_pole=lambda p: signal.cont2discrete(([1.0], [1.0, p[0], 0, 0]), 0.5)[:2],
)
def test_where_scipy_takes_a_short_cut(function):
    assert_slopes(function, np.zeros(1), order=2, step=1e-4)


@pytest.mark.slow
@cases(
    welch=lambda p: signal.welch(wave(p), nperseg=16)[1],
    step=lambda p: signal.step(ratio(p), T=T)[1],
)
def test_compiled(function):
    assert_slopes(function, P, backend=None)


def test_a_dropped_coefficient_is_refused():
    with pytest.raises(tj.TraceError, match="leading coefficient"):
        tj.jit(lambda k: signal.lti([k, 1.0], [1.0, 2.0]).num, backend="numpy")(0.0)
