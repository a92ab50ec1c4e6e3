"""The commands as users run them."""

import io
import json
import shlex
import sys

import h5py
import numpy as np
import pytest
from reference import blobs, lloyd

import hpcluster
from hpcluster.cli.main import COMMANDS, parse
from hpcluster.core.progress import Printer

ROWS, _ = blobs(3000, 4, 5)


@pytest.fixture(autouse=True)
def points(tmp_path):
    with h5py.File(tmp_path / "points.h5", "w") as file:
        file["data"] = ROWS
    np.save(tmp_path / "start.npy", ROWS[:5])


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_from_given_centres_the_result_is_plain_lloyds(cli):
    done = cli("kmeans", "points.h5", "--init", "start.npy", "--tol", 0, "--json")
    facts = json.loads(done.stdout)
    labels, centers, inertia = lloyd(ROWS, ROWS[:5].astype(float), facts["n_iter"])
    with h5py.File("points.kmeans.h5") as file:
        assert [file[it].dtype for it in ("labels", "centers", "sizes")] == ["i4", "f8", "i8"]
        np.testing.assert_array_equal(file["labels"], labels)
        np.testing.assert_allclose(file["centers"], centers, 1e-9)
        assert file["sizes"][()].tolist() == np.bincount(labels).tolist() == facts["sizes"]
        assert file.attrs["inertia"] == facts["inertia"] == pytest.approx(inertia, 1e-9)
        assert file.attrs["converged"] and file.attrs["algorithm"] == "kmeans"
    assert done.stderr.count("labels changed") == facts["n_iter"]
    assert {"reading", "seeding", "iterating", "communicating", "writing"} < set(facts["seconds"])


def test_a_scaled_result_is_a_start_in_the_inputs_units(cli):
    words = "kmeans", "points.h5", "--scale", "standard", "--tol", 0, "--json", "--quiet"
    first = cli(*words, "-k", 5, "-o", "first.h5")
    second = json.loads(cli(*words, "--init", "first.h5").stdout)
    assert first.stderr == "" and second["n_iter"] <= 2
    assert second["inertia"] == pytest.approx(json.loads(first.stdout)["inertia"], 1e-12)


def test_the_saved_command_repeats_the_run(cli, tmp_path):
    cli("kmeans", "points.h5", "-k", 9, "--seed", 7, "--init", "random", "-o", "it's.h5")
    first = hpcluster.load("it's.h5")
    with h5py.File("it's.h5") as file:
        command = file.attrs["command"]
    (tmp_path / "it's.h5").unlink()
    assert cli(*shlex.split(command)[1:]).returncode == 0
    np.testing.assert_array_equal(hpcluster.load("it's.h5").labels_, first.labels_)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("kmeans points.h5", "-k"),
        ("kmeans points.h5 -k 0", "at least 1"),
        ("kmeans points.h5 -k 3001", "exceeds the 3000 rows"),
        ("kmeans points.h5 -k 2 --tol nan", "tol"),
        ("kmeans points.h5 -k 2 --threads 0", "at least 1"),
        ("kmeans points.h5 -k 2 --nonsense", "--nonsense"),
        ("kmeans points.h5 -k 2 --device cuda", "GPU"),
        ("kmeans absent.h5 -k 2", "absent.h5"),
        ("kmeans cut.h5 -k 2", "cut.h5"),
        ("kmeans twice.npy -k 3", "only 2 distinct rows"),
        ("kmeans holed.npy -k 2", "row 1, column 0"),
        ("kmeans points.h5 -k 2 -o cut.h5", "--overwrite"),
        ("kmeans points.h5 -k 2 -o points.h5 --overwrite", "is an input"),
        ("kmeans virtual.h5 -k 2 -o points.h5 --overwrite", "is an input"),
        ("kmeans points.h5 --init start.npy -o start.npy --overwrite", "is an input"),
        ("kmeans points.h5 -k 3001 -o cut.h5 --overwrite", "exceeds"),
        ("kmeans points.h5 -k 2 -o absent/r.h5", "create the folder"),
        ("kmeans points.h5 -k 2 -o . --overwrite", "folder"),
        ("kmeans points.h5 -k 2 -o new/", "folder"),
        ("kmeans points.h5 -k 2 -o labels.npz", "HDF5"),
        (f"kmeans points.h5 -k 2 --seed {2**63}", "too large"),
        ("kmeans -k 2 --dataset points.h5", "none is named"),
        ("kmeans points.h5 -k 2 --init start.npy", "holds 5 centres"),
        ("kmeans points.h5 --init twice.npy", "have 1 columns"),
        ("kmeans points.h5 --init holed.npy", "NaN"),
        ("kmeans points.h5 -k 2 --init kmeans++", "k-means++"),
        ("predict points.h5 points.h5", "no hpcluster result"),
        ("report cut.h5", "damaged"),
        ("export absent.h5", "absent.h5"),
        ("cluster points.h5", "kmeans"),
    ],
)
def test_bad_input_gets_one_line_and_changes_no_file(cli, tmp_path, words, cause):
    (tmp_path / "cut.h5").write_bytes((tmp_path / "points.h5").read_bytes()[:9000])
    np.save("twice.npy", [[0.0], [0], [0], [1], [1]])
    np.save("holed.npy", [[0.0], [np.nan], [2]])
    with h5py.File("virtual.h5", "w") as file:
        layout = h5py.VirtualLayout(ROWS.shape, ROWS.dtype)
        layout[:] = h5py.VirtualSource("points.h5", "data", ROWS.shape)
        file.create_virtual_dataset("data", layout)
    before = contents(tmp_path)
    done = cli(*words.split(), "--quiet")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", [*COMMANDS, None])
def test_help_has_examples_that_parse(name, capsys, monkeypatch):
    monkeypatch.setattr("hpcluster.cli.main.launcher_rank", lambda: 0)  # no other rank prints
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"] if name else [])
    examples = capsys.readouterr().out.partition("examples:\n")[2].splitlines()
    assert any(f"hpcluster {name or 'kmeans'} " in example for example in examples)
    for example in examples:
        words = example.partition("hpcluster ")[2].partition("  ")[0].split()
        assert "--help" in words or parse(words).command == words[0]


def test_help_loads_nothing_heavy(launch):
    done = launch(sys.executable, "-X", "importtime", "-m", "hpcluster.kmeans", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in loaded and not loaded & {"numpy", "numba", "h5py", "mpi4py", "sklearn"}


def test_with_no_arguments_a_sample_is_clustered_and_no_file_written(mpirun, tmp_path):
    before = contents(tmp_path)
    done = mpirun(3, "-m", "hpcluster.kmeans", cwd=tmp_path)
    assert done.returncode == 0 and contents(tmp_path) == before
    assert done.stdout.count("generated sample") == 1 and done.stdout.count(" 12,500 ") == 8


UNSHARED_DISK = """
import os
if os.environ.get("PMI_RANK", os.environ.get("OMPI_COMM_WORLD_RANK")) == "1":
    os.access = lambda *_: False
from hpcluster.cli.main import main
main()
"""


@pytest.mark.parametrize("start", [("-m", "hpcluster"), ("-c", UNSHARED_DISK)], ids=["own", "sent"])
def test_ranks_write_the_result_of_one_process(cli, mpirun, tmp_path, start):
    rows = blobs(20_000, 4, 5)[0]
    rows[[0, 7000, 19_999], 1] = np.nan
    np.save("holed.npy", rows)
    words = "kmeans", "holed.npy", "-k", 5, "--missing", "skip"
    assert cli(*words, "-o", "one.h5").returncode == 0
    done = mpirun(3, *start, *words, "-o", "three.h5", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.count("skipped: 3 rows") == 1, done.stderr
    with h5py.File("one.h5") as one, h5py.File("three.h5") as three:
        assert list(np.flatnonzero(three["labels"][()] < 0)) == [0, 7000, 19_999]
        for name in "labels", "centers", "sizes", "sample/numbers", "sample/rows":
            np.testing.assert_array_equal(one[name], three[name])
        assert three["seconds/reading"].shape == (3,)


def test_more_ranks_than_rows(mpirun, tmp_path):
    np.save(tmp_path / "few.npy", ROWS[:3])
    assert mpirun(4, "-m", "hpcluster.kmeans", "few.npy", "-k", 3, cwd=tmp_path).returncode == 0
    assert sorted(hpcluster.load(tmp_path / "few.kmeans.h5").labels_) == [0, 1, 2]


ONE_RANK_FAILS = """
import sys
from hpcluster.cli import labelling, job
from hpcluster.cli.main import main
from hpcluster.core.errors import InputError

def write_result(output, *rest, write=labelling.write_result):
    if output.group.rank == 1:
        raise {"crash": ZeroDivisionError, "refusal": InputError}[kind]("only here")
    write(output, *rest)

kind, labelling.write_result, job.PATIENCE_SECONDS = sys.argv.pop(1), write_result, 0.5
main()
"""


@pytest.mark.parametrize(("kind", "status"), [("crash", 1), ("refusal", 2)])
def test_a_failure_on_one_rank_ends_them_all(mpirun, tmp_path, kind, status):
    done = mpirun(2, "-c", ONE_RANK_FAILS, kind, "kmeans", "points.h5", "-k", 5, cwd=tmp_path)
    assert done.returncode == status and done.stderr.count(": only here") == 1
    assert ("Traceback" in done.stderr) == (kind == "crash")
    assert not (tmp_path / "points.kmeans.h5").exists()


def test_bad_arguments_are_refused_once(mpirun):
    done = mpirun(3, "-m", "hpcluster.kmeans", "--max-iter", "many")
    assert (done.returncode, done.stderr.count("--max-iter")) == (2, 1)


def test_a_launcher_that_mpi_does_not_know_is_named(launch, tmp_path):
    words = sys.executable, "-m", "hpcluster.kmeans", "points.h5", "-k", 2
    done = launch(*words, cwd=tmp_path, env={"SLURM_STEP_NUM_TASKS": "2"})
    assert done.returncode == 2 and "--mpi" in done.stderr
    assert not (tmp_path / "points.kmeans.h5").exists()


@pytest.mark.parametrize("terminal", [False, True])
def test_progress_tells_the_time_left(terminal):
    stream, now = io.StringIO(), [0.0]
    stream.isatty = lambda: terminal
    printer = Printer(stream, lambda: now[0])
    for done in range(51):
        now[0] = done * 0.5
        printer.advance("reading", done, 100)
    printer.note("over")
    if terminal:
        bar = "reading [############------------]  50%, about 25 s left"
        assert stream.getvalue().endswith(f"\r\x1b[K{bar}\r\x1b[Kover\n")
    else:
        lines = [f"reading: {done}%, about {50 - done // 2} s left" for done in range(10, 51, 10)]
        assert stream.getvalue().splitlines() == [*lines, "over"]
