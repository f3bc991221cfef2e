"""One set of kernels serves many lengths."""

import os

import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.cuda.simulator.memory import gpu
from tests.cuda.targets import small_target
from tests.cuda.test_random_graphs import on_device
from tests.dispatch.programs_of_any_length import PROGRAMS, arguments
from tests.schedule.random_graphs import stretched_cases
from tests.schedule.test_general_graphs import assert_close
from tracejit.dispatch.families import Families
from tracejit.ops import interpret
from tracejit.runtime import cuda
from tracejit.runtime.executable import layout_of
from tracejit.transforms.pipeline import finish

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ["network", "differences", "volatility", "ranks"])
def test_programs(cupy, with_nvrtc, monkeypatch, name):
    sources, load = set(), cuda.Code.load
    monkeypatch.setattr(cuda.Code, "load", lambda *args: sources.add(args[2].source) or load(*args))
    compiled, slow = (tj.value_and_grad(PROGRAMS[name], backend=x) for x in ("cuda", "numpy"))
    for n in (70, 77, 96, 126, 77):
        assert_same(compiled(*arguments(n)), slow(*arguments(n)))
    assert len(sources) == 2


@pytest.mark.parametrize("seed", range(int(os.environ.get("TRACEJIT_FUZZ", "8"))))
def test_random_graphs(cupy, monkeypatch, seed):
    families, load = Families("cuda"), cuda.load_general
    monkeypatch.setattr(cuda, "load_general", lambda *args: load(*args, small_target(seed)))
    gpu.backward = seed % 4 > 1
    for graph, arrays in stretched_cases(seed):
        placed = [on_device(cupy, x, int(seed % 9 == k)) for k, x in enumerate(arrays)]
        if shared := families.share(finish(graph), list(map(layout_of, placed)), True):
            assert_close([x.get() for x in shared.executable()(*placed)], interpret(graph, arrays))
