import os
import tempfile

# A fresh folder, so that the tests run the compiler and leave nothing in the user's cache.
_cache = tempfile.TemporaryDirectory(prefix="tracejit-tests-")
os.environ["TRACEJIT_CACHE_DIR"] = _cache.name
