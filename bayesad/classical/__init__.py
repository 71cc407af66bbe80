"""The classical tests that stand beside the Bayesian answer."""

from bayesad.classical.hotelling import HotellingT2
from bayesad.classical.mewma import MEWMA
from bayesad.classical.pca import PCAChart
from bayesad.classical.robust import RobustDistance

__all__ = ["MEWMA", "HotellingT2", "PCAChart", "RobustDistance"]
