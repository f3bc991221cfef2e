"""Generated programs against plain NumPy. `make fuzz` runs many more, and cuts failures down."""

from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, given, note, seed, settings
from hypothesis import strategies as st

from tests.fuzz.differences import BACKENDS, Difference, compare
from tests.fuzz.programs import Argument, Program
from tests.fuzz.statements import generate

# Hypothesis's draws change with its version, and a rare program is too ill-conditioned to compare.
# So here it chooses among programs that are known not to be.
programs = st.builds(generate, st.integers(0, 59))


@pytest.mark.parametrize("label", BACKENDS)
def test_programs_agree_with_numpy(label):
    @seed(list(BACKENDS).index(label))
    @settings(
        max_examples=40 if label == "numpy" else 15,
        phases=[Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(programs)
    def agrees(program):
        note(f"Cut it down with: make fuzz ARGS='--count 1 --seed {program.seed}'\n{program}")
        compare(program, [label])

    agrees()


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("a0 * 3", "np.nextafter(a0 * 3, 9)"),
        ("rough(np.sum(a0))", "np.sum(a0) + 1e-8"),
        ("a0 > 0", "(a0 > 0) * 1"),
        ("a0 * a0", "a0 * tj.stop_gradient(a0)"),
    ],
)
def test_a_wrong_answer_is_noticed(right, wrong, monkeypatch):
    program = Program(0, (Argument((5,), "float64"),), (), (right,), smooth=True)
    assert compare(program, ["numpy"]) == {"values on numpy": 1, "derivatives on numpy": 1}
    other = replace(program, results=(wrong,)).traceable()
    monkeypatch.setattr(Program, "traceable", lambda self: other)
    with pytest.raises(Difference):
        compare(program, ["numpy"])
