"""From the rows of a file to the rows that are clustered."""

from hpcluster.preparation.chain import Preparation
from hpcluster.preparation.scaling import Scaling

__all__ = ["Preparation", "Scaling"]
