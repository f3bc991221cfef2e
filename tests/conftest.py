import os
import tempfile

# A fresh folder, so that the tests run the compiler and leave nothing in the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="tracejit-tests-")
os.environ["TRACEJIT_CACHE_DIR"] = _cache.name


def pytest_configure():
    from tracejit.ir import verifier  # only now that the cache folder is set

    verifier.enabled = True
