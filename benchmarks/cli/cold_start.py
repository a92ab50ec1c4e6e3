"""A first run, with an empty kernel cache, beside the same run of another checkout.

python -m benchmarks.cli.cold_start --beside ../hpcluster-0.1.0
"""

from __future__ import annotations

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks.support.jobs import command

THIS_CHECKOUT = Path(__file__).resolve().parents[2]


def seconds_of_two_runs(checkout: Path, words: list[str]) -> list[float]:
    times = []
    with tempfile.TemporaryDirectory() as folder:
        env = os.environ | {"PYTHONPATH": str(checkout.resolve()), "NUMBA_CACHE_DIR": folder}
        for _ in "cold", "warm":
            began = time.perf_counter()
            limited = ["timeout", "600", *words]
            subprocess.run(limited, cwd=folder, env=env, stdout=subprocess.DEVNULL, check=True)
            times.append(time.perf_counter() - began)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--beside", type=Path, nargs="*", default=[], help="other checkouts")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2])
    parser.add_argument("--command", default="kmeans", help="it clusters the generated sample")
    asked = parser.parse_args()
    print(f"{'ranks':>5}{'cold, s':>9}{'warm, s':>9}  checkout")
    for ranks in asked.ranks:
        for checkout in THIS_CHECKOUT, *asked.beside:
            cold, warm = seconds_of_two_runs(
                checkout, command(asked.command, "--quiet", ranks=ranks)
            )
            print(f"{ranks:5}{cold:9.1f}{warm:9.2f}  {checkout}", flush=True)


if __name__ == "__main__":
    main()
