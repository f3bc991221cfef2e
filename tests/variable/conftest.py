import pytest

from tracejit.variable import computations


@pytest.fixture
def interpreted(monkeypatch):
    """Histories that run once are not worth compiling."""
    monkeypatch.setattr(computations, "MANY_COMPUTATIONS", -(10**9))
    monkeypatch.setattr(computations, "REPEATS", 10**9)
    monkeypatch.setattr(computations, "_warn", lambda source: None)
