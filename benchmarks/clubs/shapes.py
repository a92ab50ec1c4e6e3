"""Generated sets of curved, flat and bell-shaped clusters, drawn afresh for each seed.

Each kind returns its clusters' rows. Sizes, thicknesses and gaps vary with the seed.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

Random = np.random.Generator
Kind = Callable[[Random, int], list[np.ndarray]]
KINDS: dict[str, Kind] = {}
TURN = 2 * math.pi


def kind(make: Kind) -> Kind:
    KINDS[make.__name__.replace("_", " ")] = make
    return make


def draw(name: str, seed: int, n: int = 0, noise: float = 0.0) -> tuple[np.ndarray, np.ndarray]:
    """About n rows (by default 400 to 6,000) and their labels; even noise is labelled -1."""
    random = np.random.default_rng([seed, *name.encode()])
    usual = int(400 * 15 ** random.random())
    clusters = KINDS[name](random, n or usual)
    rows = np.vstack(clusters)
    labels = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
    low, high = rows.min(axis=0), rows.max(axis=0)
    margin = (high - low) / 20
    strays = random.uniform(low - margin, high + margin, (int(noise * len(rows)), len(low)))
    order = random.permutation(len(rows) + len(strays))
    return np.vstack([rows, strays])[order], np.append(labels, np.full(len(strays), -1))[order]


def _blurred(random: Random, sigma: float, *coordinates: np.ndarray) -> np.ndarray:
    return random.normal(np.column_stack(coordinates), sigma)


def _arc(random: Random, n: int, radius: float, sigma: float, turns: float = 1.0) -> np.ndarray:
    angles = random.uniform(0, TURN * turns, n)
    return _blurred(random, sigma, radius * np.cos(angles), radius * np.sin(angles))


def _annulus(random: Random, n: int, inner: float, outer: float, d: int = 2) -> np.ndarray:
    directions = random.normal(size=(n, d))
    radii = random.uniform(inner**d, outer**d, (n, 1)) ** (1 / d)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * radii


def _bell(random: Random, n: int, center: object, sigma: object) -> np.ndarray:
    return np.asarray(center) + random.normal(size=(n, np.size(center))) * sigma


def _boxes(random: Random, density: float, *boxes: tuple[float, ...]) -> np.ndarray:
    """Even rows in boxes (left, bottom, right, top)."""
    areas = [(box[2] - box[0]) * (box[3] - box[1]) for box in boxes]
    pairs = zip(boxes, areas, strict=True)
    return np.vstack([random.uniform(b[:2], b[2:], (int(density * a), 2)) for b, a in pairs])


def _turned(random: Random, clusters: list[np.ndarray]) -> list[np.ndarray]:
    d = clusters[0].shape[1]
    rotation = np.linalg.qr(random.normal(size=(d, d)))[0]
    return [rows @ rotation for rows in clusters]


def _lattice(random: Random, n: int, width: float) -> np.ndarray:
    """Points more evenly spread than by chance, as people draw them, in a square."""
    side = int(math.sqrt(n))
    cells = np.indices((side, side)).reshape(2, -1).T
    return (cells + random.uniform(0.1, 0.9, cells.shape)) * width / side


def _scattered(random: Random, k: int, gap: float, d: int = 2) -> np.ndarray:
    centers = np.empty((0, d))
    while len(centers) < k:
        center = random.uniform(0, 1.35 * gap * k ** (1 / d), d)
        if (np.linalg.norm(centers - center, axis=1) > gap).all():
            centers = np.vstack([centers, center])
    return centers


@kind
def concentric_rings(random: Random, n: int) -> list[np.ndarray]:
    sigma = random.uniform(0.02, 0.11)
    return [_arc(random, n // 3, radius, sigma) for radius in (1, 2, 3)]


@kind
def exact_circles(random: Random, n: int) -> list[np.ndarray]:
    centers = np.array([[0, 0], [3, 1], [6, 0]])
    return [center + _arc(random, n // 3, random.uniform(0.8, 1.2), 0) for center in centers]


@kind
def flat_rings(random: Random, n: int) -> list[np.ndarray]:
    width = random.uniform(0.2, 0.5)
    return [_annulus(random, n * at // 5, at, at + width) for at in (1, 2, 3)]


@kind
def moons(random: Random, n: int) -> list[np.ndarray]:
    sigma, share = random.uniform(0.03, 0.09), random.uniform(0.25, 0.5)
    upper, lower = (_arc(random, int(n * it), 1, sigma, 0.5) for it in (share, 1 - share))
    return [upper, [1, 0.4] - lower]


@kind
def spirals(random: Random, n: int) -> list[np.ndarray]:
    k, sigma, arms = random.integers(2, 4), random.uniform(0.02, 0.15), []
    for arm in range(k):
        radii = np.sqrt(random.uniform(2, 100, n // 2))
        angles = radii + TURN * arm / k
        arms.append(_blurred(random, sigma, radii * np.cos(angles), radii * np.sin(angles)))
    return arms


@kind
def evenly_drawn_curves(random: Random, n: int) -> list[np.ndarray]:
    along = np.linspace(0, 1, n // 12 + 40) ** random.uniform(1, 1.3) * 10
    return _turned(
        random, [_blurred(random, 0.02, along, np.sin(along) + 1.5 * y) for y in range(3)]
    )


@kind
def waves(random: Random, n: int) -> list[np.ndarray]:
    sigma, alongs = random.uniform(0.03, 0.13), random.uniform(0, 9, (4, n // 3))
    return [_blurred(random, sigma, x, np.sin(x) + 1.5 * at) for at, x in enumerate(alongs)]


@kind
def zigzag_and_bells(random: Random, n: int) -> list[np.ndarray]:
    along = random.uniform(0, 8, n // 3)
    line = _blurred(random, random.uniform(0.02, 0.1), along, 1.5 * np.abs(along % 4 - 2))
    return [line, _bell(random, n // 8, [2, 3], 0.25), _bell(random, n // 8, [4, 0], 0.25)]


@kind
def linked_rings(random: Random, n: int) -> list[np.ndarray]:
    first, second = (np.pad(_arc(random, n // 2, 1, 0), ((0, 0), (0, 1))) for _ in range(2))
    sigma = random.uniform(0.02, 0.1)
    return [random.normal(rows, sigma) for rows in (first, second[:, [0, 2, 1]] + np.eye(3)[0])]


@kind
def shell_and_core(random: Random, n: int) -> list[np.ndarray]:
    core = _bell(random, n // 2, np.zeros(3), random.uniform(0.04, 0.15))
    return [core, _annulus(random, n // 2, random.uniform(0.85, 1), 1, 3)]


@kind
def helices(random: Random, n: int) -> list[np.ndarray]:
    angles, sigma = random.uniform(0, 2 * TURN, (2, n // 2)), random.uniform(0.02, 0.12)
    pairs = zip(angles, (1, -1), strict=True)
    return [_blurred(random, sigma, s * np.cos(a), s * np.sin(a), a / 2) for a, s in pairs]


@kind
def rings_in_eight_columns(random: Random, n: int) -> list[np.ndarray]:
    rings = [np.pad(_arc(random, n // 2, radius, 0), ((0, 0), (0, 6))) for radius in (1, 2)]
    return _turned(random, [random.normal(rows, 0.06) for rows in rings])


@kind
def slabs(random: Random, n: int) -> list[np.ndarray]:
    gap = random.uniform(4, 7) / math.sqrt(n)
    return _turned(random, [_boxes(random, n / 3, (0, y, 2, y + 0.6)) for y in (0, 0.6 + gap)])


@kind
def frame_and_panes(random: Random, n: int) -> list[np.ndarray]:
    bars = (0, 0, 11, 1), (0, 10, 11, 11), (0, 1, 1, 10), (10, 1, 11, 10)
    panes = [_boxes(random, n / 50, (x, y, x + 3, y + 3)) for x in (2, 6) for y in (2, 6)]
    return [_boxes(random, n / 50, *bars), *panes]


@kind
def corridors(random: Random, n: int) -> list[np.ndarray]:
    walls = (
        [(0, 0, 1, 9), (1, 8, 9, 9)],
        [(2, 0, 9, 1), (8, 1, 9, 7), (5, 6, 8, 7)],
        [(2, 2, 3, 7), (3, 2, 7, 3)],
        [(4, 4, 7, 5)],
    )
    return [_boxes(random, n / 30, *wall) for wall in walls]


@kind
def long_stripes(random: Random, n: int) -> list[np.ndarray]:
    sigma, k = random.uniform(0.05, 0.15), random.integers(2, 5)
    alongs = random.uniform(0, 15, (k, n // 2))
    return [_blurred(random, sigma, x, np.full(len(x), y)) for y, x in enumerate(alongs)]


@kind
def bridged_discs(random: Random, n: int) -> list[np.ndarray]:
    points = _lattice(random, 3 * n, 7)
    x, y = points.T
    bridge = (abs(y - 1.5) < 3.5 / math.sqrt(3 * n)) & (abs(x - 3) < 1)
    discs = (1.5, 1.5, 1.3), (4.4, 1.5, 1.1), (2, 5, 1.6), (5.5, 5, 0.8)
    inside = [np.hypot(x - a, y - b) < radius for a, b, radius in discs]
    inside[0] |= bridge & ~inside[1]
    return [points[own] for own in inside]


@kind
def touching_squares(random: Random, n: int) -> list[np.ndarray]:
    return _turned(random, [_boxes(random, n / 3, (at, at, at + 1, at + 1)) for at in range(3)])


@kind
def ball_in_a_cup(random: Random, n: int) -> list[np.ndarray]:
    points = _lattice(random, n, 4) - 2
    radii = np.hypot(*points.T)
    return [points[radii < 0.9], points[(radii > 1.3) & (radii < 2) & (points[:, 1] < 0.3)]]


@kind
def ring_round_two_bells(random: Random, n: int) -> list[np.ndarray]:
    gap = random.uniform(4, 5.5)
    bells = [_bell(random, n // 4, [side * gap / 2, 0], 1) for side in (-1, 1)]
    return [_arc(random, n // 2, 9, random.uniform(0.1, 0.4)), *bells]


@kind
def bells_beside_curves(random: Random, n: int) -> list[np.ndarray]:
    bells = [_bell(random, n // 8, center, 1) for center in _scattered(random, 5, 4.2)]
    curve = _arc(random, n // 3, 13, 0.3, 0.5) + 6
    return [*bells, curve, _boxes(random, n / 400, (-6, -9, 20, -5))]


@kind
def overlapping_bells(random: Random, n: int) -> list[np.ndarray]:
    centers = _scattered(random, max(3, n // 200), random.uniform(3.3, 4.5))
    return [_bell(random, 200, center, 1) for center in centers]


@kind
def small_bells(random: Random, n: int) -> list[np.ndarray]:
    d = random.integers(2, 5)
    centers = _scattered(random, random.integers(3, 9), random.uniform(4.2, 6), d)
    return [_bell(random, random.integers(30, 90), center, 1) for center in centers]


@kind
def bells_in_a_row(random: Random, n: int) -> list[np.ndarray]:
    gap = random.uniform(3.5, 5)
    return _turned(random, [_bell(random, n // 4, [gap * at, 0], 1) for at in range(6)])


@kind
def unlike_bells(random: Random, n: int) -> list[np.ndarray]:
    shapes = [
        _bell(random, int(n * random.uniform(0.05, 0.3)), [0, 0], random.uniform(0.2, 1.5, 2))
        for _ in range(6)
    ]
    return [
        _turned(random, [rows])[0] + at
        for rows, at in zip(shapes, _scattered(random, 6, 4.5), strict=True)
    ]


@kind
def heavy_tails(random: Random, n: int) -> list[np.ndarray]:
    centers = _scattered(random, max(3, n // 300), random.uniform(3.5, 5))
    spreads = np.sqrt(random.chisquare(5, (len(centers), 300, 1)) / 3)
    return list(centers[:, None] + random.normal(size=(len(centers), 300, 2)) / spreads)


@kind
def crossing_bells(random: Random, n: int) -> list[np.ndarray]:
    shift = random.uniform(2.5, 5)
    return [_bell(random, n // 2, [0, 0], [2, 0.5]), _bell(random, n // 2, [0, shift], [0.5, 2])]


@kind
def one_patch(random: Random, n: int) -> list[np.ndarray]:
    return [_annulus(random, n, random.choice([0, 0.5, 0.9]), 1)]


@kind
def patches_on_a_wire(random: Random, n: int) -> list[np.ndarray]:
    lefts = np.arange(4) * random.uniform(2.6, 3)
    patches = [_boxes(random, n / 20, (x, 0, x + 1, 4), (x + 1, 3, x + 2, 4)) for x in lefts]
    wire = _blurred(random, 0.03, random.uniform(0, lefts[-1], n // 15), np.full(n // 15, 1.0))
    owners = (wire[:, 0] / lefts[1] + 0.3).astype(int)
    return [np.vstack([rows, wire[owners == at]]) for at, rows in enumerate(patches)]


@kind
def dense_and_sparse_bands(random: Random, n: int) -> list[np.ndarray]:
    dense, sparse = _lattice(random, 2 * n, 4) - 2, _lattice(random, n // 2, 4) - 2
    bands = [it[(abs(np.hypot(*it.T) - 1.7) < 0.3) & (it[:, 1] > 0)] for it in (dense, sparse)]
    return [bands[0], [1.7, 0.6] - bands[1]]
