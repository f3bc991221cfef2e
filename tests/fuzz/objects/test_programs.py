"""Generated programs with objects against plain Python. `make fuzz` runs many more."""

import pytest

from tests.fuzz.differences import require_agreement
from tests.fuzz.objects.features import FEATURES
from tests.fuzz.objects.writer import from_seed


@pytest.mark.parametrize("feature", FEATURES, ids=lambda feature: feature.name)
def test_results_and_state_are_plain_pythons(feature):
    scripts = [from_seed(f"{feature.name} {k}", [feature]) for k in range(4)]
    compared = [require_agreement(script, ["numpy"]) for script in scripts]
    assert any(counts["state on numpy"] for counts in compared)  # not all were refused
