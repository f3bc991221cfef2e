"""Machine code on disk, so that another process need not run LLVM again.

The key is a digest of all that the code depends on, so an entry never goes stale. An entry is the
digest of its key and contents, then the contents. Any trouble with the folder or an entry costs
only a compilation.
"""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import tempfile
from pathlib import Path

import platformdirs

LIMIT_BYTES = 256 * 2**20
_WRITES_PER_TRIM = 50
_DIGEST_BYTES = hashlib.sha256().digest_size
_writes = itertools.count()


def load(key: str) -> bytes | None:
    """What was stored under this key, if it is still there and whole."""
    with contextlib.suppress(OSError):
        path = _path(key)
        entry = path.read_bytes()
        if entry[:_DIGEST_BYTES] == _seal(path, entry[_DIGEST_BYTES:]):
            with contextlib.suppress(OSError):
                os.utime(path)  # trimming drops the least recently used
            return entry[_DIGEST_BYTES:]
    return None


def store(key: str, contents: bytes) -> None:
    with contextlib.suppress(OSError):
        path = _path(key)
        if next(_writes) % _WRITES_PER_TRIM == 0:
            _trim(path.parent)
        _write(path, _seal(path, contents) + contents)


def _path(key: str) -> Path:
    """Raises unless the folder is this user's alone: whoever can write there can run code here."""
    root = os.environ.get("TRACEJIT_CACHE_DIR")
    if root == "":
        raise OSError("the cache is turned off")
    root = os.path.expanduser(root or platformdirs.user_cache_dir("tracejit"))
    folder = Path(root, f"code-{os.getuid()}" if hasattr(os, "getuid") else "code")
    for private in (folder.parent, folder):
        private.mkdir(0o700, parents=True, exist_ok=True)
    if not _is_private(folder):
        raise PermissionError(f"{folder} is not private")
    return folder / hashlib.sha256(key.encode()).hexdigest()


def _is_private(folder: Path) -> bool:
    if hasattr(os, "getuid"):
        status = folder.lstat()
        return status.st_uid == os.getuid() and not status.st_mode & 0o077
    # Windows has no owner or mode to read, but keeps other users out of these folders.
    own = Path.home(), platformdirs.user_cache_path()
    return any(folder.resolve().is_relative_to(place.resolve()) for place in own)


def _seal(path: Path, contents: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + contents).digest()


def _write(path: Path, entry: bytes) -> None:
    descriptor, draft = tempfile.mkstemp(dir=path.parent, suffix=".draft")
    try:
        with open(descriptor, "wb") as file:
            file.write(entry)
        os.replace(draft, path)
    except OSError:
        os.unlink(draft)
        raise


def _trim(folder: Path) -> None:
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(OSError):  # another process may be trimming too
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    total = 0
    for _, size, path in sorted(entries, reverse=True):
        total += size
        if total > LIMIT_BYTES:
            path.unlink(missing_ok=True)
