"""A job whose input changes gives the first version's answer, or refuses and names the file."""

import os
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_array_equal

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.store.inputs.fingerprint import fingerprints
from hpcluster.store.inputs.open import InputOptions, open_input
from hpcluster.store.inputs.version import Version

ROWS = np.random.default_rng(0).random((40, 3))


def save(path, rows):
    if path.suffix == ".npy":
        np.save(path, rows)
    elif path.suffix == ".h5":
        with h5py.File(path.with_suffix(".new"), "w") as file:
            file.create_dataset("x", data=rows, compression="gzip")
        path.write_bytes(path.with_suffix(".new").read_bytes())
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(dict(zip("xyz", rows.T, strict=True))), path)
    elif path.suffix == ".csv":
        np.savetxt(path, rows, delimiter=",")
    else:
        zarr.create_array(path, data=rows, chunks=(10, 3), overwrite=True)


def in_place(path):
    save(path, ROWS + 1)


def by_renaming(path):
    """To a file with the same time of modification."""
    save(other := path.with_stem("other"), ROWS + 1)
    shutil.copystat(path, other)
    path.rename(path.with_stem("old"))
    other.rename(path)


def cut_short(path):
    os.truncate(path / "c/3/0" if path.is_dir() else path, 50)


def removed(path):
    (path / "c/3/0" if path.is_dir() else path).unlink()


@pytest.mark.parametrize("change", [in_place, by_renaming, cut_short, removed])
@pytest.mark.parametrize("ending", [".npy", ".h5", ".zarr", ".parquet", ".csv"])
def test_a_part_that_changes(tmp_path, ending, change):
    paths = [tmp_path / f"part{number}{ending}" for number in range(2)]
    for path in paths:
        save(path, ROWS)
    with open_input(paths, InputOptions(), Group()) as source:
        change(paths[1])
        assert_array_equal(source.read(0, 40), ROWS)
        try:
            assert_array_equal(source.read(40, 80), ROWS)  # from a converted copy
        except InputError as error:
            assert paths[1].name in str(error) and "while the job was reading" in str(error)


def test_a_change_is_seen_where_attributes_are_cached_until_an_open(tmp_path, monkeypatch):
    save(path := tmp_path / "a.npy", ROWS)
    (version := Version()).record([path])
    cached = {path: path.stat()}
    in_place(path)
    os.utime(path, (1, 1))
    with monkeypatch.context() as patch, pytest.raises(InputError, match="has changed"):
        patch.setattr(type(path), "stat", lambda it: cached.get(it) or os.stat(it))  # noqa: PTH116
        patch.setattr(os, "open", lambda it, *how, real=os.open: cached.clear() or real(it, *how))
        version.check()


def test_a_zarr_chunk_that_appears(tmp_path):
    array = zarr.create_array(tmp_path / "a.zarr", shape=(8, 2), dtype="i4", chunks=(4, 2))
    array[:4] = 1
    with open_input([tmp_path / "a.zarr"], InputOptions(), Group()) as source:
        array[4:] = 2
        with pytest.raises(InputError, match="c/1/0 has changed"):
            source.read(0, 8)


def test_a_file_that_changes_while_it_is_converted(tmp_path, monkeypatch):
    from hpcluster.store.inputs.formats import images

    def strips(path, n_lines, original=images._strips):
        yield from original(path, n_lines)
        path.write_bytes(path.read_bytes() + b"\0")

    monkeypatch.setattr(images, "_strips", strips)
    (tmp_path / "a.pgm").write_bytes(b"P5\n2 2\n255\n1234")
    with pytest.raises(InputError, match=r"a\.pgm has changed"):
        open_input([tmp_path / "a.pgm"], InputOptions(), Group()).__enter__()


def test_a_node_may_have_its_own_copy_of_the_input(tmp_path):
    save(path := tmp_path / "a.npy", ROWS)
    (version := Version()).record([path])
    os.utime(path, (1, 1))  # as the copy on another node would look
    version.adopt_local_copies()
    version.check()
    os.utime(path, (2, 2))
    with pytest.raises(InputError, match="has changed"):
        version.check()


MID_PASS = """
import os, sys
from hpcluster.cli.main import main
from hpcluster.shard.memory.disk import InputFile

mapped, original = [], InputFile.map

def map_and_change(self, offset, n_bytes):
    window = original(self, offset, n_bytes)
    mapped.append(offset)
    if mapped.count(offset) == 3 and os.path.getsize("a.npy") > 4096:
        os.truncate("a.npy", 4096)
    return window

InputFile.map = map_and_change
main()
"""


def test_a_streamed_file_cut_short_under_a_kernel(mpirun, tmp_path):
    np.save(tmp_path / "a.npy", np.random.default_rng(0).random((200_000, 4)))
    done = mpirun(2, "-c", MID_PASS, "kmeans", "a.npy", "-k", 3, "--memory", "1M", cwd=tmp_path)
    assert done.returncode == 2 and "a.npy: it has changed" in done.stderr, done
    assert not (tmp_path / "a.kmeans.h5").exists()


REBALANCED = """
import numpy as np
from hpcluster.cli.main import run
from hpcluster.core.parallel import world
from hpcluster.shard.balance import Balancer

rows = np.random.default_rng(0).random((60_000, 4))

def overwrite():
    np.lib.format.open_memmap("a.npy")[:] = rows[::-1]

for options in "", "--memory 1M", "--scale standard", "--scale standard --memory 1M":
    for change in (lambda: None), overwrite:
        def boundaries(self, blocks, n_samples):
            self.group.on_root(change)
            return [0, n_samples // 4, n_samples]

        Balancer.boundaries = boundaries
        world().on_root(lambda: np.save("a.npy", rows))
        status = run(f"kmeans a.npy -k 5 --max-iter 3 --overwrite --quiet {options}".split())
        world().on_root(lambda: print("status", status, flush=True))
"""


def test_rows_that_move_to_another_rank_are_never_of_a_later_version(mpirun, tmp_path):
    done = mpirun(2, "-c", REBALANCED, cwd=tmp_path)
    statuses = [line for line in done.stdout.splitlines() if line.startswith("status")]
    assert statuses == ["status 0", "status 2"] * 4, done
    assert all("a.npy" in line and "has changed" in line for line in done.stderr.splitlines())


def test_a_copy_that_keeps_whole_seconds_has_the_same_fingerprint(tmp_path, monkeypatch):
    monkeypatch.setattr("hpcluster.store.inputs.fingerprint._WHOLE_BYTES", 0)
    (path := tmp_path / "a").write_bytes(b"0123456789")
    found = []
    for nanoseconds in (5_250_000_000, 5_000_000_000, 6_000_000_000):
        os.utime(path, ns=(nanoseconds, nanoseconds))
        found.append(fingerprints([path], None))
    assert found[0][0] == found[1][0] != found[2][0]
    assert found[0][1] == "823e387e1eb0156a52de407c84dca219"  # as release 0.1.0 computes it
