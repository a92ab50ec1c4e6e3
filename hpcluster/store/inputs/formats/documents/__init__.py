"""Documents as sparse rows."""

from hpcluster.store.inputs.formats.documents.raw import JSON_LINES, PLAIN_TEXT
from hpcluster.store.inputs.formats.documents.terms import WEIGHTED_TERMS

__all__ = ["JSON_LINES", "PLAIN_TEXT", "WEIGHTED_TERMS"]
