"""The report's sample is bounded, and misses no cluster unless there are very many."""

import numpy as np
import pytest
import reference

from hpcluster.shard.stratified import draw_sample


@pytest.mark.parametrize(("k", "d", "n_clusters_seen"), [(900, 2048, 900), (14_000, 2, 4667)])
def test_the_sample_does_not_grow_with_the_clusters(k, d, n_clusters_seen):
    rows = np.random.default_rng(0).random((3 * k, d), np.float32)
    shard, labels = reference.shard_of(rows), np.arange(3 * k, dtype=np.int32) % k
    for block in shard.blocks:
        block.labels[:] = labels[block.first : block.first + block.n_rows]
    sample = draw_sample(shard, np.bincount(labels), seed=0)
    assert len(np.unique(sample.labels)) == n_clusters_seen
    assert len(sample.labels) <= 6000
    assert np.array_equal(sample.labels, labels[sample.numbers])
    assert np.array_equal(sample.rows, rows[sample.numbers])
