import numpy as np
import pytest

import tracejit as tj
from tracejit.memory_limit import memory_limit
from tracejit.runtime.cpu import arenas


@pytest.mark.parametrize(
    ("membership", "folder", "name"),
    [("0::/job/step", "", "memory.max"), ("4:memory:/job/step", "memory", "memory.limit_in_bytes")],
)
def test_the_lowest_limit_of_any_enclosing_group_holds(tmp_path, membership, folder, name):
    job = tmp_path / "sys/fs/cgroup" / folder / "job"
    files = {job / name: "5000", job / "step" / name: "max", job.parent / name: "9000"}
    for file, text in {**files, tmp_path / "proc/self/cgroup": f"2:cpu:/\n{membership}"}.items():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
    assert memory_limit(tmp_path) == 5000
    assert memory_limit(tmp_path / "no groups") >= memory_limit() > 2**26


def test_scratch_beyond_the_limit_is_a_memory_error_and_the_function_stays_usable(monkeypatch):
    gradient = tj.grad(lambda x: tj.fori_loop(0, 1000, lambda _, x: np.sin(x), x).sum())
    with monkeypatch.context() as patch:
        patch.setattr(arenas, "_idle", [])
        patch.setattr(arenas, "memory_limit", lambda: 2**20)
        with pytest.raises(MemoryError, match="checkpoint=True"):
            gradient(np.zeros(1000))
    np.testing.assert_array_equal(gradient(np.zeros(1000)), 1)
