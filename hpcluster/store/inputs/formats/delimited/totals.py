"""The line of totals that a spreadsheet may have below its rows."""

from __future__ import annotations

import re

import numpy as np

from hpcluster.store.inputs.formats.delimited.dialect import LineError

_LABEL = re.compile(
    rb"""[\s",;|]*(?:grand )?(?:total[aes]?|totaal|sum(?:me?a?)?|gesamt\w*)\b"""
    rb"""(?P<more>[ (]+[^\W\d])?""",
    re.IGNORECASE,
)
_TOLERANCE = 1e-3  # the rows and their sums are each rounded when they are saved


def total_label(line: bytes) -> re.Match[bytes] | None:
    return _LABEL.match(line)


def column_sums(rows: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        sums = np.einsum("ij->j", rows)
        return np.nansum(rows, axis=0) if np.isnan(sums).any() else sums


def are_totals(line: bytes, values: np.ndarray, sums: np.ndarray) -> bool:
    """Whether a last line, with these values, only adds up the rows above it.

    A longer label, such as "Total Recall", is a row unless two or more columns, and all, add up.
    """
    if not (label := total_label(line)):
        return False
    with np.errstate(all="ignore"):
        equal = np.isclose(values, sums, _TOLERANCE, 0)
    n_matches = int(np.count_nonzero(equal & (sums != 0)))
    all_match = bool((equal | np.isnan(values)).all())
    if label["more"]:
        return all_match and n_matches > 1
    if n_matches and not all_match:
        raise LineError(
            0,
            " is labelled as a total, but only some of its numbers add up; remove that line, "
            "or give it another label if it is a row of data",
        )
    return bool(n_matches)
