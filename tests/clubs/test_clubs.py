"""CLUBS|| as a whole: what it finds, what it saves, and what it costs."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from reference import open_shard
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from benchmarks.clubs import mixtures
from hpcluster import CLUBS
from hpcluster.algorithms import ALGORITHMS
from hpcluster.clubs import fit as skeleton
from hpcluster.clubs.adaptive import regions
from hpcluster.clubs.tree import DROPPED, HALVED, MERGED
from hpcluster.core.errors import InputError
from hpcluster.core.monitor import Journal, Monitor
from hpcluster.core.parallel import Group
from hpcluster.source import ArraySource

BOTH_RULES = pytest.mark.parametrize("rules", ["adaptive", "paper"])
FOUR = mixtures.workload(4000, 3, 4, 0, seed=11)


def shard_of(rows, weights=None, group=None, **options):
    return open_shard(ArraySource(rows, weights), group, "clubs", **{"n_threads": 1} | options)


def label_rows(shard, model):
    """The rows' outlier scores."""
    return np.concatenate(shard.map(ALGORITHMS["clubs"].unpack(model).label))


def labels_in(shard):
    return np.concatenate([block.labels for block in shard.blocks])


def fit(rows, weights=None, monitor=None, **options):
    shard = shard_of(rows, weights, **options)
    shard.monitor = monitor
    return skeleton.fit_clubs(shard, shard.options, monitor), labels_in(shard)


def bits(model, labels):
    saved = (labels, model.centers, model.sizes, *model.arrays.values())
    return model.inertia, [np.asarray(values).tobytes() for values in saved]


def assert_near_the_best(truth, gap, **options):
    model, labels = fit(truth.rows, **options)
    assert len(model.sizes) == len(truth.means)
    best = adjusted_rand_score(truth.labels, truth.best_labels())
    assert adjusted_rand_score(truth.labels, labels) > best - gap


@pytest.fixture
def small_sample(monkeypatch):
    """A few thousand rows then take the path of millions."""
    monkeypatch.setattr("hpcluster.clubs.sample.SAMPLE_ROWS", 2000)


@pytest.mark.parametrize(("rules", "gap"), [("adaptive", 0.01), ("paper", 0.03)])
@pytest.mark.parametrize(("d", "k", "noise"), [(2, 2, 0), (2, 16, 0.1), (4, 8, 0), (16, 32, 0.1)])
def test_the_papers_workload(rules, gap, d, k, noise):
    assert_near_the_best(mixtures.workload(30_000, d, k, noise, seed=21), gap, rules=rules)


@pytest.mark.parametrize(("d", "k", "noise"), [(2, 10, 0.1), (8, 12, 0), (32, 4, 0.1), (64, 6, 0)])
def test_rotated_unequal_clusters(d, k, noise):
    assert_near_the_best(mixtures.rotated(15_000, d, k, noise, seed=22), 0.02)


@pytest.mark.parametrize(("d", "noise"), [(2, 0.1), (8, 0)])
def test_a_cluster_too_small_for_the_sample_is_found(d, noise):
    rows, speck = mixtures.with_speck(2_000_000, d, 8, noise, seed=23)
    model, labels = fit(rows)
    assert len(model.sizes) == 9
    assert (labels[speck] == 8).mean() > 0.9
    assert model.sizes[8] < 1.3 * len(speck)


def test_a_small_cluster_in_the_tail_of_a_large_one_is_found():
    truth = mixtures.workload(1_000_000, 16, 4, 0.1, seed=37)
    place = truth.means[0] + 2 * np.diag(truth.factors[0])  # 8σ away, where the large one wins
    truth.rows[:100] = np.random.default_rng(0).normal(place, 3, (100, 16))
    assert list(np.flatnonzero(fit(truth.rows)[1] == 4)) == list(range(100))


@pytest.mark.parametrize(("n", "d"), [(8000, 100), (6000, 1000)])
def test_noise_in_many_columns_is_no_cluster(n, d):
    truth = mixtures.workload(n, d, 5, 0.1, seed=24)
    model, labels = fit(truth.rows)
    assert len(model.sizes) == 5
    assert np.array_equal(labels < 0, truth.labels < 0)


def test_noise_that_stops_short_of_the_clusters_tails_is_still_noise():
    random = np.random.default_rng(25)
    centers = random.choice([-10.0, 10.0], (5, 8))
    blobs = np.repeat(centers, 2000, axis=0) + random.normal(size=(10_000, 8))
    model, labels = fit(np.vstack([blobs, random.uniform(-10, 10, (2000, 8))]))
    assert len(model.sizes) == 5
    assert (labels[10_000:] < 0).mean() > 0.99


def test_the_public_sets_of_compact_clusters(shared_data):
    names = "s1 s3 a1 a3 d31 r15 unbalance birch1 aggregation hepta tetra x1 z2 g2mg_*"
    folder, missed = shared_data / "battery", []
    paths = [path for name in names.split() for path in folder.glob(f"*/{name}.data.gz")]
    assert len(paths) == 15
    for path in paths:
        k = np.loadtxt(path.with_name(path.name.replace("data", "labels0"))).max()
        if len(fit(np.loadtxt(path))[0].sizes) != k:
            missed.append(path.name)
    assert missed == []


def test_sets_like_the_public_ones():
    exact = [
        len(fit(np.vstack(parts))[0].sizes) == len(parts) for _, parts in mixtures.compact_sets(26)
    ]
    assert np.mean(exact) >= 0.8


@pytest.mark.parametrize("shape", ["random", "exponential", "standard_cauchy", "normal"])
def test_one_cluster_of_any_shape_says_that_it_has_no_structure(shape):
    model, labels = fit(
        getattr(np.random.default_rng(27), shape)(size=(3000, 1 if "cauchy" in shape else 2))
    )
    assert len(model.sizes) == 1
    assert (labels == 0).mean() > 0.9
    assert not model.attributes["has_structure"]
    assert "no structure" in model.notes[0]


def extra_column(values):
    return lambda rows, random: np.column_stack([rows, values(rows, random)])


DISGUISES = {
    "tiny": lambda rows, random: rows * 1e-200,
    "huge": lambda rows, random: rows * 1e100,
    "offset": lambda rows, random: rows + 1e14,
    "unlike columns": lambda rows, random: rows * [1e-9, 1, 1e9],
    "rounded": lambda rows, random: np.rint(rows / 60),
    "bytes": lambda rows, random: (rows / 10).clip(0, 255).astype(np.uint8),
    "constant column": extra_column(lambda rows, random: np.full(len(rows), 7)),
    "dependent column": extra_column(lambda rows, random: rows.sum(axis=1)),
    "column of flags": extra_column(lambda rows, random: random.integers(2, size=len(rows))),
    "low rank": lambda rows, random: rows @ random.normal(size=(3, 60)),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_form_of_the_columns_does_not_matter(disguise):
    model, labels = fit(DISGUISES[disguise](FOUR.rows.astype(float), np.random.default_rng(28)))
    assert len(model.sizes) == 4
    assert adjusted_rand_score(FOUR.labels, labels) > 0.99


@BOTH_RULES
def test_stray_values_are_outliers_and_spoil_nothing(rules):
    rows = FOUR.rows.astype(float)
    rows[0, 0], rows[1, 1] = 1e30, -999_999
    model, labels = fit(rows, rules=rules)
    assert list(labels[:2]) == [-1, -1]
    assert adjusted_rand_score(FOUR.labels, labels) > 0.99
    assert np.abs(model.centers).max() < 2000


def test_a_few_exact_points_are_clusters():
    assert list(fit(np.repeat([[1.0], [5.0]], [300, 200], axis=0))[0].sizes) == [300, 200]


def test_weights_act_as_repeated_rows_do_and_have_no_unit():
    rows = FOUR.rows[:800]
    counts = np.random.default_rng(29).integers(1, 9, 800) * (FOUR.labels[:800] != 0)
    model, labels = fit(rows, counts.astype(float))
    repeated, their_labels = fit(np.repeat(rows, counts, axis=0))
    assert len(model.sizes) == len(repeated.sizes) == 3
    assert adjusted_rand_score(np.repeat(labels, counts), their_labels) > 0.99
    assert np.array_equal(fit(rows, counts * 2.0**-70)[1], labels)


@BOTH_RULES
def test_the_summary_belongs_to_the_labels(rules, small_sample):
    truth = mixtures.workload(20_000, 5, 6, 0.1, seed=30)
    rows, weights = truth.rows.astype(float), np.random.default_rng(0).uniform(0.5, 2, 20_000)
    model, labels = fit(truth.rows, weights, rules=rules)
    members = [labels == cluster for cluster in range(6)]
    centers = np.array([np.average(rows[own], 0, weights[own]) for own in members])
    assert list(model.sizes) == sorted(map(np.sum, members), reverse=True)
    assert model.attributes["n_outliers"] == (labels < 0).sum()
    np.testing.assert_allclose(model.centers, centers, rtol=1e-12)
    squares = np.square(rows - centers[labels]).sum(axis=1)
    assert model.inertia == pytest.approx((squares * weights)[labels >= 0].sum(), rel=1e-12)
    deviations = np.sqrt(np.diagonal(model.arrays["clubs/shapes/covariances"], 0, 1, 2))
    ratios = deviations / [rows[own].std(axis=0) for own in members]
    assert ratios.min() > 0.75
    assert ratios.max() < 1.25 or rules == "paper"  # whose ellipsoids are widened by the noise
    np.testing.assert_allclose(model.arrays["clubs/shapes/means"], centers, atol=15)


@BOTH_RULES
@pytest.mark.parametrize("d", [3, 50])
def test_new_rows_are_labelled_as_the_fitted_ones_were(rules, d):
    rows = mixtures.workload(5000, d, 4, 0.1, seed=31).rows
    model, labels = fit(rows, rules=rules)
    order = np.random.default_rng(0).permutation(5000)[:1234]
    shard = shard_of(rows[order], n_threads=3)
    scores = label_rows(shard, model)
    assert np.array_equal(labels_in(shard), labels[order])
    assert np.array_equal(scores > 0, labels[order] < 0)


@BOTH_RULES
def test_the_history_leads_from_the_blocks_to_the_clusters(rules, small_sample):
    rows = mixtures.with_speck(300_000, 4, 5, 0.01, seed=32)[0]
    model, labels = fit(rows, rules=rules)
    saved = {name.removeprefix("clubs/"): values for name, values in model.arrays.items()}
    parent, leaves = saved["blocks/parent"], saved["blocks/axis"] < 0
    assert (parent < 0).sum() == (2 if rules == "adaptive" else 1)
    sums = np.bincount(parent[parent >= 0], saved["blocks/size"][parent >= 0], len(parent))
    np.testing.assert_allclose(sums[~leaves], saved["blocks/size"][~leaves], atol=8)
    assert (saved["blocks/low"] >= saved["blocks/low"][parent])[parent >= 0].all()
    components = set(np.flatnonzero(leaves & (saved["blocks/size"] > 0)))
    for kind, kept, other in zip(
        *(saved[f"history/{it}"] for it in ("kind", "kept", "other")), strict=True
    ):
        assert kind == DROPPED or kept in components
        assert (other in components) == (kind != HALVED)
        components ^= {other} if kind in (MERGED, HALVED, DROPPED) else set()
    assert components == set(saved["mixture/numbers"])
    assert set(saved["blocks/cluster"]) == set(labels)


@BOTH_RULES
def test_threads_and_storage_change_no_bit(rules, small_sample):
    rows = mixtures.rotated(30_000, 6, 5, 0.05, seed=33).rows
    weights = np.random.default_rng(0).exponential(size=30_000)
    expected = bits(*fit(rows, weights, rules=rules))
    assert bits(*fit(rows, weights, rules=rules, n_threads=3)) == expected
    dense, stored = (CLUBS(rules=rules).fit(it) for it in (rows, sparse.csr_array(rows)))
    assert np.array_equal(dense.labels_, stored.labels_)


def test_ranks_change_no_bit(mpirun):
    done = mpirun(3, "-m", "mpi4py", "-m", "tests.clubs.ranks_clubs")
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the same") == 9


class Notebook(Journal):
    def __init__(self, pages=()):
        self.pages = dict(pages)

    def recall(self, key):
        return self.pages.get(key)

    def keep(self, key, state):
        self.pages[key] = state


@BOTH_RULES
def test_a_fit_resumes_after_any_phase(rules, small_sample):
    rows, whole = mixtures.with_speck(200_000, 3, 4, 0.01, seed=34)[0], Notebook()
    expected = bits(*fit(rows, monitor=Monitor(journal=whole), rules=rules))
    assert len(whole.pages) == 5
    for count in range(1, 6):
        journal = Notebook(list(whole.pages.items())[:count])
        assert bits(*fit(rows, monitor=Monitor(journal=journal), rules=rules)) == expected


class CountingGroup(Group):
    def _reduce(self, values, operation):
        self.n_messages += 1
        return values


def test_rounds_do_not_grow_with_k():
    rounds = []
    for k in 4, 64:
        shard = shard_of(mixtures.workload(20_000, 8, k, 0.1, seed=35).rows, group=CountingGroup())
        assert len(skeleton.fit_clubs(shard, shard.options).sizes) == k
        rounds.append(shard.group.n_messages)
    assert 0 < rounds[1] <= rounds[0]


def test_a_streamed_input_is_read_at_most_four_times():
    class Counted(ArraySource):
        in_memory, n_read = False, 0

        def read(self, start, stop):
            self.n_read += stop - start
            return super().read(start, stop)

        def locate(self, start, stop):
            return None

    source = Counted(mixtures.with_speck(1_000_000, 4, 4, 0.01, seed=36)[0])
    shard = open_shard(source, Group(), "clubs", memory=1 << 20, n_threads=1)
    assert shard.streamed
    assert len(skeleton.fit_clubs(shard, shard.options).sizes) == 5
    shard.close()
    assert source.n_read <= 4_000_000


@BOTH_RULES
@settings(max_examples=25)
@given(
    arrays.arrays(
        np.float64,
        st.tuples(st.integers(1, 60), st.sampled_from([1, 2, 5, 40])),
        elements=st.floats(-1e60, 1e60) | st.integers(0, 2).map(float),
    )
)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_finite_rows_give_a_consistent_result(rules, rows):
    model, labels = fit(rows, rules=rules)
    assert list(model.sizes) == list(np.bincount(labels[labels >= 0])) != []
    assert model.sizes.all()
    assert np.isfinite(model.centers).all()
    shard = shard_of(rows)
    label_rows(shard, model)
    assert np.array_equal(labels_in(shard), labels)


def test_what_cannot_be_clustered_is_refused():
    with pytest.raises(InputError, match="no rows to cluster"):
        fit(np.ones((5, 2)), np.zeros(5))
    with pytest.raises(InputError, match="5,000 columns"):
        fit(np.ones((3, 5000)))


def test_a_search_by_regions_resumes_with_those_that_are_left(small_sample, monkeypatch):
    monkeypatch.setattr(regions, "_MOST_CLUSTERS", 32)
    rows, whole = mixtures.crowd(150, 2, 60, 0.1, seed=1)[0], Notebook()
    expected = bits(*fit(rows, monitor=Monitor(journal=whole)))
    searched = [key for key in whole.pages if "region" in key]
    calls, search = [], regions._search
    monkeypatch.setattr(regions, "_search", lambda *given: calls.append(1) or search(*given))
    journal = Notebook(list(whole.pages.items())[: list(whole.pages).index(searched[3])])
    assert bits(*fit(rows, monitor=Monitor(journal=journal))) == expected
    assert len(calls) == len(searched) - 3
