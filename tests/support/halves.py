"""A toy algorithm in one file: rows lie on one side or the other of a column's mid-range."""

from dataclasses import dataclass

import numpy as np

from hpcluster.algorithms import Algorithm
from hpcluster.kmeans.nearest import label_and_tally
from hpcluster.kmeans.update.rules import means_of_labels
from hpcluster.metrics import EUCLIDEAN
from hpcluster.model import Model
from hpcluster.options.algorithm import AlgorithmOptions
from hpcluster.options.fields import at_least, option


@dataclass(frozen=True, eq=False, kw_only=True)
class HalvesOptions(AlgorithmOptions):
    axis: int = option(0, "the column to cut (default: {default})", parse=int, whole=at_least(0))


class Halves(Algorithm):
    """Cut the rows in two."""

    name, title, summary = "halves", "Two halves", "cut the rows in two"
    options_class = HalvesOptions
    iterates = False

    def fit(self, shard, options, monitor):
        cut = options.axis, (shard.survey.low + shard.survey.high)[options.axis] / 2
        shard.map(self.labeler(cut, shard, scores=False))
        centers = means_of_labels(shard, 2, EUCLIDEAN).centers(np.zeros((2, shard.n_features)))
        sizes, inertia = label_and_tally(shard, centers, EUCLIDEAN, lambda block: None)
        return Model(self.name, centers, sizes, inertia, 1, True, arrays={"cut": np.array(cut)})

    def unpack(self, model):
        axis, value = model.arrays["cut"]
        return int(axis), value

    def labeler(self, parts, shard, scores):
        axis, value = parts

        def label(block):
            block.labels[:] = block.rows[:, axis] > value

        return label
