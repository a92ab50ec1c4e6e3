"""The steps that change values and keep the columns. Each keeps a zero as it is."""

from __future__ import annotations

from hpcluster.kernels.preparation import functions
from hpcluster.kernels.preparation.rows import normalize
from hpcluster.preparation.entries import as_entries, values_of
from hpcluster.preparation.steps.base import Step
from hpcluster.source import Rows


class Log1p(Step):
    name = "log1p"
    domain = "it needs values above -1, unlike arcsinh"

    def apply(self, rows: Rows) -> Rows:
        return self.overwrite_chosen(rows, lambda it: functions.log1p(values_of(it).reshape(-1)))


class Arcsinh(Step):
    name, argument, example = "arcsinh", "a cofactor", "5"

    def apply(self, rows: Rows) -> Rows:
        return self.overwrite_chosen(
            rows, lambda it: functions.arcsinh(values_of(it).reshape(-1), self.value)
        )


class Normalize(Step):
    name, argument, example = "normalize", "a total", "1e4"
    domain = "it needs a row of zeros, or one whose sum is positive"

    def apply(self, rows: Rows) -> Rows:
        return self.overwrite_chosen(rows, lambda it: normalize(as_entries(it), self.value))
