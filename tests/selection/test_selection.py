"""Choosing k: the scores against scikit-learn's, and the choice against the truth."""

import json

import h5py
import numpy as np
import pytest
import reference
from samples import STRAYS, blobs_with_strays, topics
from scipy import sparse
from sklearn import metrics

from hpcluster import KMeans
from hpcluster.core.errors import InputError
from hpcluster.store.workload import Workload


def chosen_row(model):
    at = model.selection_["k"].tolist().index(model.n_clusters_)
    return {name: values[at] for name, values in model.selection_.items()}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan"])
@pytest.mark.parametrize("weighted", [False, True])
def test_scores_equal_scikit_learns(metric, weighted):
    rows = reference.blobs(700, 5, 4, spread=0.1, dtype=float)[0] - 100
    rows /= np.linalg.norm(rows, axis=1, keepdims=True) if metric == "cosine" else 1
    counts = np.random.default_rng(0).integers(1, 4, 700) if weighted else np.ones(700, int)
    model = KMeans(range(2, 7), metric=metric, random_state=0)
    model.fit(rows, sample_weight=counts if weighted else None)
    given, row = (np.repeat(rows, counts, 0), np.repeat(model.labels_, counts)), chosen_row(model)
    assert row["calinski_harabasz"] == pytest.approx(metrics.calinski_harabasz_score(*given), 1e-9)
    assert row["davies_bouldin"] == pytest.approx(metrics.davies_bouldin_score(*given), 1e-7)
    assert row["silhouette"] == pytest.approx(metrics.silhouette_score(*given, metric=metric), 1e-7)
    assert row["silhouette_error"] == 0 and row["inertia"] == model.inertia_


def test_sparse_scores_and_choice():
    rows, truth = topics(900, 3000, 4)
    model = KMeans("2:7", metric="cosine", random_state=0).fit(rows)
    assert metrics.adjusted_rand_score(truth, model.labels_) == 1 and model.has_structure_
    expected = metrics.silhouette_score(rows, truth, metric="cosine")
    assert chosen_row(model)["silhouette"] == pytest.approx(expected, 1e-9)
    assert (
        not KMeans("2:5", metric="cosine", random_state=0)
        .fit(topics(900, 3000, 1)[0])
        .has_structure_
    )


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_an_offset_changes_neither_silhouette_nor_verdict(form):
    rows = np.round(five_blobs([])[0][:1000], 2)
    rows[np.abs(rows) < 1] = 0
    moved = np.column_stack((rows + np.array([0, 0, 0, 1.7e6]), np.full(1000, 2.0**22)))
    model = KMeans("2:7", random_state=0).fit(form(moved))
    assert model.n_clusters_ == 5 and model.has_structure_
    expected = metrics.silhouette_score(rows, model.labels_)
    assert chosen_row(model)["silhouette"] == pytest.approx(expected, 1e-8)


def test_the_sampled_silhouette_has_an_honest_error_and_sees_a_small_cluster():
    rng = np.random.default_rng(0)
    rows = np.vstack(
        (rng.normal(size=(9000, 2)), rng.normal(300, 1, (12, 2)), rng.normal(4, 1, (3000, 2)))
    )
    models = [KMeans("3:3", tol=0, random_state=seed).fit(rows) for seed in range(12)]
    assert all(model.cluster_sizes_.min() == 12 for model in models)
    exact = metrics.silhouette_score(rows, models[0].labels_)
    misses = [(it["silhouette"] - exact) / it["silhouette_error"] for it in map(chosen_row, models)]
    assert 0.4 < np.sqrt(np.mean(np.square(misses))) < 1.8


@pytest.mark.parametrize("name, k", [("s1", 15), ("s3", 15), ("a1", 20), ("r15", 15), ("d31", 31)])
def test_the_true_count_of_public_sets(shared_data, name, k):
    rows = np.loadtxt(shared_data / "battery" / "sipu" / f"{name}.data.gz")
    model = KMeans("2:35", random_state=0).fit(rows)
    assert model.n_clusters_ == k and model.has_structure_


@pytest.mark.parametrize("k", ["2:16", "auto"])
def test_the_command_finds_the_count_under_noise(cli, tmp_path, k):
    np.save(tmp_path / "in.npy", Workload(20_000, 8, 9, 0.1, 0).read(0, 20_000))
    done = cli("kmeans", "in.npy", "-k", k, "-o", "r.h5")
    assert "9 clusters" in done.stdout
    if k != "auto":
        assert "chosen" in done.stdout
        cli("kmeans", "in.npy", "-k", 9, "-o", "plain.h5")
        with h5py.File(tmp_path / "r.h5") as result, h5py.File(tmp_path / "plain.h5") as plain:
            assert result["selection/k"][()].tolist() == list(range(2, 17))
            assert np.array_equal(result["labels"], plain["labels"])
            assert np.array_equal(result["centers"], plain["centers"])


@pytest.mark.parametrize("d", [1, 2, 10])
@pytest.mark.parametrize("kind", ["uniform", "normal"])
def test_no_clear_structure(cli, tmp_path, kind, d):
    np.save(tmp_path / "in.npy", getattr(np.random.default_rng(d), kind)(size=(2000, d)))
    facts = json.loads(cli("kmeans", "in.npy", "-k", "1:8", "--json").stdout)
    assert not facts["has_structure"] and facts["n_clusters"] == 1
    assert "no clear structure" in "".join(facts["notes"])


def test_a_range_ends_where_the_distinct_rows_do():
    model = KMeans("2:30", random_state=0).fit(np.repeat([[0.0], [1], [9]], 4, axis=0))
    assert model.selection_["k"].tolist() == [2, 3] and model.n_clusters_ == 3


@pytest.mark.parametrize("k", ["5:2", "0:4", "2:", "many", range(2, 9, 2)])
def test_a_bad_range_is_refused(k):
    with pytest.raises(InputError, match="such as 2:30"):
        KMeans(k).fit(np.eye(12))


def test_a_range_of_very_many_counts_is_refused_before_the_input_is_read(cli):
    done = cli("kmeans", "absent.npy", "-k", "2:100000")
    assert done.returncode == 2 and "at most 1,000 counts" in done.stderr


def five_blobs(strays):
    """Unit Gaussians, with one cell of each of the first rows set to a stray value."""
    rng, truth = np.random.default_rng(0), np.arange(3000) % 5
    rows = rng.normal(0, 8, (5, 4))[truth] + rng.normal(size=(3000, 4))
    rows[np.arange(len(strays)), rng.integers(4, size=len(strays))] = strays
    return rows, truth


@pytest.mark.parametrize("k", ["2:12", "auto"])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "msd", "cosine"])
def test_strays_do_not_decide_k(k, metric):
    rows, truth = five_blobs([1e30, -500, 9999, 3e7, 9999])
    model = KMeans(k, metric=metric, random_state=0).fit(rows)
    assert metrics.adjusted_rand_score(truth[5:], model.labels_[5:]) > 0.98
    assert model.has_structure_ and (model.cluster_sizes_ > 5).sum() == 5
    assert np.array_equal(model.predict(rows), model.labels_)


def test_strays_get_clusters_of_their_own_and_centres_are_means(cli):
    rows, _ = five_blobs([9999, -9999])
    np.save("in.npy", rows)
    facts = json.loads(cli("kmeans", "in.npy", "-k", "2:12", "--json", "-o", "r.h5").stdout)
    assert (facts["chosen_k"], facts["n_clusters"], facts["n_strays"]) == (5, 7, 2)
    assert "2 rows lie far from all others" in "".join(facts["notes"])
    with h5py.File("r.h5") as result:
        labels, centers = result["labels"][()], result["centers"][()]
    assert sorted(labels[:2]) == [5, 6]
    np.testing.assert_allclose(centers, [rows[labels == it].mean(axis=0) for it in range(7)])


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_more_strays_than_the_range_has_room_for_move_no_centre(form):
    rows, truth = five_blobs(np.resize([2000, -2000, 1e9], 20))
    model = KMeans("2:7", random_state=0).fit(form(rows))
    assert model.n_clusters_ == 7
    assert metrics.adjusted_rand_score(truth[20:], model.labels_[20:]) == 1
    assert model.inertia_ == pytest.approx(
        reference.costs(rows, model.cluster_centers_).min(1).sum()
    )


@pytest.mark.parametrize("k", ["2:9", "auto"])
def test_strays_among_very_few_rows(k):
    rows, truth = (it[:50] for it in five_blobs([1e9, 9999, -9999]))
    labels = KMeans(k, random_state=0).fit_predict(rows)
    assert metrics.adjusted_rand_score(truth[3:], labels[3:]) == 1


@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_a_fit_for_one_k_names_the_clusters_that_strays_take(cli, metric):
    def notes(strays):
        np.save("in.npy", five_blobs(strays)[0])
        name = f"{len(strays)}.h5"
        done = cli("kmeans", "in.npy", "-k", 5, "--metric", metric, "--json", "-o", name)
        return "".join(json.loads(done.stdout)["notes"])

    assert "far from" not in notes([])
    assert "1 row far from all others drew away 1 of the 5" in notes([1e9])
    assert "20 rows far from all others" in notes(np.resize([1e9, -1e9], 20))


def test_one_wild_value_is_seen_among_thousands_of_markers():
    rows = np.tile(five_blobs([])[0], (40, 1))
    rows[1:5001, 2], rows[0, 1] = 9999, 1e9
    model = KMeans("2:8", random_state=0).fit(rows)
    assert model.cluster_sizes_[5:].tolist() == [1, 5000]


def test_a_stray_is_no_structure_but_a_small_far_cluster_is():
    rows = np.random.default_rng(0).normal(size=(4000, 3))
    rows[0, 1] = 9999
    assert KMeans("1:8", random_state=0).fit(rows).n_clusters_ == 1
    rows[:60] = rows[-60:] + 300
    model = KMeans("1:8", random_state=0).fit(rows)
    assert model.has_structure_ and model.cluster_sizes_.tolist() == [3940, 60]


def test_ranks_and_streaming_change_no_bit_beside_strays(mpirun, cli, tmp_path):
    np.save("in.npy", five_blobs([9999, 1e30, -700])[0][::-1])
    command = "kmeans", "in.npy", "-k", "2:9"
    assert cli(*command, "-o", "one.h5").returncode == 0
    done = mpirun(2, "-m", "hpcluster", *command, "-o", "two.h5", "--memory", "60K", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    with h5py.File("one.h5") as one, h5py.File("two.h5") as two:
        for name in "labels", "centers", "selection/silhouette":
            assert np.array_equal(one[name], two[name])


NOISES = {
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "correlated": lambda rng, shape: rng.lognormal(size=shape) * rng.lognormal(size=(shape[0], 1)),
    "mixed": lambda rng, shape: rng.exponential(size=shape) @ rng.normal(size=[shape[1]] * 2),
    "cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "counts": lambda rng, shape: rng.geometric(0.4, shape).astype(float),
}


@pytest.mark.parametrize("d", [1, 2, 8])
@pytest.mark.parametrize("kind", NOISES)
def test_skewed_and_heavy_tailed_noise_has_no_structure(kind, d):
    rows = NOISES[kind](np.random.default_rng(d), (1500, d))
    assert not KMeans("2:12", random_state=0).fit(rows).has_structure_


def test_skewed_clusters_and_a_weighted_grid_have_structure():
    rng = np.random.default_rng(0)
    rows = rng.lognormal(size=(3000, 3)) + 15 * np.eye(3)[np.arange(3000) % 3]
    assert KMeans("2:8", random_state=0).fit(rows).has_structure_
    cells = np.mgrid[-5:15:0.25, -5:5:0.25].reshape(2, -1).T
    density = sum(np.exp(-np.square(cells - [x, 0]).sum(axis=1) / 2) for x in (0, 10))
    model = KMeans("1:5", random_state=0).fit(cells, sample_weight=density)
    assert model.n_clusters_ == 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kind", ["logarithms of counts", "counts in many columns"])
def test_counts_have_no_structure(kind, form):
    rng = np.random.default_rng(301)
    many = rng.poisson(0.7, (1500, 30)).astype(float)
    rows = many if "many" in kind else np.log(rng.geometric(0.3, (1500, 1)))
    assert not KMeans("2:12", random_state=0).fit(form(rows)).has_structure_


def test_the_arms_of_heavy_tails_are_no_structure_for_auto():
    rows = np.random.default_rng(0).standard_cauchy((1500, 30))
    assert not KMeans("auto", random_state=0).fit(rows).has_structure_


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_clusters_that_lie_much_closer_than_the_others_stay_apart(form, noise):
    centers = np.array([[0, 0], [5.5, 0], [2.7, 5], [60, 0], [0, 60], [50, 50], [50, 55.5]])
    rng, truth, n_noise = np.random.default_rng(0), np.arange(4200) % 7, int(4200 * noise)
    rows = centers[truth] + rng.normal(size=(4200, 2))
    rows[:n_noise] = rng.uniform(-3, 63, (n_noise, 2))
    model = KMeans("2:10", random_state=0).fit(form(rows))
    assert metrics.adjusted_rand_score(truth[n_noise:], model.labels_[n_noise:]) > 0.97
    assert chosen_row(model)["inertia"] == model.inertia_
    if not noise:
        assert np.array_equal(model.labels_, KMeans(7, random_state=0).fit_predict(form(rows)))
        assert KMeans("2:5", random_state=0).fit(form(rows)).n_clusters_ == 5


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("kind", STRAYS)
@pytest.mark.parametrize("k, metric", [("2:12", "cosine"), ("auto", "cosine"), ("auto", "msd")])
def test_two_strays_in_a_hundred_cost_the_other_rows_nothing(k, metric, kind, seed):
    clean, rows, truth = blobs_with_strays(1500, 30, kind, seed)
    fit = KMeans(k, metric=metric, random_state=0).fit_predict
    before, after = (metrics.adjusted_rand_score(truth[30:], fit(it)[30:]) for it in (clean, rows))
    assert after > before - 0.02
