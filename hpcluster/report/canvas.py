"""What all figures share: their look, their colours, and how they become bytes."""

from __future__ import annotations

import io
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from matplotlib.figure import Figure

INK, ACCENT, GREY = "#1f2933", "#2f6fb0", (0.62, 0.65, 0.68)
WIDTH = 9.6  # inches
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a column may be called $x$
    "svg.fonttype": "none",  # so that the browser, which has fonts for every script, sets the text
    "svg.hashsalt": "hpcluster",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#9aa5b1",
    "axes.titlesize": 10,
    "axes.formatter.limits": (-4, 7),
    "axes.formatter.offset_threshold": 7,
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
    "legend.frameon": False,
    "image.interpolation": "nearest",
}


@dataclass
class Chart:
    name: str  # of its file
    title: str
    caption: str
    figure: Figure

    def to_bytes(self, format_: str) -> bytes:
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")
            self.figure.savefig(buffer, format=format_, dpi=150)
        return buffer.getvalue()


def new_figure(height: float, n_panels: int = 1) -> tuple[Figure, Any]:
    figure = Figure((WIDTH, height), layout="constrained")
    return figure, figure.subplots(1, n_panels)


def palette(n_clusters: int) -> np.ndarray:
    """An RGB row for each cluster, and a last one, which label -1 picks, for the outliers."""
    pairs = np.array(colormaps["tab20"].colors)  # type: ignore[attr-defined]
    known = np.delete(np.concatenate((pairs[::2], pairs[1::2])), (7, 17), axis=0)  # not the greys
    at = np.arange(n_clusters)
    spun = np.stack((at * 0.618034 % 1, 0.45 + at % 3 * 0.22, 0.92 - at % 4 * 0.09), axis=1)
    return np.vstack((known[:n_clusters] if n_clusters <= len(known) else hsv_to_rgb(spun), GREY))
