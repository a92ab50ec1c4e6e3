"""The coordinates in which the filter works: an origin, a scale, and 16-bit or float32 words."""

from __future__ import annotations

import math

import numpy as np

from hpcluster.core.aligned import aligned_bytes
from hpcluster.kernels.base.cost_codes import EUCLIDEAN
from hpcluster.kernels.base.simd import LANES
from hpcluster.kernels.search import panel
from hpcluster.kernels.search.packing import PAIRS_ARE_FAST
from hpcluster.kernels.search.panel import LARGEST_COORDINATE, LARGEST_LENGTH, Panel
from hpcluster.metrics import Metric
from hpcluster.shard.shard import Shard

# A typical distance between centres in float32 words, which 16-bit margins hold with room.
_TYPICAL_TICKS = 4096
# 16 bits serve where centres lie at least this many roundings of a row apart.
_LEAST_ROUNDINGS = 400
TOO_WIDE_FOR_PAIRS = 50_000  # columns, whose 16-bit values could add up beyond int32


class Frame:
    """Fixed for as long as packed rows and margins are kept; `aim` gives it centres.

    It holds 16-bit words if that is allowed and the rows' bounding box leaves enough precision.
    """

    def __init__(self, shard: Shard, metric: Metric, centers: np.ndarray, pairs: bool) -> None:
        self.metric, d = metric, shard.n_features
        wide = shard.dtype == np.float64
        most = 2.0 ** (400 if wide else 100)
        origins = np.zeros((2, -(-d // LANES) * LANES), np.float64 if wide else np.float32)
        typical = panel.choose_frame(centers, origins[0])
        widest, radius = panel.measure_box(shard.survey.low, shard.survey.high, origins[1])
        reach = max(widest / LARGEST_COORDINATE, radius / LARGEST_LENGTH, 1 / most) * 1.02
        precise = (
            len(centers) < 3 or typical > _LEAST_ROUNDINGS * reach * math.sqrt(d) / 2 / d**0.25
        )
        fits = reach < most and d < TOO_WIDE_FOR_PAIRS
        self.pairs = pairs and PAIRS_ARE_FAST and precise and fits
        self.origin = origins[int(self.pairs)]
        if self.pairs:
            self.scale = float(np.float32(1 / reach)) if not wide else 1 / reach
        else:
            # With few centres and many columns, rows lie much further out than centres do.
            typical = max(typical, min(radius / 2, 32 * typical)) or radius
            power = 2.0 ** (1 - math.frexp(typical)[1])
            self.scale = _TYPICAL_TICKS * min(max(power, 1 / most), most)
        self.word = np.int32 if self.pairs else np.float32
        self.n_words = -(-d // 2) if self.pairs else d
        self.words_kept = self.n_words + 1 + (metric.code != EUCLIDEAN)  # for a row, in a tile
        self.no_words = np.empty(0, self.word)

    def aim(self, centers: np.ndarray) -> None:
        k, width = len(centers), len(self.origin) // (2 if self.pairs else 1)
        words = aligned_bytes(4 * (k + 1) * width).view(self.word).reshape(k + 1, width)
        offsets, sums, bases = np.empty((3, k + 1), np.float32)
        arrays = words, offsets, bases.view(self.word)
        common = self.origin, self.scale, self.metric.code
        precision = panel.fill_panel(centers, *common, *arrays, sums)
        self._panel = Panel(centers, *arrays, *common, *precision)
        self._sums = None if self.metric.code == EUCLIDEAN else sums

    def view(self) -> tuple[Panel, np.ndarray | None]:
        """The centres as kernels take them. Euclid's None spares compiling the other metrics."""
        return self._panel, self._sums
