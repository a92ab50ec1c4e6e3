"""Files that format version 1 wrote stay readable. Never write those in formats/ anew.

Both come from COMMAND on ROWS; the checkpoint is that of its second iteration. The result of
version 2 comes from `kmeans table.csv -k 4 --scale standard --ids id`, with `TABLE` in that file.
"""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import reference

from hpcluster.store import checkpoint, results

STORED = Path(__file__).parent
RESULT, CHECKPOINT = STORED / "result-1.h5", STORED / "result-1.h5.checkpoint"
ROWS = (np.arange(200)[:, None] * [37, 59, 83] % [101, 103, 107]).astype(np.float32)
TABLE = pd.DataFrame(ROWS, columns=list("xyz")).assign(id=[f"né{row}" for row in range(200)])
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


def test_the_stored_result_of_version_2_passes_its_checksums_and_predicts(cli):
    TABLE.to_csv("table.csv", index=False)
    assert cli("predict", STORED / "result-2.h5", "table.csv", "-o", "new.csv").returncode == 0
    assert cli("export", STORED / "result-2.h5", "-o", "old.csv").returncode == 0
    assert pd.read_csv("old.csv").equals(pd.read_csv("new.csv"))
    assert pd.read_csv("old.csv")["id"].tolist() == TABLE["id"].tolist()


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
