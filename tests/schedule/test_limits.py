"""Loops over padded arrays stop at the real length."""

import contextlib

import numpy as np
import pytest

import tracejit as tj
from tests.comparison import assert_same
from tests.schedule.guard_pages import beside_a_guard_page
from tests.schedule.test_fusion import scheduled  # noqa: F401 (a fixture)
from tests.schedule.test_random_graphs import machine
from tests.tracing.array.changing_lengths import BODIES, cases, looped
from tracejit.runtime.cpu import backend as cpu
from tracejit.schedule.loop_ir.program import Region, Repeat, all_steps


@pytest.mark.parametrize("body", cases(["convolution", "matrices", "indices", "temporary"]))
def test_compiled_code_agrees_with_the_interpreter(body, monkeypatch):
    seed, load = list(BODIES.values()).index(body), cpu.load_step
    monkeypatch.setattr(cpu, "load_step", lambda *args: load(*args[:2], *machine(seed)))
    random, n = np.random.default_rng(seed), 19
    x, a = random.uniform(0.5, 1.1, n), random.uniform(0.5, 1.1, (n, n))
    function = tj.value_and_grad(looped(body)[0], (0, 1))
    expected, compiled = tj.jit(function, backend="numpy")(x, a), tj.jit(function, backend="cpu")
    with contextlib.suppress(ValueError):  # SciPy checks for NaN
        compiled(x * np.nan, a * np.nan)  # which is left in the arena
    for at_the_end in (False, True):
        arrays = [beside_a_guard_page(each, at_the_end) for each in (x, a)]
        assert_same(compiled(*arrays), expected, 1e-7)


def _groups(x, starts):
    total = 0.0
    for g in range(len(starts) - 1):
        part = x[starts[g] : starts[g + 1]]
        weights = np.exp(part - part.max())
        total += np.sum(weights / weights.sum() * part[::-1]) + np.cumsum(weights) @ part
    return total


def _substitution(x, starts):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = x[i] - np.tanh(x[len(x) - i :]) @ y[:i]
    return y.sum()


def _in_place(x, starts):
    y = x.copy()
    for g in range(1, len(starts) - 1):
        start, stop = starts[g], starts[g + 1]
        y[start:stop] /= np.sqrt(y[start:stop] @ y[start:stop] + y[start - 1])
        y[start:stop] -= y[start:stop].mean()
    return y @ x


@pytest.mark.parametrize("loss", [_groups, _substitution, _in_place])
def test_no_pass_walks_its_padding(scheduled, loss):  # noqa: F811
    x, starts = np.ones(5000), np.arange(0, 5001, 10)
    program = scheduled(tj.value_and_grad(loss), x, starts)
    loops = [step for step in all_steps(program.steps) if isinstance(step, Repeat) and step.counter]
    regions = [step for loop in loops for step in loop.body if isinstance(step, Region)]
    walked = [loop for region in regions for nest in region.nests for loop in nest.loops]
    assert walked and all(loop.stop for loop in walked)
    assert program.arena_bytes < 20 * x.nbytes or loss is _in_place
