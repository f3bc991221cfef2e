"""What range analysis proves must hold in every run, with wrap-around and empty loops."""

import pytest

from tests.ranges.integer_programs import random_program
from tracejit.ir import run_passes
from tracejit.ops.interpreter import interpret
from tracejit.runtime.cpu.backend import load
from tracejit.runtime.executable import layout_of
from tracejit.schedule.lower.bounds import mark_bounds
from tracejit.transforms.loops.ranges import use_ranges
from tracejit.transforms.pipeline import finish, prepare


def outcome(run, *arguments):
    try:
        return [x.tolist() for x in run(*arguments)]
    except (IndexError, OverflowError, ValueError) as error:
        return type(error), str(error)


def check_passes(seed):
    """The interpreter asserts each bound that is marked."""
    graph, samples = random_program(seed)
    once = run_passes(graph, [use_ranges])
    changed = once, run_passes(once, [use_ranges, mark_bounds]), mark_bounds(graph)
    for inputs in samples:
        expected = outcome(interpret, graph, inputs)
        for other in changed:
            assert outcome(interpret, other, inputs) == expected, seed


def check_compiled(seed):
    graph, samples = random_program(seed)
    run = load(finish(prepare(graph)[0]), [layout_of(x) for x in samples[0]])
    for inputs in samples:
        assert outcome(run, *inputs) == outcome(interpret, graph, inputs), seed


def test_passes_keep_results_and_errors():
    for seed in range(40):
        check_passes(seed)


def test_compiled_code_keeps_results_and_errors():
    for seed in range(5):
        check_compiled(seed)


@pytest.mark.slow
def test_many_programs():
    for seed in range(40, 600):
        check_passes(seed)
    for seed in range(5, 80):
        check_compiled(seed)
