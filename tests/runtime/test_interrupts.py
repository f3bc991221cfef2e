"""A signal's handler runs inside a long kernel, and its exception ends the call."""

import signal

import numpy as np
import pytest

import tracejit as tj

pytestmark = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer's signal")


def pairs(x):
    return np.sum(np.exp(np.sin(x[:, None] - x)))


def triples(x):
    """Each tile alone would take minutes."""
    return np.sum(np.sin(x[:64, None, None] - x[:, None] * x))


def in_order(x):
    return np.prod(1 + 1e-15 * np.sin(x[:, None] - x))


@pytest.mark.parametrize("energy", [pairs, triples, in_order])
def test_a_kernel_that_would_take_hours_stops(energy):
    x, compiled = np.linspace(0, 1, 1_000_000), tj.jit(energy)

    def stop(number, frame):
        if "launch" in (*frame.f_code.co_names, *frame.f_code.co_freevars):  # and not compiling
            raise KeyboardInterrupt

    before = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.05, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            compiled(x)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    np.testing.assert_allclose(tj.jit(pairs)(x[:999]), pairs(x[:999]))  # the pool is free again


def test_a_short_kernel_never_looks():
    assert "tracejit_interrupted" not in tj.jit(pairs).explain(np.ones(300)).source
