"""These tests run on a stand-in for CuPy. With `TRACEJIT_TEST_GPU=1` they run on the real one."""

import sys
from importlib.util import find_spec

import pytest

from tests.cuda.simulator import stand_in

if stand_in.ON_A_GPU and not find_spec("hypothesis"):  # a cluster's environment may lack it
    collect_ignore = ["test_programs.py"]


@pytest.fixture(autouse=True)
def _on_linux():
    if sys.platform != "linux":
        pytest.skip("NVRTC's wheel and the simulator need Linux")


@pytest.fixture
def cupy():
    with stand_in.installed() as module:
        yield module


@pytest.fixture
def gpu(cupy):
    """For tests that look inside the simulation."""
    if stand_in.ON_A_GPU:
        pytest.skip("it needs the stand-in")
    return stand_in.gpu


@pytest.fixture
def with_nvrtc(cupy):
    """Everything that the stand-in runs is also compiled by NVRTC, for each architecture."""
    stand_in.gpu.uses_nvrtc = True
