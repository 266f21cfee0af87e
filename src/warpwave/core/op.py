"""An operation: its meaning, its reference and its tuning policy."""

from warpwave.core.policy import TuningPolicy
from warpwave.core.reference import Reference
from warpwave.core.variant import P


class Op(Reference[P], TuningPolicy[P]):
    """An operation implements `Meaning` itself, and inherits the other two parts."""
