"""These tests run on a stand-in for CuPy. With `TRACEJIT_TEST_GPU=1` they run on the real one."""

import importlib
import os
import sys

import pytest

from tests.cuda.simulator import stand_in

ON_A_GPU = os.environ.get("TRACEJIT_TEST_GPU") == "1"


@pytest.fixture(autouse=True)
def _on_linux():
    if sys.platform != "linux":
        pytest.skip("NVRTC's wheel and the simulator need Linux")


@pytest.fixture
def cupy(monkeypatch):
    if ON_A_GPU:
        return importlib.import_module("cupy")
    for name, module in stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    stand_in.gpu.reset()
    return sys.modules["cupy"]


@pytest.fixture
def gpu(cupy):
    """For tests that look inside the simulation."""
    if ON_A_GPU:
        pytest.skip("it needs the stand-in")
    return stand_in.gpu


@pytest.fixture
def with_nvrtc(cupy):
    """Everything that the stand-in runs is also compiled by NVRTC, for each architecture."""
    stand_in.gpu.uses_nvrtc = True
