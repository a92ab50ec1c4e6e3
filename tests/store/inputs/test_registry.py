"""A format is one file and one line of the registry."""

import h5py
import numpy as np
import pytest
import toy_format
from numpy.testing import assert_array_equal

from hpcluster.store.inputs.reader import Reader
from hpcluster.store.inputs.registry import READERS

ROWS = np.uint8([[0, 1], [2, 1], [200, 90], [202, 92], [1, 1], [201, 91]])


@pytest.fixture
def register():
    before = list(READERS)
    yield READERS.append
    READERS[:] = before


def toy(rows):
    return b"TOY!" + bytes([rows.shape[1]]) + rows.tobytes()


def test_a_new_format_serves_every_command(register, cli, write, tmp_path):
    write("parts/1.toy", toy(ROWS[:4])), write("parts/2.toy", toy(ROWS[4:]))
    write("new.anything", toy(ROWS[::-1]))
    assert cli("kmeans", "parts", "-k", 2, "-o", "fit.h5").returncode == 2

    register(toy_format.READER)
    assert cli("kmeans", "parts", "-k", 2, "-o", "fit.h5").returncode == 0
    assert cli("predict", "fit.h5", "new.anything", "-o", "new.h5").returncode == 0
    assert cli("report", "fit.h5", "-o", "fit.html").returncode == 0
    with h5py.File(tmp_path / "fit.h5") as fit, h5py.File(tmp_path / "new.h5") as new:
        assert sorted(fit["centers"][()].tolist()) == [[1, 1], [201, 91]]
        assert_array_equal(new["labels"][()], fit["labels"][()][::-1])
    assert "parts" in (tmp_path / "fit.html").read_text()


def test_a_folder_may_be_one_input(register, read, write, tmp_path):
    def open_store(folder, request):
        stream = toy_format.READER.open(folder / "rows", request)
        stream.files = [folder / "rows"]
        return stream

    register(Reader(name="a store", open=open_store, is_store=lambda it: (it / "rows").exists()))
    write("all/a/rows", toy(ROWS[:4])), write("all/b/rows", toy(ROWS[4:]))
    write("all/a/notes.csv", "1,2,3\n")
    assert_array_equal(read(tmp_path / "all/a").rows, ROWS[:4])
    before = read(tmp_path / "all")
    assert_array_equal(before.rows, ROWS)
    write("all/b/rows", toy(ROWS[:2]))
    assert read(tmp_path / "all").about.fingerprint != before.about.fingerprint
