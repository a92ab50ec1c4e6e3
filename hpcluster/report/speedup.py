"""The plot of a scaling study."""

from __future__ import annotations

from typing import Any

import matplotlib.style

from hpcluster.report import canvas


def speedup_plot(runs: list[dict[str, Any]], format_: str) -> bytes:
    """The speed-up over the first run and, beside it, each phase's seconds."""
    ranks = [run["n_ranks"] for run in runs]
    with matplotlib.style.context(["default", canvas.STYLE]):
        figure, (gains, phases) = canvas.new_figure(3.8, 2)
        gains.plot(ranks, [n / ranks[0] for n in ranks], "--", color=canvas.GREY, label="ideal")
        speedups = [run["speedup"] for run in runs]
        gains.plot(ranks, speedups, "o-", color=canvas.ACCENT, label="measured")
        gains.set(title="Speed-up of the whole command", ylabel="times as fast", ylim=0)
        for phase in dict.fromkeys(phase for run in runs for phase in run["seconds"]):
            seconds = [run["seconds"].get(phase, 0.0) for run in runs]
            if any(seconds):
                phases.plot(ranks, seconds, "o-", label=phase)
        phases.set(title="Each phase, on its slowest rank", ylabel="seconds", ylim=0)
        for axes in gains, phases:
            axes.set_xscale("log", base=2)
            axes.set_xticks(ranks, [f"{n:,}" for n in ranks])
            axes.set_xlabel("ranks")
            axes.minorticks_off()
            axes.legend()
        return canvas.Chart("speedup", "Speed-up", "", figure).to_bytes(format_)
