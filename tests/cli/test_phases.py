"""Every command shows its progress, stops soon after a signal, and keeps to its budget."""

import gzip
import io
import signal
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from reference import blobs

from hpcluster.core.progress import Printer
from hpcluster.model import Model
from hpcluster.result import Result
from hpcluster.source import Description
from hpcluster.store.checkpoint import read_checkpoint
from hpcluster.store.outputs.output import Output
from hpcluster.store.outputs.result_writer import write_labels

# After one step, the last rank is busy for longer than the test waits, as if it compiled a kernel.
BUSY = """
import os, signal, sys, time
from hpcluster.cli import job, main, resuming
from hpcluster.core.parallel import world

def keep(self, key, state, keep=resuming.Checkpoints.keep):
    keep(self, key, state)
    held = os.environ.get("HELD") and not self.due()
    os.kill(os.getpid(), signal.SIGTERM)
    if world().rank == world().size - 1:
        time.sleep(2 if held else 600)
    if held:
        keep(self, "gathered", state)

resuming.Checkpoints.keep = keep
main.main()
"""


def names(folder):
    return {path.name for path in folder.iterdir()}


@pytest.fixture
def rows(tmp_path):
    np.save(tmp_path / "in.npy", blobs(500, 3, 4)[0])


@pytest.mark.parametrize("n_ranks", [1, 2])
def test_a_job_that_cannot_heed_a_signal_is_saved_and_ended(rows, mpirun, tmp_path, n_ranks):
    ran = mpirun(n_ranks, "-c", BUSY, "kmeans", "in.npy", "-k", 4, "-o", "r.h5", cwd=tmp_path)
    assert ran.returncode == 75, ran.stderr
    assert ran.stderr.count("SIGTERM; the same command resumes from r.h5.checkpoint") == 1
    assert names(tmp_path) == {"in.npy", "r.h5.checkpoint"}
    assert read_checkpoint(tmp_path / "r.h5.checkpoint").states


def test_a_job_is_not_ended_while_its_ranks_hold_unsaved_work(rows, launch, tmp_path):
    words = "kmeans", "in.npy", "-k", 4, "-o", "r.h5"
    ran = launch(sys.executable, "-c", BUSY, *words, cwd=tmp_path, env={"HELD": "1"})
    assert ran.returncode == 75, ran.stderr
    assert "gathered" in read_checkpoint(tmp_path / "r.h5.checkpoint").states


@pytest.mark.parametrize(
    ("command", "task"),
    [
        ("generate -o new.h5 --rows 1e6 --dims 8 --threads 1", "generating"),
        ("report fit.h5", "drawing"),
        ("members fit.h5 in.npy", "writing members"),
        ("compare fit.h5 fit.h5", ""),
    ],
)
def test_a_command_shows_progress_and_stops_with_nothing_written(
    rows, cli, monkeypatch, tmp_path, command, task
):
    cli("kmeans", "in.npy", "-k", 4, "-o", "fit.h5")

    def advance(self, its_task, done, total):
        if task in its_task:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Printer, "advance", advance)
    ran = cli(*command.split())
    assert ran.returncode == 75 and "nothing was written" in ran.stderr
    assert names(tmp_path) == {"in.npy", "fit.h5"}


def test_a_long_silence_is_broken():
    stream, now = io.StringIO(), [0.0]
    printer = Printer(stream, lambda: now[0])
    for now[0] in range(17):
        if now[0] > 10:
            printer.advance("seeding pass", 0, 9)
        printer.remind()
    lines = stream.getvalue().splitlines()
    assert lines == ["still working after 8 s", "still working after 16 s: seeding pass"]


@pytest.mark.parametrize(
    ("name", "head", "line"),
    [
        ("a.csv.gz", "x,y\n", "1.5,2\n"),
        ("a.jsonl.gz", "", '{"text": "cat dog"}\n'),
        ("a.svm", "", "1 1:5 3:2\n"),
        ("a.mtx", "%%MatrixMarket matrix coordinate real general\n9 9 100\n", "1 2 0.5\n"),
    ],
)
def test_the_first_pass_over_text_knows_how_far_it_is(cli, monkeypatch, name, head, line):
    monkeypatch.setattr("hpcluster.store.inputs.formats.documents.corpus._BATCH_ENTRIES", 300)
    text = (head + line * 100).encode()
    Path(name).write_bytes(gzip.compress(text) if name.endswith("gz") else text)
    first = {}

    def advance(self, task, done, total):
        if task != "opening files":
            first.setdefault(task, done / total)

    monkeypatch.setattr(Printer, "advance", advance)
    assert cli("convert", name).returncode == 0
    assert len(first) == 2 - ("csv" in name) and all(0.9 < it < 1.1 for it in first.values())


def test_an_input_that_cannot_be_opened_within_the_budget_is_refused(cli, monkeypatch):
    monkeypatch.setattr("hpcluster.shard.memory.needs.ALLOWANCE", 0)
    monkeypatch.setattr("hpcluster.store.inputs.formats.documents.corpus._BATCH_ENTRIES", 300)
    Image.new("RGB", (600, 500)).save("a.png")
    np.save("wide.npy", np.zeros((2, 100_000), np.uint8))
    Path("a.jsonl").write_text("".join(f'{{"text": "cat w{n}"}}\n' for n in range(5000)))
    Path("a.mtx").write_text("%%MatrixMarket matrix array real general\n200 100\n" + "1\n" * 20_000)
    for name in "a.png", "wide.npy", "a.jsonl", "a.mtx":
        refused = cli("convert", name, "-o", "no.h5", "--memory", "1M")
        assert refused.returncode == 2 and "allow more with --memory" in refused.stderr
        assert cli("convert", name, "-o", "out.h5", "--overwrite", "--memory", "2M").returncode == 0


def test_clubs_keeps_to_its_budget_on_very_wide_rows(cli):
    np.save("wide.npy", blobs(400, 4000, 3)[0].astype(np.float32))
    words = "clubs", "wide.npy", "--memory", "80M", "--threads", 1, "--overwrite"
    assert cli(*words).returncode == 0  # it may compile
    tracemalloc.start()
    try:
        assert cli(*words).returncode == 0
        assert tracemalloc.get_traced_memory()[1] < 80 << 20  # one 4,000 x 4,000 matrix is more
    finally:
        tracemalloc.stop()
    np.save("wide.npy", np.zeros((1000, 4000), np.uint8))
    assert "sample of CLUBS|| needs about" in cli(*words, "--memory", "10M").stderr


def test_convert_is_broken_off(rows, cli, monkeypatch, tmp_path):
    monkeypatch.setattr("hpcluster.cli.signals._GRACE_SECONDS", 0)
    monkeypatch.setattr(Printer, "advance", lambda *_: signal.raise_signal(signal.SIGTERM))
    assert cli("convert", "in.npy").returncode == 75 and names(tmp_path) == {"in.npy"}


def test_a_model_beyond_the_budget_is_refused_unread_or_streamed(rows, cli, monkeypatch):
    monkeypatch.setattr("hpcluster.shard.memory.needs.ALLOWANCE", 0)
    centers = np.random.default_rng(0).random((100, 3000))
    model = Model("kmeans", centers, np.ones(100, int), 0.0, 1, True)
    write_labels(Output("big.h5"), Result(model, Description(), 100), np.arange(100))
    for words in "report big.h5", "predict big.h5 in.npy", "members big.h5 in.npy":
        ran = cli(*words.split(), "--memory", "1M")
        assert ran.returncode == 2 and "big.h5 needs about" in ran.stderr
    export = "export", "big.h5", "--centers", "--memory", "1M", "-o"
    assert "3,000 columns needs about" in cli(*export, "centers.parquet").stderr
    assert cli(*export, "centers.npy").returncode == 0
    np.testing.assert_array_equal(np.load("centers.npy"), centers)

    monkeypatch.setattr("hpcluster.store.results.file._WHOLE_BYTES", 0)
    content = Path("big.h5").read_bytes()
    Path("big.h5").write_bytes(content.replace(centers[50].tobytes(), centers[51].tobytes()))
    assert "/centers does not match" in cli(*export, "damaged.npy").stderr
    assert not Path("damaged.npy").exists()


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_an_export_loads_neither_pandas_nor_the_compiler(cli, launch, tmp_path, ending):
    Path("in.csv").write_text("id,x\na,1\n=b,\nc,4\n")
    cli("kmeans", "in.csv", "-k", 1, "--missing", "skip", "-o", "fit.h5")
    cli("predict", "fit.h5", "in.csv", "--scores", "-o", "scored.h5")
    program = (
        "import sys; from hpcluster.cli.main import run; run(sys.argv[1:]); print(*sys.modules)"
    )
    words = "export", "scored.h5", "-o", f"labels.{ending}"
    loaded = launch(sys.executable, "-c", program, *words, cwd=tmp_path).stdout.split()
    assert "pyarrow" in loaded and not {"pandas", "numba"} & set(loaded)
