"""The settings that every step of one fit shares."""

from dataclasses import dataclass

from bayesad.pipeline.proofreading import Proofreader
from bayesad.scorers.registry import Method
from bayesad.stats.two_groups import RatePrior
from bayesad.tables.layout import Layout


@dataclass(frozen=True)
class FitSettings:
    """The roles of the columns, the scoring method, whether the rows are a clean reference, and the prior of p."""

    layout: Layout
    method: Method
    clean: bool
    rate_prior: RatePrior
    n_jobs: int | None
    proofreader: Proofreader | None = None

    @property
    def uses_every_axis(self) -> bool:
        """Whether a row's cells, residuals and relations count beside its score, as they do for the default method."""
        return self.method.uses_every_axis and not self.layout.image_shape
