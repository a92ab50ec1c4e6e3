"""Parts, prediction's columns, fingerprints, temporary files, ranks and `convert`."""

import json
import os
import resource
import shutil
import socket
import sys

import h5py
import hdf5plugin
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from hpcluster.core.locks import lock_file
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.open import InputOptions, open_input

ROWS = np.random.default_rng(0).integers(0, 200, (30, 3)).astype(float)


def csv_of(rows, header="x,y,z"):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]) + "\n"


def test_a_folder_is_read_in_natural_order(read, hdf5, write, tmp_path):
    for name, part in (("1", ROWS[:0]), ("2", ROWS[:7]), ("3", np.ones(0)), ("10", ROWS[7:])):
        hdf5(f"parts/p{name}.h5", {"x": part.astype("u1" if name == "2" else "f4")})
    hdf5("parts/p4.h5", {})
    (
        write("parts/README.txt", "Some notes"),
        write("parts/._p1.h5", "junk"),
        write("parts/_SUCCESS", ""),
    )
    found = read(tmp_path / "parts")
    assert_array_equal(found.rows, ROWS)
    assert found.dtype == np.float32


def test_more_parts_than_open_files(read, tmp_path):
    for number in range(300):
        np.save(tmp_path / f"{number}.npy", [[number, 1.0]])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 100, limits[1]))  # noqa: PTH208
    try:
        assert read(tmp_path).rows[:, 0].tolist() == list(range(300))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_parts_are_matched_by_column_name(read, refusal, write, hdf5):
    first, empty = write("a.csv", csv_of(ROWS[:9])), write("b.csv", "x,y,z\n")
    turned = write("c.csv", csv_of(ROWS[9:20, ::-1], "Z,Y,X"))
    last = hdf5("d.h5", dict(zip("xyz", ROWS[20:].T, strict=True)))
    assert_array_equal(read(first, empty, turned, last).rows, ROWS)
    message = refusal(first, write("e.csv", csv_of(ROWS, "x,y,w")))
    assert "e.csv has no column 'z'" in message and "a.csv" in message


def test_parts_that_do_not_fit_are_named(refusal, hdf5, write, tmp_path):
    first = hdf5("a.h5", {"x": ROWS})
    assert "b.h5 has 2 columns" in refusal(first, hdf5("b.h5", {"x": ROWS[:, :2]}))
    assert "b.h5 has no dataset 'x'" in refusal(first, hdf5("b.h5", {"y": ROWS}), dataset="x")
    assert "b.h5 is empty" in refusal(first, write("b.h5", ""))
    assert "b.h5 is not HDF5" in refusal(write("b.h5", "x,y\n"))
    assert "several formats" in refusal(write("c.csv", "1,2\n").parent)
    assert "does not exist" in refusal(tmp_path / "absent.h5")


def test_a_snapshot_part_may_lack_a_particle_type(read, hdf5):
    parts = [hdf5("s.0.hdf5", {"PartType0/Coordinates": ROWS}), hdf5("s.1.hdf5", {"Header/x": 1})]
    with h5py.File(parts[1], "r+") as file:
        file["Header"].attrs["NumPart_ThisFile"] = [0, 5]
    assert_array_equal(read(*parts, dataset="PartType0/Coordinates").rows, ROWS)


def test_sparse_parts(read, tmp_path):
    for number, part in enumerate(np.split(ROWS * (ROWS > 120), [11])):
        matrix = scipy.sparse.csr_array(part)
        with h5py.File(tmp_path / f"{number}.h5", "w") as file:
            file.update(
                {f"m/{name}": getattr(matrix, name) for name in ("data", "indices", "indptr")}
            )
            file["m"].attrs["shape"] = part.shape
            file["ids"] = np.arange(len(part)).astype("S" if number else int)
    found = read(tmp_path)
    assert_array_equal(found.rows, ROWS * (ROWS > 120))
    assert found.ids[9:13] == ["9", "10", "0", "1"]


def test_new_rows_are_read_like_the_training_input(read, refusal, write, hdf5):
    like = read(write("a.csv", csv_of(ROWS)), columns="z,x", na_values="-1").about
    found = read(write("b.csv", "X;extra;Z\n1;2;3\n-1;5;6\n"), like=like)
    assert_array_equal(found.rows, [[3, 1], [6, np.nan]])
    assert read(write("b.csv", "1,2,3\n"), like=like).rows.tolist() == [[3, 1]]
    assert_array_equal(read(hdf5("b.h5", {"m": ROWS[:, :2]}), like=like).rows, ROWS[:, :2])
    assert read(write("b.csv", "p,q\n1,2\n"), like=like, columns="q,p").rows.tolist() == [[2, 1]]
    assert "no column 'z'" in refusal(write("b.csv", "x,y\n1,2\n"), like=like)
    assert "4 columns" in refusal(write("b.csv", "1,2,3,4\n"), like=like)
    assert "raw text" in refusal(write("b.jsonl", '{"text": "cat"}'), like=like)
    several = hdf5("c.h5", {"m": ROWS, "n": ROWS + 1})
    assert_array_equal(read(several, like=read(several, dataset="n").about).rows, ROWS + 1)


def test_the_fingerprint_follows_the_data_and_not_the_name(read, tmp_path, monkeypatch):
    def fingerprint(name="a.npy", **options):
        return read(tmp_path / name, **options).about.fingerprint

    rows = np.zeros((40_000, 3))
    np.save(tmp_path / "a.npy", rows)
    shutil.copyfile(tmp_path / "a.npy", tmp_path / "b.npy")
    assert fingerprint() == fingerprint("b.npy")
    choices = [{}, {"columns": "0,1"}, {"columns": "1,0"}, {"na_values": "9"}, {"weights": "2"}]
    assert len({fingerprint(**options) for options in choices}) == len(choices)
    for whole_bytes in (1 << 24, 0):
        monkeypatch.setattr("hpcluster.store.inputs.fingerprint._WHOLE_BYTES", whole_bytes)
        before = fingerprint()
        rows[1000, 1] += 1
        np.save(tmp_path / "a.npy", rows)
        os.utime(tmp_path / "a.npy", (whole_bytes, whole_bytes))
        assert fingerprint() != before


def test_no_temporary_file_remains(refusal, write, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with open_input(
        [write("a.csv", csv_of(ROWS))], InputOptions(scratch=scratch), Group()
    ) as source:
        assert not list(scratch.iterdir())  # already, in case the job is killed
        assert_array_equal(source.read(0, 30), ROWS)
    refusal(write("a.csv", csv_of(ROWS) + "1,2,x\n"), scratch=scratch)
    assert not list(scratch.iterdir())
    assert "--scratch" in refusal(tmp_path / "a.csv", scratch=tmp_path / "absent")


@pytest.mark.parametrize(
    ("module", "extra", "name", "content"),
    [
        ("pyarrow", "tables", "a.csv", "x,y\n1,2\n"),
        ("clevercsv", "tables", "a.csv", "x,y\n1,2\n"),
        ("PIL.Image", "images", "a.png", b"\x89PNG"),
    ],
)
def test_a_missing_library_gives_its_install_command(
    refusal, write, monkeypatch, module, extra, name, content
):
    monkeypatch.setitem(sys.modules, module, None)
    assert f'pip install ".[{extra}]"' in refusal(write(name, content))


def test_convert_writes_plain_hdf5(cli, read, write, tmp_path):
    write("a.csv", "id,x,w,y\nann,1,5,2\nbø,3,6,4\n")
    done = cli("convert", "a.csv", "-o", "a.h5", "--weights", "w", "--na-values", "-1,4", "--json")
    assert (done.returncode, json.loads(done.stdout)["n_samples"]) == (0, 2)
    with h5py.File(tmp_path / "a.h5") as file:
        assert_array_equal(file["data"], [[1, 2], [3, np.nan]])
        assert file["weights"][()].tolist() == [5, 6]
        assert file["ids"].asstr()[()].tolist() == ["ann", "bø"]
    found = read(tmp_path / "a.h5", weights="weights")
    assert (found.columns, found.ids, found.weights.tolist()) == (["x", "y"], ["ann", "bø"], [5, 6])
    assert cli("convert", "a.csv", "-o", "a.h5").returncode == 2
    write("bad.csv", "x\n1\n2\nthree\n")
    assert cli("convert", "bad.csv", "-o", "b.h5").returncode == 2
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.csv", "a.h5", "bad.csv"]


def test_converted_documents_stay_documents(cli, read, write, tmp_path):
    texts = ["cat dog", "cat mat mat", "dog mat", ""]
    path = write("a.jsonl", "\n".join(json.dumps({"text": text}) for text in texts))
    assert cli("convert", path, "-o", "a.h5").returncode == 0
    direct, converted = read(path), read(tmp_path / "a.h5")
    with h5py.File(tmp_path / "a.h5") as file:
        group = file["data"]
        assert group.attrs["encoding-type"] == "csr_matrix"
        arrays = tuple(group[name][()] for name in ("data", "indices", "indptr"))
        assert_array_equal(
            scipy.sparse.csr_array(arrays, tuple(group.attrs["shape"])).toarray(), direct.rows
        )
    assert converted.about.documents and converted.columns == ["cat", "dog", "mat"]
    assert_array_equal(read(path, like=converted.about).rows, direct.rows)


ON_RANKS = """
import sys
from hpcluster.core.errors import InputError
from hpcluster.core.parallel import world
from hpcluster.store.inputs.open import InputOptions, open_input

group = world()
for path in sys.argv[1:]:
    try:
        with open_input([path], InputOptions(scratch="."), group) as source:
            cuts = [0, 0, 11, source.n_samples][group.rank : group.rank + 2]
            found = (source.read(*cuts).sum().item(), source.about.fingerprint)
    except InputError as error:
        found = (0, str(error))
    sums, texts = zip(*group.gather_all(found))
    if group.rank == 0:
        print(float(sum(sums)), *set(texts))
"""


def test_ranks_share_rows_fingerprints_and_refusals(mpirun, read, write, hdf5, tmp_path):
    paths = [write("a.csv", csv_of(ROWS)), tmp_path / "a.parquet"]
    pq.write_table(pa.table(dict(zip("xyz", ROWS.T, strict=True))), paths[1])
    paths.append(hdf5("a.h5", {"x": ROWS}, **hdf5plugin.Zstd()))
    bad = write("bad.csv", csv_of(ROWS) + "1,2,x\n")
    done = mpirun(3, "-c", ON_RANKS, *paths, bad, cwd=tmp_path)
    lines = done.stdout.splitlines()
    assert lines[:3] == [f"{ROWS.sum()} {read(path).about.fingerprint}" for path in paths], done
    assert lines[3].count("line 32") == 1
    assert not list(tmp_path.glob(".*"))


def test_hdf5_input_loads_no_table_library(launch, hdf5):
    script = (
        "import sys; from hpcluster.store.inputs.open import *; assert 'numpy' not in sys.modules\n"
        "from hpcluster.core.parallel import Group\n"
        "with open_input(sys.argv[1:], InputOptions(), Group()): print(*sys.modules)"
    )
    loaded = set(launch(sys.executable, "-c", script, hdf5("a.h5", {"x": ROWS})).stdout.split())
    assert "h5py" in loaded
    assert not loaded & {
        "pyarrow",
        "pandas",
        "clevercsv",
        "chardet",
        "sklearn",
        "PIL",
        "hdf5plugin",
    }


def test_a_killed_conversion_is_cleared_away_but_a_running_one_is_not(read, write, tmp_path):
    prefix = ".hpcluster-input."
    killed, running = (write(f"{prefix}{job}.partial", "rows") for job in "ab")
    write(f"{prefix}a.lock", f"process 1 on {socket.gethostname()}")
    with lock_file(tmp_path / f"{prefix}b.lock"):
        read(write("a.csv", "1,2\n"), scratch=tmp_path)
    assert running.exists() and not killed.exists()


def test_convert_spares_the_words_beside_its_input(cli, write):
    words = write("a.words", "cat\n")
    assert cli("convert", write("a.data", "1,cat:2\n"), "-o", words, "--overwrite").returncode == 2
    assert words.read_text() == "cat\n"


def test_every_container_gives_the_same_labels(cli, write, hdf5, tmp_path):
    np.save(tmp_path / "a.npy", np.asfortranarray(ROWS))
    pq.write_table(pa.table({"embedding": ROWS.tolist()}), tmp_path / "a.parquet")
    hdf5("parts/1.h5", {"x": ROWS[:4]}), hdf5("parts/2.h5", {"x": ROWS[4:]}, compression="gzip")
    write("a.csv", csv_of(ROWS).replace(",", ";").replace(".", ","))
    results = []
    for name in ("a.npy", "a.parquet", "parts", "a.csv"):
        assert cli("kmeans", name, "-k", 4, "-o", "r.h5", "--overwrite").returncode == 0
        with h5py.File(tmp_path / "r.h5") as file:
            results.append((file["labels"][()].tolist(), file["centers"][()].tobytes()))
    assert len(set(results[0][0])) == 4 and results == results[:1] * 4


def test_a_copy_that_other_nodes_read_stays_until_the_end(write, tmp_path):
    class SeveralNodes(Group):
        def gather_on_node(self, item):
            return []

    path = write("a.csv", csv_of(ROWS))
    with open_input([path], InputOptions(scratch=tmp_path), SeveralNodes()):
        assert len(list(tmp_path.glob(".*.partial"))) == 1
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["a.csv", "a.data"])
def test_a_full_scratch_disk_is_named(refusal, write, tmp_path, monkeypatch, name):
    monkeypatch.setattr("hpcluster.store.inputs.converted.stream.BATCH_BYTES", 1000)
    path = write(name, ("1,2\n" if name == "a.csv" else "1,cat:2\n") * 20_000)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        message = refusal(path, scratch=tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "--scratch" in message and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("ending", "line"),
    [("csv", "1,2\n"), ("svm", "1 2:3\n"), ("jsonl", '{"text": "cat"}\n'), ("npy", None)],
)
def test_parts_are_listed_with_their_rows(read, write, tmp_path, ending, line):
    counts = {tmp_path / f"{number}.{ending}": count for number, count in enumerate([3, 0, 2])}
    for path, count in counts.items():
        write(path.name, line * count) if line else np.save(path, ROWS[:count])
    expected = [(str(path), count) for path, count in counts.items() if count]
    assert read(tmp_path).about.parts == expected
    assert not read(tmp_path / f"0.{ending}").about.parts
