"""Data with known clusters for CLUBS||, and the classifier that knows their parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hpcluster.store.workload import WIDTH, Workload


class Truth(NamedTuple):
    """Gaussian clusters, and noise that is even over the workload's cube."""

    rows: np.ndarray
    labels: np.ndarray  # -1 for noise
    means: np.ndarray
    factors: np.ndarray  # (k, d, d): a cluster's rows are mean + factor @ standard normal

    def best_labels(self) -> np.ndarray:
        """The likeliest source of each row."""
        noise, *counts = np.bincount(self.labels + 1)
        d = self.rows.shape[1]
        best = np.full(len(self.rows), math.log(noise) - d * math.log(WIDTH) if noise else -np.inf)
        labels = np.full(len(self.rows), -1)
        for cluster, (count, mean, factor) in enumerate(zip(counts, *self[2:], strict=True)):
            squares = np.square((self.rows - mean) @ np.linalg.inv(factor).T).sum(axis=1)
            scale = np.linalg.slogdet(factor * math.sqrt(2 * math.pi))[1]
            density = math.log(count) - scale - squares / 2
            labels[density > best], best = cluster, np.maximum(density, best)
        return labels


def workload(n: int, d: int, k: int, noise: float, seed: int) -> Truth:
    source = Workload(n, d, k, noise, seed)
    factors = source.sigmas[:, :, None] * np.eye(d)
    return Truth(*source.rows_and_labels(0, n), source.centers, factors)


def rotation(random: np.random.Generator, d: int) -> np.ndarray:
    return np.linalg.qr(random.normal(size=(d, d)))[0]


def rotated(n: int, d: int, k: int, noise: float, seed: int) -> Truth:
    """Clusters anywhere in the cube, with axes that differ up to 7-fold and sizes up to 20-fold.

    Two centres are at least three times the sum of their longest standard deviations apart.
    """
    random, widest = np.random.default_rng(seed), min(80, 200 / k ** (1 / d))
    means, sigmas = np.empty((0, d)), np.empty((0, d))
    while len(means) < k:
        mean = random.uniform(0, WIDTH, d)
        sigma = random.uniform(0.15, 1, d) * random.uniform(0.3, 1) * widest
        if (np.linalg.norm(means - mean, axis=1) > 3 * (sigmas.max(axis=1) + sigma.max())).all():
            means, sigmas = np.vstack([means, mean]), np.vstack([sigmas, sigma])
    factors = np.array([rotation(random, d) * sigma for sigma in sigmas])
    shares = np.exp(random.uniform(0, 3, k))
    labels = random.choice(k + 1, n, p=np.append(noise, shares / shares.sum() * (1 - noise))) - 1
    rows = random.uniform(0, WIDTH, (n, d))
    for cluster in range(k):
        own = labels == cluster
        rows[own] = means[cluster] + random.normal(size=(own.sum(), d)) @ factors[cluster].T
    return Truth(rows, labels, means, factors)


def with_speck(n: int, d: int, k: int, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The workload, with 0.01% of its rows moved into a dense cluster; and which rows those are."""
    truth, random = workload(n, d, k, noise, seed), np.random.default_rng(seed)
    sigmas, place = truth.factors.sum(axis=2), truth.means[0]
    while (np.linalg.norm((truth.means - place) / sigmas, axis=1) < 6 + math.sqrt(d)).any():
        place = random.uniform(0.02, 0.98, d) * WIDTH
    speck = random.choice(n, n // 10_000, replace=False)
    truth.rows[speck] = place + random.normal(size=(len(speck), d)) * WIDTH / 500
    return truth.rows, speck


def crowd(k: int, d: int, size: int, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """k unit Gaussians of `size` rows, in cells of a grid, 10σ apart or more; and the labels."""
    random, side = np.random.default_rng(seed), max(math.ceil(k ** (1 / d)), 5)
    cells = np.unravel_index(random.choice(side**d, k, replace=False), (side,) * d)
    centers = 18 * (np.column_stack(cells) + random.uniform(-0.2, 0.2, (k, d)))
    labels = np.repeat(np.arange(k), size)
    return _in_noise(random, random.normal(centers[labels]), labels, noise)


def halos(k: int, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Plummer spheres of 100 to 20,000 particles at random places, the small ones most common."""
    random = np.random.default_rng(seed)
    sizes = (1 / random.uniform(1 / 20_000, 1 / 100, k)).astype(int)
    labels = np.repeat(np.arange(k), sizes)
    radii = (
        0.01
        * np.cbrt(sizes[labels])
        / np.sqrt(random.uniform(0, 0.98, len(labels)) ** (-2 / 3) - 1)
    )
    directions = random.normal(size=(len(labels), 3))
    directions *= (radii / np.linalg.norm(directions, axis=1))[:, None]
    centers = random.uniform(0, 7 * k ** (1 / 3), (k, 3))
    return _in_noise(random, centers[labels] + directions, labels, noise)


def _in_noise(
    random: np.random.Generator, rows: np.ndarray, labels: np.ndarray, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """Shuffled, with even noise that makes up this share of all the rows."""
    count = int(len(rows) * noise / (1 - noise))
    strays = random.uniform(rows.min(axis=0), rows.max(axis=0), (count, rows.shape[1]))
    order = random.permutation(len(rows) + count)
    return np.vstack([rows, strays])[order], np.append(labels, np.full(count, -1))[order]


def compact_sets(seed: int) -> Iterator[tuple[str, list[np.ndarray]]]:
    """Small sets in the manner of the public ones, by name, as a list of each cluster's rows."""
    random = np.random.default_rng(seed)

    def bell(n: int, center: object, sigma: object) -> np.ndarray:
        return np.asarray(center) + random.normal(size=(n, np.size(center))) * sigma

    def box(n: int, low: list[float], high: list[float]) -> np.ndarray:
        return random.uniform(low, high, (n, len(low)))

    def scattered(k: int, gap: float) -> np.ndarray:
        centers = np.empty((0, 2))
        while len(centers) < k:
            center = random.uniform(0, 1.35 * gap * math.sqrt(k), 2)
            if (np.linalg.norm(centers - center, axis=1) > gap).all():
                centers = np.vstack([centers, center])
        return centers

    def heavy(n: int) -> np.ndarray:
        spread = np.sqrt(random.chisquare(5, (n, 1)) / 3)
        return bell(n, [0, 0], random.uniform(0.6, 1.2, 2)) @ rotation(random, 2) / spread

    def disc(n: int, center: list[float], radius: float) -> np.ndarray:
        places = radius * np.sqrt(random.random(n)) * np.exp(2j * math.pi * random.random(n))
        return np.column_stack([places.real, places.imag]) + center

    yield "15 heavy-tailed, 5σ apart", [center + heavy(333) for center in scattered(15, 5)]
    yield "15 heavy-tailed, 3.5σ apart", [center + heavy(333) for center in scattered(15, 3.5)]
    yield "35 of 150 rows, 4.5σ apart", [bell(150, center, 1) for center in scattered(35, 4.5)]
    yield "15 of 40 rows, 5σ apart", [bell(40, center, 1) for center in scattered(15, 5)]
    yield "100 on a sine curve", [bell(300, [6.3 * i, 20 * math.sin(i / 4)], 1) for i in range(100)]
    for d in 1, 2, 16, 64:
        pair = [np.rint(bell(1024, np.full(d, at), 50 * math.sqrt(d / 2))) for at in (500, 600)]
        yield f"two, 2.8σ apart, d = {d}", pair
    yield "16 of 64 rows, d = 256", [bell(64, random.uniform(30, 220, 256), 3) for _ in range(16)]
    yield "dense beside sparse", [bell(100, [0, 0], 0.3), bell(100, [5, 5], 2)]
    diamonds = [box(400, [-1, -1], [1, 1]) @ [[0.5, 0.5], [-0.5, 0.5]] + [x, 0] for x in (0, 2.1)]
    yield "two diamonds", diamonds
    yield "two slabs", [box(500, [0, 0], [1, 0.4]), box(500, [0, 0.6], [1, 1])]
    bars = [box(200, [0, 0], [4, 1]), box(100, [0.7, 1.6], [1.3, 5.3])]
    yield "two bars and a bell", [*bars, bell(100, [3, 3.5], 0.4)]
    discs = (300, [0, 0], 1), (150, [2.2, 0], 0.8), (60, [1, 1.9], 0.5), (200, [3.3, 2], 1)
    yield "four discs", [disc(*one) for one in discs]
