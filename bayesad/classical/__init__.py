"""The classical tests that stand beside the Bayesian answer."""

from bayesad.classical.hotelling import HotellingT2
from bayesad.classical.robust import RobustDistance

__all__ = ["HotellingT2", "RobustDistance"]
