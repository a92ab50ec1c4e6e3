"""From the rows of a file to the rows that are clustered."""

from hpcluster.preparation.preparer import Scaling

__all__ = ["Scaling"]
