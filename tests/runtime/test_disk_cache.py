import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tracejit.runtime import disk_cache


def remembered(key, make):
    contents = disk_cache.load(key)
    if contents is None:
        disk_cache.store(key, contents := make())
    return contents


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", str(tmp_path / "cache"))
    assert remembered("key", lambda: b"first") == b"first"
    (made,) = tmp_path.glob("cache/*")
    return made


def test_an_entry_is_reused_for_its_own_key_only(folder):
    assert remembered("key", lambda: b"second") == b"first"
    assert remembered("other", lambda: b"second") == b"second"
    assert folder.stat().st_mode & 0o777 == folder.parent.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"x"])
def test_a_damaged_entry_is_made_again(folder, damage):
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert remembered("key", lambda: b"second") == b"second"
    assert remembered("key", lambda: b"third") == b"second"


def test_a_folder_that_others_can_write_is_not_trusted(folder):
    folder.chmod(0o777)
    assert remembered("key", lambda: b"second") == b"second"


@pytest.mark.parametrize("setting", ["", "{}/a-file/below"])
def test_no_usable_folder_means_no_cache(tmp_path, monkeypatch, setting):
    (tmp_path / "a-file").touch()
    monkeypatch.setenv("TRACEJIT_CACHE_DIR", setting.format(tmp_path))
    assert [remembered("key", lambda x=x: x) for x in (b"1", b"2")] == [b"1", b"2"]


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", full)
    assert remembered("other", lambda: b"second") == b"second"
    assert len(list(folder.iterdir())) == 1


def test_racing_writers_never_show_a_reader_part_of_an_entry(folder):
    versions = [bytes([k]) * 200_000 for k in range(4)]

    def race(contents):
        for _ in range(20):
            disk_cache.store("key", contents)
            assert disk_cache.load("key") in versions

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(race, versions))
    assert len(list(folder.iterdir())) == 1


def test_the_least_recently_used_entries_go_first(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "LIMIT_BYTES", 3000)
    monkeypatch.setattr(disk_cache, "_WRITES_PER_TRIM", 1)
    for k in range(10):
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert remembered("key", lambda: b"again") == b"first"
        remembered(str(k), lambda: bytes(1000))
    assert sum(entry.stat().st_size for entry in folder.iterdir()) < 4100


PROGRAM = """
import sys
import numpy as np
import tracejit as tj
from tracejit.runtime.cpu import machine_code

if sys.argv[1] == "warm":
    from numba.core import base, compiler
    machine_code._run_llvm = compiler.compile_extra = base.BaseContext.refresh = None

def loss(layers, x, labels):
    for w in layers:
        x = np.tanh(x @ w)
    x = tj.scan(lambda c, row: (c * 0.5 + row, c), x[0], x)[1]
    x = np.sort(x @ np.linalg.cholesky(x.T @ x + np.eye(70)), axis=1)
    top = x.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(x - top).sum(axis=1)) - x[np.arange(len(x)), labels])

rng = np.random.default_rng(0)
layers = [rng.normal(size=(70, 70)) for _ in range(3)]
value, gradient = tj.value_and_grad(loss)(layers, rng.normal(size=(900, 70)), np.arange(900) % 70)
print(value.hex(), [g.sum().hex() for g in gradient])
"""


def output(folder, state, **settings):
    environment = os.environ | {"TRACEJIT_CACHE_DIR": str(folder), **settings}
    return subprocess.check_output([sys.executable, "-c", PROGRAM, state], env=environment)


def test_a_second_process_compiles_nothing_and_damage_costs_a_compilation(tmp_path):
    expected = output(tmp_path, "cold")
    assert output(tmp_path, "warm") == expected
    for entry in tmp_path.glob("*/*"):
        entry.write_bytes(entry.read_bytes()[::-1])
    # The switch is for debugging the user's own Numba code, and must not touch ours.
    assert output(tmp_path, "cold", NUMBA_DISABLE_JIT="1") == expected
    assert output(tmp_path, "warm") == expected
