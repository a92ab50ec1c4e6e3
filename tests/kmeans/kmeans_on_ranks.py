"""Prints a digest of several fits, which must not depend on how many ranks run this."""

import hashlib

import numpy as np
from reference import blobs, open_shard

from hpcluster.core.parallel import world
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.source import ArraySource


def digest(group, n_threads=1):
    rows, _ = blobs(60_000, 5, 9, spread=0.1)
    weights = np.random.default_rng(0).random(len(rows))
    far = np.concatenate([rows[:4], np.full((2, 5), 1e5)])
    found = hashlib.sha256()
    for n, weighted, init in (
        (60_000, True, "parallel"),
        (900, True, "parallel"),
        (6000, False, "k-means++"),
        (6000, False, "random"),
        (6000, False, far),
    ):
        # Uneven shares, with none at all for the second rank.
        cuts = np.sort(np.random.default_rng(group.size).integers(n, size=group.size + 1))
        cuts[0], cuts[-1] = 0, n
        cuts[2:-1][:1] = cuts[1]
        own = slice(int(cuts[group.rank]), int(cuts[group.rank + 1]))
        source = ArraySource(rows[own], weights[own] if weighted else None, own.start, n)
        options = {"n_clusters": 6, "init": init, "seed": 5, "max_iter": 4, "n_threads": n_threads}
        model = fit_kmeans(shard := open_shard(source, group, **options), shard.options)
        for part in group.gather_all(shard.map(lambda block: block.labels.tobytes())):
            found.update(b"".join(part))
        found.update(model.centers.tobytes() + model.inertia.hex().encode())
    return found.hexdigest()


if __name__ == "__main__":
    found = digest(group := world(), n_threads=1 + group.rank % 2)
    if group.rank == 0:
        print(found)
