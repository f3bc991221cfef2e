"""The file that `save` writes: an uncompressed `.npz` archive of arrays and one manifest.

It is written under another name and then renamed, so the path always holds a whole file.
"""

from __future__ import annotations

import functools
import json
import math
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from tracejit.ops.primitive import Array
from tracejit.storage.manifest import DTYPE_KINDS, Reader, Writer, entry
from tracejit.storage.records import UnknownClassError

FORMAT = 1
MANIFEST = "__tracejit__"

_ZIP_SIGNATURE = b"PK\x03\x04"
_NPY_VERSION = (1, 0)


class _Refusal(Exception):
    """Why a file that is not damaged cannot be loaded. The text continues the file's name."""


def save(tree: Any, path: str | os.PathLike[str]) -> None:
    """Write a tree of arrays, numbers, text and Variables to exactly this path.

    If anything fails, a file that was there stays as it was.
    """
    target, writer = Path(path), Writer()
    manifest = json.dumps({"format": FORMAT, "tree": writer.describe(tree)})
    with _replacing(target) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in {MANIFEST: np.array(manifest), **writer.arrays}.items():
            # A bare ZipInfo has a fixed date, so equal trees give equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                npy.write_array(member, array, _NPY_VERSION, allow_pickle=False)


def load(path: str | os.PathLike[str]) -> Any:
    """The tree that `save` wrote. A damaged, foreign or newer file is a ValueError."""
    with Path(path).open("rb") as file:
        try:
            return _read_tree(file)
        except (_Refusal, UnknownClassError) as error:
            raise ValueError(f"{path} {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, NumPy and json each have many for a damaged file
            cause = error if type(error) is ValueError else f"{type(error).__name__}: {error}"
            raise ValueError(f"{path} is truncated or damaged ({cause})") from error


def _read_tree(file: IO[bytes]) -> Any:
    if not _ZIP_SIGNATURE.startswith(file.read(len(_ZIP_SIGNATURE))):
        raise _Refusal("was not written by tracejit.save: it is not an .npz archive")
    with zipfile.ZipFile(file) as archive:
        if f"{MANIFEST}.npy" not in archive.namelist():
            raise _Refusal(
                "was not written by tracejit.save: it has no manifest. "
                "If it is a plain .npz archive, open it with numpy.load."
            )
        read = functools.partial(_read_array, archive, os.fstat(file.fileno()).st_size)
        manifest = json.loads(read(MANIFEST).item())
        version = entry(manifest, "format", int)
        if version is True or version < 1:
            raise ValueError(f"its format is {version!r}")
        if version > FORMAT:
            raise _Refusal(
                f"has format version {version}, which is newer than the {FORMAT} that this "
                "tracejit reads. Upgrade tracejit."
            )
        return Reader(read).build(entry(manifest, "tree", dict))


def _read_array(archive: zipfile.ZipFile, file_bytes: int, name: str) -> Array:
    """The header is checked first, so that no array takes more memory than the file has bytes."""
    try:
        info = archive.getinfo(f"{name}.npy")
    except KeyError:
        raise ValueError(f"it lacks the array {name!r}") from None
    if info.compress_type != zipfile.ZIP_STORED or info.file_size > file_bytes:
        raise ValueError(f"{name} is compressed, or longer than the file")
    with archive.open(info) as member:
        if npy.read_magic(member) != _NPY_VERSION:
            raise ValueError(f"{name} has an unknown header")
        shape, _, dtype = npy.read_array_header_1_0(member)
        if dtype.kind not in DTYPE_KINDS:
            raise ValueError(f"{name} has dtype {dtype}, which save never writes")
        if math.prod(shape) * dtype.itemsize != info.file_size - member.tell():
            raise ValueError(f"{name} does not have the size that its header gives")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file that takes the place of `path`, and its permissions, if the block succeeds."""
    path = path.resolve()  # so that a symbolic link stays one
    if path.exists() and not path.is_file():
        error = IsADirectoryError if path.is_dir() else OSError
        raise error(f"cannot save to {path}, which is not a regular file")
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {path.parent}")
    temporary = path.with_name(f".tracejit-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
