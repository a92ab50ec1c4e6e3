"""Plain NumPy answers to test against, and the shortest way to a fit."""

import contextlib
import functools

import numpy as np

from hpcluster.algorithms import ALGORITHMS
from hpcluster.core.errors import Stopped
from hpcluster.core.monitor import Journal, Monitor
from hpcluster.core.parallel import Group
from hpcluster.kmeans.fit import fit_kmeans
from hpcluster.options.preparation import PreparationOptions
from hpcluster.options.resources import Resources
from hpcluster.preparation import Preparation
from hpcluster.shard.preparing import fit_preparation
from hpcluster.shard.shard import Shard
from hpcluster.source import ArraySource
from hpcluster.store.checkpoint import Checkpoint, read_checkpoint, write_checkpoint


def costs(rows, centers, metric="euclidean"):
    deltas = rows[:, None, :].astype(np.float64) - centers[None]
    squares, magnitudes = (deltas**2).sum(axis=2), np.abs(deltas).sum(axis=2)
    if metric == "msd":
        stretch = 2 - np.abs(deltas.sum(axis=2)) / np.where(magnitudes > 0, magnitudes, 1)
        return stretch * stretch * squares
    return magnitudes if metric == "manhattan" else squares


def lloyd(rows, centers, n_iter, weights=None):
    """Labels, centres and inertia after `n_iter` iterations in which no cluster empties."""
    rows = rows.astype(np.float64)
    weights = np.ones(len(rows)) if weights is None else weights
    for _ in range(n_iter):
        labels = costs(rows, centers).argmin(axis=1)
        members = [labels == label for label in range(len(centers))]
        centers = np.array([np.average(rows[own], 0, weights[own]) for own in members])
    table = costs(rows, centers)
    return table.argmin(axis=1), centers, table.min(axis=1) @ weights


def blobs(n, d, k, seed=0, spread=0.05, dtype=np.float32):
    """Rows in about 0 to 255, and their true labels."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(k, size=n)
    rows = rng.uniform(0.2, 0.8, (k, d))[truth] + spread * rng.standard_normal((n, d))
    return np.clip(rows * 255, 0, 255).astype(dtype), truth


def open_shard(source, group=None, algorithm="kmeans", **given):
    """A shard as the pipeline opens it, with the algorithm's own options in `options`."""
    algorithm = ALGORITHMS[algorithm]
    kinds = algorithm.options_class, PreparationOptions, Resources
    assert given.keys() <= {name for kind in kinds for name in kind.among(given)}
    options, preparation, resources = (kind(**kind.among(given)) for kind in kinds)
    preparation = Preparation.of(preparation, algorithm.metric(options).unit_length, source)
    preparation = fit_preparation(source, group or Group(), resources, preparation, Monitor())
    needs = functools.partial(algorithm.needs, options)
    shard = Shard(source, group or Group(), resources, preparation, needs)
    shard.options = options
    return shard


def shard_of(rows, weights=None, **options):
    return open_shard(ArraySource(rows, weights), **options)


def labels_of(shard):
    return np.concatenate(shard.map(lambda block: block.in_source_order(block.labels).copy()))


def fit(rows, weights=None, **options):
    """The model and the labels."""
    shard = shard_of(rows, weights, **options)
    return fit_kmeans(shard, shard.options), labels_of(shard)


class Interrupting(Journal):
    """Stops the run at every third chance, and passes its states through a file."""

    def __init__(self, path):
        self.path, self.states, self.n_kept = path, {}, 0

    def recall(self, key):
        return self.states.get(key)

    def keep(self, key, state):
        self.states[key], self.n_kept = state, self.n_kept + 1
        if self.n_kept % 3 == 0:
            write_checkpoint(self.path, Checkpoint({}, self.states))
            self.states = read_checkpoint(self.path).states
            raise Stopped("stopped")


def check_resuming(fit_shard, rows, path, **options):
    """An interrupted fit must end as a whole one does. Returns how often it kept its state."""
    shard, journal = shard_of(rows, **options), Interrupting(path)
    expected, labels = fit_shard(shard, shard.options, Monitor()), labels_of(shard)
    for _ in range(100):
        shard = shard_of(rows, **options)
        with contextlib.suppress(Stopped):
            model = fit_shard(shard, shard.options, Monitor(journal=journal))
            break
    assert np.array_equal(labels_of(shard), labels)
    assert np.array_equal(model.centers, expected.centers)
    assert (model.n_iter, model.notes) == (expected.n_iter, expected.notes)
    return journal.n_kept
