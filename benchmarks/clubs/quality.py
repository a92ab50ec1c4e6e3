"""How well CLUBS|| finds known clusters. Prints the tables of docs/clubs-quality.md.

python -m benchmarks.clubs.quality generated --seed 6000
python -m benchmarks.clubs.quality hard compact shaped crowded wide --seed 6000
python -m benchmarks.clubs.quality battery --data ../shared/data
"""

from __future__ import annotations

import argparse
import gzip
import itertools
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.cluster import HDBSCAN
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from benchmarks.clubs import mixtures, shapes
from hpcluster import CLUBS

RULES = "adaptive", "paper"


def labels_of(rows: np.ndarray, rules: str = "adaptive") -> np.ndarray:
    return CLUBS(rules=rules).fit_predict(rows)


def line(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def header(*cells: str) -> None:
    print()
    line(*cells)
    print("|---" * len(cells) + "|")


def generated(args: argparse.Namespace) -> None:
    """The gap is the ARI of the classifier that knows the parameters, less ours."""
    header("Data", "Rules", "Exact k", "Mean gap", "Largest gap")
    families = (
        (mixtures.workload, (2, 4, 8, 16), (2, 4, 8, 16, 32)),
        (mixtures.rotated, (2, 4, 8, 16, 32), (3, 10, 30)),
    )
    for make, widths, counts in families:
        found = defaultdict(list)
        cases = itertools.product(widths, counts, (0, 0.1), (20_000, 200_000))
        for seed, (d, k, noise, n) in enumerate(cases, args.seed):
            truth = make(n, d, k, noise, seed)
            best = adjusted_rand_score(truth.labels, truth.best_labels())
            for rules in RULES:
                labels = labels_of(truth.rows, rules)
                gap = best - adjusted_rand_score(truth.labels, labels)
                found[rules].append((labels.max() + 1 == k, gap))
        for rules, runs in found.items():
            exact, gaps = np.transpose(runs)
            share = f"{exact.sum():.0f} of {len(runs)}"
            line(make.__name__, rules, share, f"{gaps.mean():.4f}", f"{gaps.max():.4f}")


def hard(args: argparse.Namespace) -> None:
    header("400 of 4 million rows", "Clusters found (9)", "Its rows found", "Other rows in it")
    for seed, (d, noise) in enumerate(itertools.product((2, 8, 16), (0, 0.1)), args.seed):
        rows, speck = mixtures.with_speck(4_000_000, d, 8, noise, seed)
        labels = labels_of(rows)
        own = (labels[speck] == labels.max()).sum()
        line(
            f"d = {d}, noise {noise:.0%}",
            labels.max() + 1,
            own,
            (labels == labels.max()).sum() - own,
        )
    header("10% noise", "Clusters found", "Noise labelled -1", "Other rows labelled -1")
    for seed, (d, k) in enumerate(itertools.product((100, 1000), (2, 32)), args.seed):
        truth = mixtures.workload(10_000_000 // d, d, k, 0.1, seed)
        labels, noise = labels_of(truth.rows), truth.labels < 0
        shares = (f"{(labels[part] < 0).mean():.2%}" for part in (noise, ~noise))
        line(f"d = {d}, k = {k}", labels.max() + 1, *shares)


def compact(args: argparse.Namespace) -> None:
    header("Set", "Exact k", "Mean ARI")
    found = defaultdict(list)
    for seed in range(args.seed, args.seed + 10):
        for name, clusters in mixtures.compact_sets(seed):
            truth = np.repeat(np.arange(len(clusters)), list(map(len, clusters)))
            labels = labels_of(np.vstack(clusters))
            found[name].append((labels.max() == truth.max(), adjusted_rand_score(truth, labels)))
    summarise(found)


def summarise(found: dict[str, list[tuple[bool, float]]]) -> None:
    for name, runs in (*found.items(), ("all", list(itertools.chain(*found.values())))):
        exact, scores = np.transpose(runs)
        line(name, f"{exact.sum():.0f} of {len(runs)}", f"{scores.mean():.3f}")


def shaped(args: argparse.Namespace) -> None:
    """Every third seed adds 8% of even noise, whose own rows are not scored."""
    header("Set", "Exact k", "Mean ARI")
    found = defaultdict(list)
    for name, seed in itertools.product(shapes.KINDS, range(args.seed, args.seed + 9)):
        rows, truth = shapes.draw(name, seed, noise=0.08 * (seed % 3 == 0))
        labels, real = labels_of(rows), truth >= 0
        score = adjusted_rand_score(truth[real], labels[real])
        found[name].append(
            (labels.max() == truth.max(), score if truth.any() else labels.max() == 0)
        )
    summarise(found)


def crowded(args: argparse.Namespace) -> None:
    """The rows of the noise are not scored."""
    header("Set", "Rows", "Clusters found", "ARI")
    for name, make in (
        (
            "5,000 of 200 rows, d = 2, noise 10%",
            lambda: mixtures.crowd(5000, 2, 200, 0.1, args.seed),
        ),
        (
            "5,000 of 200 rows, d = 16, noise 10%",
            lambda: mixtures.crowd(5000, 16, 200, 0.1, args.seed),
        ),
        (
            "3,000 halos of 100 to 20,000 rows, field 30%",
            lambda: mixtures.halos(3000, 0.3, args.seed),
        ),
    ):
        rows, truth = make()
        labels, real = labels_of(rows), truth >= 0
        line(
            name,
            f"{len(rows):,}",
            f"{labels.max() + 1:,}",
            f"{adjusted_rand_score(truth[real], labels[real]):.3f}",
        )


def wide(args: argparse.Namespace) -> None:
    """Four seeds each. The agreement is the ARI between two of them."""
    sets = {"Digits": load_digits(return_X_y=True)}
    if args.fashion.is_dir():
        sets["Fashion-MNIST"] = (
            _idx(args.fashion, "images", 16).reshape(-1, 784),
            _idx(args.fashion, "labels", 8),
        )
    header("Set", "Clusters found", "ARI", "Agreement")
    for name, (rows, truth) in sets.items():
        runs = [CLUBS(random_state=args.seed + seed).fit_predict(rows) for seed in range(4)]
        counts = [labels.max() + 1 for labels in runs]
        scores = [adjusted_rand_score(truth, labels) for labels in runs]
        agreements = [adjusted_rand_score(*pair) for pair in itertools.combinations(runs, 2)]
        ranges = (f"{min(it):.2f}–{max(it):.2f}" for it in (scores, agreements))
        line(name, f"{min(counts)}–{max(counts)}", *ranges)


def _idx(folder: Path, kind: str, offset: int) -> np.ndarray:
    paths = (next(folder.glob(f"{part}-{kind}-*.gz")) for part in ("train", "t10k"))
    return np.concatenate(
        [np.frombuffer(gzip.decompress(it.read_bytes()), np.uint8, offset=offset) for it in paths]
    )


def battery(args: argparse.Namespace) -> None:
    """Clusters found, and the ARI with the noise as one more class."""
    header("Set", "Rows × columns", "k", "Default", "Paper's rules", "HDBSCAN")
    for path in sorted((args.data / "battery").glob("*/*.data.gz")):
        rows = np.loadtxt(path, ndmin=2)
        truth = np.loadtxt(path.with_name(path.name.replace("data", "labels0")), int)
        results = [labels_of(rows, rules) for rules in RULES]
        results.append(HDBSCAN(copy=True).fit_predict(rows))
        cells = [f"{it.max() + 1}, {adjusted_rand_score(truth, it):.3f}" for it in results]
        name = f"{path.parent.name}/{path.name.split('.')[0]}"
        line(name, f"{len(rows):,} × {rows.shape[1]}", truth.max(), *cells)


def main() -> None:
    tables = {
        table.__name__: table
        for table in (generated, hard, compact, shaped, crowded, wide, battery)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="+", choices=tables)
    parser.add_argument("--seed", type=int, default=0, help="of the first generated set")
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--fashion", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    args = parser.parse_args()
    for name in args.tables:
        tables[name](args)


if __name__ == "__main__":
    main()
