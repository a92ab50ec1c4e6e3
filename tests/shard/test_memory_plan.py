"""Budgets, the plan that follows from them, and --dry-run."""

import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference import open_shard

from hpcluster.core.errors import InputError
from hpcluster.core.parallel import Group
from hpcluster.options.resources import size
from hpcluster.shard.memory import limits, plan
from hpcluster.source import ArraySource
from hpcluster.store.inputs.direct.dense import DenseSource
from hpcluster.store.workload import Workload

GB = 1 << 30


class Node(Group):
    """One of four ranks on a node."""

    def gather_on_node(self, item):
        return [item] * 4


@pytest.fixture(autouse=True)
def outside_slurm(monkeypatch):
    for name in "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU":
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    "text, n_bytes",
    [("4G", 4 * GB), ("1.5g", 3 * GB // 2), ("512 MiB", GB // 2), ("2KB", 2048), ("77", 77)],
)
def test_sizes(text, n_bytes):
    assert size(text) == n_bytes


@pytest.mark.parametrize(
    "words", [("--memory", "lots"), ("--memory", "0"), ("--checkpoint-every", "nan")]
)
def test_bad_amounts_are_refused(cli, words):
    ran = cli("kmeans", *words)
    assert ran.returncode == 2 and words[0][2:] in ran.stderr


@pytest.mark.parametrize(
    "line, files",
    [
        ("0::/job/step", {"job/memory.max": "3000000", "job/step/memory.max": "max"}),
        ("0::/", {"memory.max": "9000000", "memory.high": "3000000"}),
        ("4:memory:/docker/abc\n3:cpu:/", {"memory/memory.limit_in_bytes": "3000000"}),
    ],
)
def test_a_containers_limit_is_found(tmp_path, line, files):
    texts = {"proc/self/cgroup": line} | {f"sys/fs/cgroup/{name}": files[name] for name in files}
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(limits.node_limits(tmp_path)) == (3_000_000, "the container's or job's limit")


@pytest.mark.parametrize(
    "variables",
    [{"SLURM_MEM_PER_NODE": "1600"}, {"SLURM_MEM_PER_CPU": "200", "SLURM_CPUS_ON_NODE": "8"}],
)
def test_slurms_limit_is_shared_by_the_ranks_of_a_node(monkeypatch, variables):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    budget = limits.find_budget(Node())
    assert 50 << 20 < budget.n_bytes < (400 << 20) - limits.PROCESS_BYTES
    assert "SLURM" in budget.origin and "4 ranks" in budget.origin
    assert limits.find_budget(Node(), 1 << 20).n_bytes == 1 << 20
    assert limits.find_budget(Node(), 100 * GB).n_bytes == budget.n_bytes


@given(st.integers(1, 10**6), st.integers(1, 9), st.integers(1, 10**5), st.integers(1000, 10**6))
def test_ranks_and_blocks_cover_every_row_once(n, n_ranks, chunk, most):
    source = Workload(n, 3, 1)
    source.chunk_rows = chunk
    length = plan.block_rows(source, n, 2, 8, most)
    shares = [plan.own_rows(source, rank, n_ranks) for rank in range(n_ranks)]
    spans = [span for share in shares for span in plan.spans(share, length)]
    assert (spans[0].start, spans[-1].stop) == (0, n)
    assert all(one.stop == other.start for one, other in pairwise(spans))
    assert all(0 < len(span) <= most for span in spans)
    assert chunk > most or length % chunk == 0


def test_a_k_that_cannot_fit_is_refused_before_any_row_is_read():
    source = Workload(10**7, 10**5, 1)
    source.read = None
    with pytest.raises(InputError, match=r"n_clusters=1000000: .* TiB .*smaller k"):
        open_shard(source, Group(), n_clusters=10**6)
    with pytest.raises(InputError, match="a larger --memory"):
        open_shard(source, Group(), n_clusters=40, init="random", memory=1 << 20, n_threads=1)
    held = ArraySource(np.broadcast_to(np.float32(0), (10**7, 10**5)))
    with pytest.raises(InputError, match="smaller k"):
        open_shard(held, Group(), n_clusters=10**6)


def test_a_dry_run_reads_no_row_and_writes_nothing(cli, tmp_path, monkeypatch):
    np.lib.format.open_memmap(tmp_path / "big.npy", "w+", np.float32, (10**6, 16))
    monkeypatch.setattr(DenseSource, "read", None)
    ran = cli("kmeans", "big.npy", "-k", 5, "--dry-run", "--memory", "20M", "--threads", 3)
    assert ran.returncode == 0
    for fact in "ranks: 1", "hosts:", "threads: 3", "MPI", "1,000,000 rows x 16", "20 MiB":
        assert fact in ran.stdout
    assert "streamed" in ran.stdout
    facts = json.loads(cli("clubs", "big.npy", "--dry-run", "--json").stdout)
    assert (facts["streamed"], facts["memory"]["rows"]) == (False, 64 * 10**6)
    assert [path.name for path in tmp_path.iterdir()] == ["big.npy"]


def test_a_dry_run_does_not_convert_a_table(cli, tmp_path, monkeypatch):
    pytest.importorskip("pyarrow")
    (tmp_path / "t.csv").write_text("a,b\n1,2\n3,4\n")
    monkeypatch.setattr("hpcluster.store.inputs.converted.copies.write_hdf5", None)
    ran = cli("kmeans", "t.csv", "-k", 2, "--dry-run")
    assert ran.returncode == 0 and "x 2 columns" in ran.stdout and "rows a rank" in ran.stdout
