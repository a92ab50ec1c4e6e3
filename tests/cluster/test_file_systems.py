"""Locks and shared writes, on stand-ins that behave as the documents of GPFS and NFS say."""

import os
import resource
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from reference import blobs
from trials import bits

from hpcluster.core import locks
from hpcluster.core.errors import InputError
from hpcluster.core.parallel import world
from hpcluster.store.inputs.open import InputOptions, open_input
from hpcluster.store.outputs import slabs
from hpcluster.store.outputs.output import Output

HOLD = """
import sys
from pathlib import Path
from hpcluster.core.locks import lock_file
with lock_file(Path(sys.argv[1])):
    print("held", flush=True)
    sys.stdin.read()
"""
PAGE = 4096


def test_a_lock_keeps_other_processes_out_until_its_holder_dies(tmp_path, child_environment):
    path = tmp_path / "a.lock"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, path], env=child_environment, **pipes) as it:
        assert it.stdout.readline() == b"held\n"
        assert not locks.is_abandoned(path)
        with pytest.raises(locks.Busy, match=f"process {it.pid} on "), locks.lock_file(path):
            pass
        threading.Timer(0.1, it.kill).start()
        with locks.lock_file(path, patience=20):
            assert it.wait() == -9
    assert not path.exists()


def test_looking_at_our_own_lock_does_not_drop_it(tmp_path, launch):
    with locks.lock_file(path := tmp_path / "a.lock"):
        assert not locks.is_abandoned(path)
        with pytest.raises(locks.Busy), locks.lock_file(tmp_path / "." / "a.lock"):
            pass
        assert f"Busy: process {os.getpid()}" in launch(sys.executable, "-c", HOLD, path).stderr


def test_another_node_s_partial_file_is_never_removed(tmp_path, monkeypatch):
    """Where locks stay within a node, the lock of a running job elsewhere can be taken."""
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr("socket.gethostname", lambda: "node2")
        with Output(tmp_path / "r.h5").temporary():
            theirs = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for path, content in theirs.items():
        path.write_bytes(content)
    Output(tmp_path / "r.h5").write_bytes(b"ours")
    assert set(tmp_path.iterdir()) == {*theirs, tmp_path / "r.h5"} and len(theirs) == 2


def fill(group, path, n_pieces=16, n_rows=300):
    """The ranks write 1, 2, 3 and so on, from several threads. Returns what the file holds."""
    output = Output(path, group)

    def visit_all(visit):
        with group.together(), ThreadPoolExecutor(4) as pool:
            return list(pool.map(visit, mine))

    mine = [(group.rank * n_pieces + piece) * n_rows for piece in range(n_pieces)]
    with output.writing() as partial:
        group.on_root(lambda: os.truncate(partial, 4 * group.size * n_pieces * n_rows))
        slab = slabs.Slab(0, np.dtype("<i4"), 4)
        slabs.fill_slabs(
            output, partial, [slab], mine, visit_all, lambda at: (at, [at + 1 + np.arange(n_rows)])
        )
    return np.fromfile(path, "<i4")


@pytest.fixture
def common_path(tmp_path):
    return world().broadcast(tmp_path / "r.h5")


@pytest.mark.mpi
def test_every_write_is_locked_through_one_descriptor(common_path, monkeypatch):
    locked, written, pwrite = [], [], os.pwrite

    def watched(descriptor, data, offset):
        written.append((descriptor, offset, len(data)) in locked)
        return pwrite(descriptor, data, offset)

    monkeypatch.setattr(slabs, "try_lock", lambda file, *at: locked.append((file.fileno(), *at)))
    monkeypatch.setattr(os, "pwrite", watched)
    labels = fill(world(), common_path)
    assert (labels == 1 + np.arange(len(labels))).all()
    assert written == [True] * 16 and len({it[0] for it in locked}) == 1


@pytest.mark.mpi(min_size=2)
def test_labels_that_a_neighbour_s_stale_page_zeroed_are_written_again(common_path, monkeypatch):
    group, fsync = world(), os.fsync

    def write_whole_pages_back(descriptor):
        if group.rank == 1:
            first = 4 * 16 * 300
            os.pwrite(descriptor, bytes(first % PAGE), first - first % PAGE)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", write_whole_pages_back)
    labels = fill(group, common_path)
    assert (labels == 1 + np.arange(len(labels))).all()


@pytest.mark.mpi(min_size=2)
def test_a_file_system_that_loses_writes_gets_no_result(common_path, monkeypatch):
    monkeypatch.setattr(os, "pwrite", lambda descriptor, data, offset: len(data))
    with pytest.raises(InputError, match="gives back other bytes"):
        fill(world(), common_path)
    assert not common_path.exists()


def test_a_quota_on_scratch_means_decoding_again(cli):
    """A limit on the size of files stands in for a quota, which free space does not show either."""
    np.save("in.npy", blobs(60_000, 16, 4)[0])
    words = "kmeans", "in.npy", "-k", 4, "--scale", "standard", "--memory", "6M", "--no-sample"
    assert cli(*words, "-o", "free.h5").returncode == 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, limits[1]))
    try:
        ran = cli(*words, "-o", "limited.h5")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert ran.returncode == 0 and "stream" in ran.stderr, ran.stderr
    assert bits("limited.h5") == bits("free.h5")


@pytest.mark.mpi(min_size=2)
def test_converted_input_with_a_node_s_own_scratch(common_path, monkeypatch):
    """The other ranks cannot open what lies in a folder named local."""
    group, table, real_open = world(), common_path.with_name("in.csv"), Path.open
    scratch = common_path.with_name("local")
    group.on_root(lambda: (table.write_text("1,2\n3,4\n"), scratch.mkdir()))

    def open_elsewhere(path, *more):
        return real_open(
            path.parent / "absent" / "file" if scratch in path.parents else path, *more
        )

    if group.rank:
        monkeypatch.setattr(Path, "open", open_elsewhere)
    monkeypatch.chdir(table.parent)
    with open_input([table], InputOptions(scratch=scratch), group) as source:
        assert source.read(0, 2).tolist() == [[1, 2], [3, 4]] and not list(scratch.iterdir())
        group.meet()

    monkeypatch.chdir(scratch)
    monkeypatch.setattr("h5py.File", None)  # the refusal must come before any converting
    opening = open_input([table], InputOptions(scratch=scratch), group)
    with pytest.raises(InputError, match="all nodes share with --scratch"), opening:
        pass
