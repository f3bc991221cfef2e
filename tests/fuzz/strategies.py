"""Programs whose every choice is drawn by Hypothesis, so that it can vary and shrink them."""

from functools import partial

from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from tests.fuzz.statements import generate

UNHURRIED = settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))


def programs(exact=False):
    # With `st.integers`, Hypothesis spends over half of its examples on repeats of a program.
    drawn = st.randoms(use_true_random=False)
    return drawn.map(lambda random: generate(partial(_below, random), exact))


def _below(random, count):
    """Two digits at a time. Into a wider range Hypothesis mixes the constants that it finds in
    whichever modules happen to be imported, and then a seed no longer fixes the programs."""
    if count <= 100:
        return random.randrange(count)
    return (100 * _below(random, -(-count // 100)) + random.randrange(100)) % count


def draw_programs(start, count, exact=False):
    drawn = []

    @seed(start)
    @settings(UNHURRIED, max_examples=count, phases=[Phase.generate])
    @given(programs(exact))
    def keep(program):
        drawn.append(program)

    keep()
    return drawn
