"""Draw the ratios that lloyd.py saved with --json.

python -m benchmarks.kmeans.plot one-core.json [two-cores.json] -o docs/pictures/lloyd.png
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.kmeans.lloyd import PEERS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", type=Path, nargs="+")
    parser.add_argument("-o", type=Path, required=True)
    args = parser.parse_args()
    figure = Figure(figsize=(8, 6.5), layout="constrained")
    axes = figure.subplots()
    names = "one thread", "two ranks against two threads"
    for path, name, marker in zip(args.tables, names, "oD", strict=False):
        table = json.loads(path.read_text())
        ratios = [min(times[it] for it in PEERS) / times["hpcluster"] for times in table.values()]
        axes.plot(ratios, list(table), marker, label=name)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 3, 5, 10, 20, 50], ["1", "2", "3", "5", "10", "20", "50"])
    axes.set(xlabel="Time of the fastest peer ÷ ours, for twenty iterations")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    figure.savefig(args.o, dpi=110)


if __name__ == "__main__":
    main()
