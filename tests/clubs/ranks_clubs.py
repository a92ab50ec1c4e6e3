"""Run by test_clubs.py on three ranks: unequal shares, one of them empty, against one rank."""

import numpy as np
from reference import open_shard
from sklearn.datasets import load_digits

from benchmarks.clubs import mixtures, shapes
from hpcluster.clubs import fit as skeleton
from hpcluster.clubs import sample
from hpcluster.clubs.adaptive import regions
from hpcluster.core.parallel import Group, world
from hpcluster.source import ArraySource

sample.SAMPLE_ROWS = 2000
regions._MOST_CLUSTERS, regions.VALUES_AT_ONCE = 32, 1 << 14
DIGITS = load_digits().data[:900]


def bits(group, rows, weights, start, stop, rules):
    weights = None if weights is None else weights[start:stop]
    source = ArraySource(rows[start:stop], weights, start, len(rows))
    shard = open_shard(source, group, "clubs", rules=rules, n_threads=1 + group.rank)
    model = skeleton.fit_clubs(shard, shard.options)
    mine = b"".join(block.labels.tobytes() for block in shard.blocks)
    saved = (model.centers, model.sizes, *model.arrays.values())
    return b"".join(group.gather_all(mine)), model.inertia, [it.tobytes() for it in saved]


everyone, random = world(), np.random.default_rng(0)
speck = mixtures.with_speck(300_000, 4, 5, 0.01, seed=32)[0]
for rows, weights, rules in (
    (speck, None, "adaptive"),
    (speck[:20_000], random.exponential(size=20_000), "paper"),
    (np.rint(mixtures.rotated(5000, 3, 4, 0, seed=1).rows / 20), random.random(5000), "adaptive"),
    (mixtures.workload(5000, 70, 3, 0.1, seed=2).rows, None, "adaptive"),
    (shapes.draw("evenly drawn curves", 0, 600, 0.05)[0], None, "adaptive"),
    (mixtures.crowd(150, 2, 60, 0.1, seed=1)[0], None, "adaptive"),
    (mixtures.workload(300, 600, 3, 0, seed=2).rows, None, "adaptive"),
    (DIGITS, None, "adaptive"),
    (np.repeat(random.random((300, 2)), 4, axis=0), None, "adaptive"),
):
    ends = 0, len(rows) // 7, len(rows) // 7, len(rows)
    shared = bits(everyone, rows, weights, *ends[everyone.rank : everyone.rank + 2], rules)
    if everyone.rank == 0:
        assert shared == bits(Group(), rows, weights, 0, len(rows), rules)
        print("the same")
