"""A write into a captured structured array shows wherever it is read, or is refused."""

import numpy as np
import pytest

import tracejit as tj

X = np.array([2.0, 3.0])


def write_then_read(write, read):
    table = np.ones(2, [("mass", float), ("place", float, 2)])

    def f(x):
        write(table)[:] = x
        return read(table) + 0

    return tj.jit(f, backend="numpy")(X), table


@pytest.mark.parametrize(
    ("write", "read"),
    [
        (lambda table: table["mass"], lambda table: table.copy()["mass"]),
        (lambda table: table["mass"], lambda table: sum(row["mass"] for row in table)),
        (lambda table: table.ravel()["mass"], lambda table: table["mass"]),
        (lambda table: next(iter(table))["place"], lambda table: table["place"]),
    ],
)
def test_rows_beside_a_write_are_refused(write, read):
    with pytest.raises(tj.TraceError, match="array of records"):
        write_then_read(write, read)


def test_fields_and_copies_may_be_written():
    found, _ = write_then_read(lambda table: table["mass"], lambda table: table[1]["mass"])
    assert found == X[1]
    found, table = write_then_read(lambda table: table["mass"], lambda table: table[1:]["mass"])
    np.testing.assert_equal((found, table["mass"]), (X[1:], X))
    found, table = write_then_read(lambda table: table.copy()["mass"], lambda table: table[0][0])
    np.testing.assert_equal((found, table["mass"]), (1, [1, 1]))


def test_a_change_by_numpy_itself_is_refused():
    table = np.array([(2.0,), (1.0,)], [("mass", float)])
    with pytest.raises(tj.TraceError, match="array of records"):
        tj.jit(lambda x: (table.sort(), x * table["mass"]), backend="numpy")(X)
    assert table["mass"].tolist() == [2, 1]


def test_a_loaded_archive_is_read_and_stays_open(tmp_path):
    np.savez(tmp_path / "data.npz", mass=X)
    with np.load(tmp_path / "data.npz") as archive:
        with pytest.raises(tj.TraceError, match="cannot follow"):
            tj.jit(lambda x: x * len(archive.keys()), backend="numpy")(X)
        f = tj.jit(lambda x: x * archive["mass"], backend="numpy")
        np.testing.assert_equal([f(X), f(X)], [X * X] * 2)
