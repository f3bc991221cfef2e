import platform
import subprocess
import sys

import pytest

TRAINING = """
import resource
import numpy as np
import tracejit as tj

weights = [tj.Parameter(np.full((400, 400), 1e-3)) for _ in range(3)]

def faults_after(steps):
    for _ in range(steps):
        hidden = np.ones((8, 400))
        for w in weights:
            w.zero_grad()
            hidden = np.tanh(hidden @ w)
        hidden.sum().backward()
        for w in weights:
            w.data -= 1e-6 * w.grad.data
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt

warm = faults_after(10)
print((faults_after(50) - warm) / 50)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_a_warm_training_step_reuses_its_pages():
    faults_a_step = float(subprocess.check_output([sys.executable, "-c", TRAINING]))
    assert faults_a_step < 100  # one copy of one weight has 313 pages
