"""The plain loop nests of the benchmarks, at sizes that plain Python runs at once."""

import numpy as np
import pytest

import tracejit as tj
from bench import answers
from bench.nests import HELD_OUT, NESTS


def test_half_of_the_nests_are_held_out():
    assert 2 * len(HELD_OUT) == len(NESTS)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pivoted_lu", "forward_algorithm", "american_option"])
def test_a_small_nest_agrees_with_plain_python(name):
    loss, arguments = NESTS[name](5e-6)
    answer = answers.summarise(tj.value_and_grad(loss)(*arguments))
    reference = answers.by_differences(loss, arguments)
    assert answers.disagreement(answer, reference, np.float64) is None
