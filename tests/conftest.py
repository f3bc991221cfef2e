import os
import tempfile
import zlib

import pytest

# A fresh folder, so that the tests run the compiler and leave nothing in the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="tracejit-tests-")
os.environ["TRACEJIT_CACHE_DIR"] = _cache.name


def pytest_addoption(parser):
    text = "run about one in N of each test's cases, chosen by name, and at least one"
    parser.addoption("--one-in", type=int, metavar="N", help=text)


def pytest_collection_modifyitems(config, items):
    if n := config.getoption("--one-in"):
        cases = {}
        for item in items:
            cases.setdefault(item.nodeid.partition("[")[0], []).append(item)
        drawn = lambda item: zlib.crc32(item.name.encode()) % n == 0
        items[:] = [item for own in cases.values() for item in [*filter(drawn, own)] or own[:1]]


def pytest_configure():
    from tracejit.ir import verifier  # only now that the cache folder is set

    verifier.enabled = True
    if os.environ.get("TRACEJIT_TEST_GENERAL") == "1":
        from tests.fuzz.general_code import use_general_code

        use_general_code()


@pytest.fixture
def opaque_airy_and_struve(monkeypatch):
    """Takes away their rules, so that they stand for compiled code that tracejit cannot trace."""
    from scipy import special

    from tracejit.tracing.array.registry import RULES, find_rule

    for function in (special.airy, special.struve):
        assert find_rule(function)
        monkeypatch.delitem(RULES, function)
