"""Clusters of any shape and number, wide rows, and awkward columns."""

import numpy as np
import pytest
from reference import open_shard
from scipy.sparse import csgraph, csr_array
from scipy.spatial import KDTree
from sklearn.datasets import load_breast_cancer, load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.clubs import mixtures, shapes
from hpcluster import CLUBS
from hpcluster.clubs.adaptive import regions
from hpcluster.clubs.adaptive.graph import build_graph
from hpcluster.clubs.adaptive.louvain import Edges
from hpcluster.clubs.adaptive.search import Search
from hpcluster.clubs.sample import Draw, PointSample
from hpcluster.clubs.tree import Boxes
from hpcluster.core.parallel import Group
from hpcluster.kernels.clubs import graphs
from hpcluster.source import ArraySource


def labels_of(rows, **options):
    return CLUBS(n_threads=1, **options).fit_predict(rows)


def assert_found(rows, truth, least=0.98, **options):
    labels = labels_of(rows, **options)
    assert labels.max() == truth.max()
    assert adjusted_rand_score(truth[truth >= 0], labels[truth >= 0]) > least
    return labels


def blobs(n, d, k, seed=0):
    random = np.random.default_rng(seed)
    truth = random.integers(k, size=n)
    return random.normal(0, 8, (k, d))[truth] + random.normal(size=(n, d)), truth


def graph_of(points):
    shard = open_shard(ArraySource(points), Group(), "clubs", n_threads=2)
    sample = PointSample(Draw(points, np.ones(len(points)), np.arange(len(points))), shard, 0)
    return build_graph(sample, len(points), np.ones(points.shape[1]))


@pytest.mark.parametrize(("n", "d"), [(25, 1), (700, 2), (1100, 9)])
def test_the_graph_has_the_true_neighbours_and_their_least_spanning_tree(n, d):
    graph = graph_of(np.random.default_rng(n).normal(size=(n, d)))
    k = graph.neighbours.shape[1]
    distances, neighbours = KDTree(graph.points).query(graph.points, k + 1)
    assert np.array_equal(graph.neighbours, neighbours[:, 1:])
    np.testing.assert_allclose(graph.distances, distances[:, 1:])
    cores, ends, lengths = graph.distances[:, 2].copy(), np.empty((n, 2), np.int64), np.empty(n)
    edges = graph.neighbours, graph.distances
    assert graphs.spanning_forest(*edges, cores, np.arange(n), ends, lengths) == n - 1
    reaches = np.maximum(np.maximum(graph.distances, cores[:, None]), cores[graph.neighbours])
    matrix = csr_array((reaches.ravel(), graph.neighbours.ravel(), np.arange(n + 1) * k))
    assert lengths[: n - 1].sum() == pytest.approx(csgraph.minimum_spanning_tree(matrix).sum())


@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.parametrize(
    "kind",
    [
        "concentric rings",
        "exact circles",
        "linked rings",
        "frame and panes",
        "bridged discs",
        "shell and core",
        "ring round two bells",
        "bells beside curves",
    ],
)
def test_shapes_are_followed_and_bells_stay_apart(kind, noise):
    assert_found(*shapes.draw(kind, 100, 3000, noise), least=0.95)


@pytest.mark.parametrize(("seed", "n"), [(5, 0), (2, 100_000)])
def test_patches_that_a_dense_line_joins_stay_apart(seed, n):
    assert_found(
        *shapes.draw("patches on a wire", seed, n), least=0.9
    )  # the line has no true border


def test_chance_necks_do_not_divide_long_bands():
    assert_found(*shapes.draw("waves", 1, 200_000))


def test_bells_that_cross_are_two():
    truth = np.arange(1000) % 2
    rows = np.random.default_rng(0).normal(size=(1000, 2)) * np.array([[1, 0.1], [0.1, 1]])[truth]
    assert_found(rows, truth, least=0.7)  # their common centre is anyone's guess


def test_a_dense_class_and_a_diffuse_one_with_no_dip_between_them():
    assert (
        adjusted_rand_score(load_breast_cancer().target, labels_of(load_breast_cancer().data)) > 0.6
    )


@pytest.mark.parametrize("d", [3, 12, 24])
def test_one_skewed_cloud_stays_one(d):
    random = np.random.default_rng(d)
    rows = random.normal(size=(1500, d)) + random.normal(size=(1500, 1))
    assert labels_of(np.exp(0.3 * rows)).max() == 0


def test_contracting_a_graph_adds_up_its_edges():
    random = np.random.default_rng(0)
    neighbours, chosen = (
        random.integers(50, size=(50, 6), dtype=np.int32),
        random.random((50, 6)) < 0.7,
    )
    dense = np.zeros((50, 50), int)
    np.add.at(dense, (np.nonzero(chosen)[0], neighbours[chosen]), 1)
    members = np.eye(7, dtype=int)[communities := np.arange(50) % 7]
    expected = members.T @ (dense + dense.T) @ members
    edges = Edges.both_ways(neighbours, chosen)
    starts, others, weights, degrees = edges.contracted(communities)
    assert np.array_equal(csr_array((weights, others, starts)).toarray(), expected)
    assert np.array_equal(degrees, expected.sum(axis=1))
    assert edges.quality(communities)[0] == pytest.approx(1 - expected.trace() / expected.sum())


def test_curves_that_one_gaussian_straddles_are_divided():
    assert_found(*shapes.draw("evenly drawn curves", 100, 600))


@pytest.mark.parametrize("n", [2000, 300_000])
def test_rings_are_found_at_any_size(n):
    assert_found(*shapes.draw("concentric rings", 101, n), least=0.995)


@pytest.mark.parametrize("d", [2, 8])
def test_crowded_data_is_searched_region_by_region(d, monkeypatch):
    monkeypatch.setattr("hpcluster.clubs.sample.SAMPLE_ROWS", 2000)
    monkeypatch.setattr(regions, "_MOST_CLUSTERS", 32)
    labels = assert_found(*mixtures.crowd(150, d, 60, 0.1, seed=1), least=0.97)
    assert 0.06 < (labels < 0).mean() < 0.11


def test_a_plain_crowd_is_never_merged_as_a_whole(monkeypatch):
    monkeypatch.setattr(regions, "_MOST_CLUSTERS", 32)
    monkeypatch.setattr("hpcluster.clubs.adaptive.search._GRAPH_POINTS", 500)
    monkeypatch.setattr("hpcluster.clubs.adaptive.rules.MOST_COMPONENTS", 64)
    rows, truth = mixtures.crowd(100, 3, 50, 0, seed=1)
    sizes, merge = [], Search.merge
    monkeypatch.setattr(
        Search, "merge", lambda it, *a: sizes.append(it.sample.total) or merge(it, *a)
    )
    assert_found(rows, truth)
    assert max(sizes) < len(rows) / 2


@pytest.mark.parametrize("tied", [0, 0.8])
def test_regions_are_of_like_size(tied):
    points = np.random.default_rng(0).exponential(size=(4000, 2))
    points[: int(tied * len(points)), 0] = -9
    boxes, leaves = Boxes.root(points.min(axis=0), points.max(axis=0)), np.zeros(4000, np.int32)
    pieces = regions._cut(boxes, 0, points, np.ones(2), 32)
    boxes.route(points, leaves)
    assert len(pieces) == 32
    assert np.bincount(leaves).max() < 2 * len(points) / 32


def test_clusters_that_a_region_cuts_are_joined_again(monkeypatch):
    monkeypatch.setattr("hpcluster.clubs.sample.SAMPLE_ROWS", 3000)
    monkeypatch.setattr(regions, "_MOST_CLUSTERS", 16)
    rows, truth = mixtures.crowd(100, 2, 80, 0.05, seed=2)
    large = np.random.default_rng(0).normal(np.add(rows.mean(axis=0), [0, 200]), 12, (6000, 2))
    estimator = CLUBS(n_threads=1).fit(np.vstack([rows, large]))
    assert estimator.n_clusters_ == 101
    assert (estimator.labels_[len(truth) :] == 0).mean() > 0.95
    mixture = estimator._result.model.arrays["clubs/mixture/clusters"]
    assert (mixture == 0).sum() > 1


def test_handwritten_digits_give_one_answer_for_any_seed():
    rows, truth = load_digits(return_X_y=True)
    first, second = (labels_of(rows, random_state=seed) for seed in (0, 1))
    assert adjusted_rand_score(truth, first) > 0.8
    assert adjusted_rand_score(first, second) > 0.9


def test_one_wide_cloud_has_no_communities():
    random = np.random.default_rng(0)
    rows = random.standard_t(6, (2500, 60)) / np.arange(1, 61)
    assert labels_of(rows).max() == 0


@pytest.mark.parametrize(("n", "d"), [(300, 16), (300, 23), (300, 32), (150, 20)])
def test_small_clusters_in_many_columns(n, d):
    labels = assert_found(*make_blobs(n, d, centers=10, random_state=d))
    assert labels.min() == 0


@pytest.mark.parametrize("share", [0.2, 0.5, 0.8])
def test_a_common_value_with_no_gap_beside_it_divides_nothing(share):
    (rows, truth), random = blobs(3000, 4, 5), np.random.default_rng(1)
    more = random.exponential(size=(3000, 3)) * (random.random((3000, 3)) > share)
    assert_found(np.hstack([rows, more]), truth)


def test_a_common_value_beside_a_gap_is_a_cluster():
    random = np.random.default_rng(2)
    truth = random.integers(2, size=2000)
    assert_found(random.normal([0, 10], 1, (2000, 2)) * np.c_[np.ones(2000), truth], truth)


def test_two_exact_points_and_a_stray():
    labels = labels_of(np.repeat([[0, 0], [1, 1], [20, 20]], [501, 500, 1], axis=0))
    assert list(labels) == [0] * 501 + [1] * 500 + [-1]


def test_the_published_rules_take_whole_numbers():
    rows, truth = blobs(60_000, 3, 4)
    rows[:, 0] = np.rint(rows[:, 0])
    assert_found(rows, truth, rules="paper")


def test_small_clusters_join_a_neighbour_or_the_noise():
    random = np.random.default_rng(3)
    places = [(0, 0), 1, 3000], [(30, 0), 1, 2000], [(2.8, 0), 0.1, 150], [(15, 20), 0.3, 100]
    rows = np.vstack([random.normal(at, sigma, (n, 2)) for at, sigma, n in places])
    assert labels_of(rows).max() == labels_of(rows, min_cluster_size=100).max() == 3
    labels = labels_of(rows, min_cluster_size=500)
    assert labels.max() == 1
    assert list(labels[5000:]) == [0] * 150 + [-1] * 100
    assert labels_of(rows, min_cluster_size=10**6).max() == 0


def test_a_heavy_row_in_the_noise_is_no_cluster():
    rows = mixtures.crowd(20, 2, 300, 0.2, seed=3)[0]
    weights = np.random.default_rng(3).lognormal(0, 1, len(rows))
    assert CLUBS(n_threads=1).fit(rows, sample_weight=weights).n_clusters_ == 20


def test_a_lattice_is_one_patch_and_not_many_lines():
    random = np.random.default_rng(4)
    cells = np.indices((25, 30)).reshape(2, -1).T
    rows = random.normal(np.vstack([cells, np.add(cells, [28, 0])]), 0.03)
    assert_found(rows, np.repeat([0, 1], len(cells)))


@pytest.mark.parametrize("seed", [7000, 7008, 7013])
def test_long_parallel_bands_stay_apart(seed):
    assert_found(*shapes.draw("long stripes", seed, noise=0.08 * (seed % 3 == 0)), least=0.9)


def test_regions_full_of_touching_bells_make_no_outliers():
    random, (across, up) = np.random.default_rng(0), np.indices((36, 36)).reshape(2, -1)
    centers = 5 * np.column_stack([across + up % 2 / 2, 0.866 * up]) @ [[0.8, 0.6], [-0.6, 0.8]]
    centers += random.uniform(-0.4, 0.4, centers.shape)
    assert (labels_of(random.normal(np.repeat(centers, 200, axis=0))) < 0).mean() < 0.002
