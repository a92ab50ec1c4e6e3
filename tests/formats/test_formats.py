"""Files that format version 1 wrote stay readable. Never write those in formats/ anew.

Both come from COMMAND on ROWS; the checkpoint is that of its second iteration.
"""

import shutil
from pathlib import Path

import h5py
import numpy as np
import reference

from hpcluster.store import checkpoint, results

STORED = Path(__file__).parent
RESULT, CHECKPOINT = STORED / "result-1.h5", STORED / "result-1.h5.checkpoint"
ROWS = (np.arange(200)[:, None] * [37, 59, 83] % [101, 103, 107]).astype(np.float32)
COMMAND = "kmeans", "rows.npy", "-k", 4, "--init", "random", "--tol", 0, "-o", "r.h5"


def layout(path):
    with h5py.File(path) as file:
        names = []
        file.visit(names.append)
        kinds = {(name, file[name].dtype.str) for name in names if hasattr(file[name], "dtype")}
        return kinds | set(file.attrs)


def test_each_format_version_has_a_sample():
    assert (STORED / f"result-{results.FORMAT_VERSION}.h5").exists()
    assert (STORED / f"result-{checkpoint.FORMAT_VERSION}.h5.checkpoint").exists()


def test_the_stored_result_predicts_and_new_results_have_all_its_names(cli):
    np.save("rows.npy", ROWS)
    saved = results.read_result(RESULT)
    assert cli("predict", RESULT, "rows.npy", "-o", "p.h5").returncode == 0
    with h5py.File(RESULT) as old, h5py.File("p.h5") as new:
        assert np.array_equal(old["labels"], reference.costs(ROWS, saved.centers).argmin(axis=1))
        assert np.array_equal(old["labels"], new["labels"])
    assert cli(*COMMAND).returncode == 0
    assert layout(RESULT) <= layout("r.h5")


def test_the_stored_checkpoint_resumes_to_the_stored_result(cli):
    np.save("rows.npy", ROWS)
    shutil.copy(CHECKPOINT, "r.h5.checkpoint")
    _, states = checkpoint.read_checkpoint(CHECKPOINT)
    assert len(states["kmeans/0/lloyd"]["shifts"]) == 2
    ran = cli(*COMMAND)
    assert "resuming" in ran.stderr and "iteration   2" not in ran.stderr, ran.stderr
    with h5py.File(RESULT) as old, h5py.File("r.h5") as new:
        assert new.attrs["n_iter"] == old.attrs["n_iter"] > 2
        assert all(np.array_equal(old[name], new[name]) for name in ("labels", "centers"))
