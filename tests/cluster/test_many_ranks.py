"""What a rank receives hardly grows with the number of ranks, in a simulation."""

import pytest
from simulated import fit_on, growth

from hpcluster.store.workload import Workload

FEW, MANY = 4, 36
MOST_BYTES_A_RANK = 400  # a pickled pair of small arrays


@pytest.mark.parametrize(
    "name, n_samples, n_features, options",
    [
        ("kmeans", 72, 20_000, {"n_clusters": 2, "init": "random"}),
        ("kmeans", 3000, 100, {"n_clusters": 30}),
        ("kmeans", 1500, 100, {"n_clusters": 320, "effort": "quick"}),
        ("clubs", 3000, 16, {}),
    ],
)
def test_messages_do_not_grow_with_the_ranks(name, n_samples, n_features, options):
    source = Workload(n_samples, n_features, 2)
    (centers, few), (again, many) = (fit_on(it, source, name, **options) for it in (FEW, MANY))
    rates = growth(few, many, MANY - FEW)
    assert again == centers and len(rates) > 5
    assert {place: rate for place, rate in rates.items() if rate > MOST_BYTES_A_RANK} == {}
