"""The contamination model (1 − p) F0 + p F1."""

from typing import Any, Self

import numpy as np

from bayesad.errors import InputError, require_share
from bayesad.inference.gibbs import Mixture
from bayesad.models.base import DensityModel
from bayesad.models.mixtures import MAX_ROWS, MAX_SWEEPS, GaussianMixture
from bayesad.models.priors import ANOMALY_BREADTH, Prior
from bayesad.randomness import Seed
from bayesad.tables.encoding import Encoding
from bayesad.tables.frames import Table


class ContaminationMixture(DensityModel):
    """Normal rows from F0 and a share p < 1/2 of anomalies from F1, fitted jointly so that anomalies do not distort F0.

    Parameters
    ----------
    normal : F0, as an unfitted `Gaussian`, `GaussianMixture` or `StudentMixture`
        The default is a Gaussian mixture with K by WAIC, among those whose components are too large to be anomalies.
    anomaly : a `Prior` for F1, which is a broad Student-t
        Either may instead be a function that defines the distribution in PyMC; see `CustomContamination`.
    prior_rate : the prior mean of p
    prior_rate_rows : how many rows that guess is worth. The default, 1 / prior_rate, is one anomaly's worth.

    The other parameters are those of `Gaussian`.

    Attributes
    ----------
    contamination_ : posterior draws of p, also `p` in `posterior_`
    probability_ : each fitted row's posterior probability of being an anomaly
    """

    def __new__(cls, normal: Any = None, anomaly: Any = None, **settings: Any) -> Self:
        from bayesad.models.custom import CustomContamination

        kind: Any = CustomContamination if callable(normal) or callable(anomaly) else cls
        return super().__new__(kind)

    def __init__(
        self,
        normal: Any = None,
        anomaly: Any = None,
        *,
        prior_rate: float = 0.05,
        prior_rate_rows: float | None = None,
        engine: str = "gibbs",
        max_sweeps: int = MAX_SWEEPS,
        max_rows: int = MAX_ROWS,
        n_jobs: int | None = -1,
        random_state: Seed = 0,
    ) -> None:
        self.normal, self.anomaly, self.prior_rate, self.prior_rate_rows = normal, anomaly, prior_rate, prior_rate_rows
        self.engine, self.max_sweeps, self.max_rows = engine, max_sweeps, max_rows
        self.n_jobs, self.random_state = n_jobs, random_state

    @property
    def _normal(self) -> DensityModel:
        normal = GaussianMixture() if self.normal is None else self.normal
        if not isinstance(normal, DensityModel) or isinstance(normal, ContaminationMixture):
            raise InputError(f"normal must be Gaussian(), GaussianMixture() or StudentMixture(), not {normal!r}.")
        return normal

    @property
    def unskew(self) -> bool:  # type: ignore[override]
        return self._normal.unskew

    def _component_counts(self) -> range:
        return self._normal._component_counts()

    def _rate_prior(self) -> tuple[float, float]:
        require_share("prior_rate", self.prior_rate, below=0.5)
        rows = 1 / self.prior_rate if self.prior_rate_rows is None else self.prior_rate_rows
        if rows <= 0:
            raise InputError(f"prior_rate_rows must be above 0, not {rows!r}.")
        return float(self.prior_rate * rows), float((1 - self.prior_rate) * rows)

    def _mixture(self, k: int, encoding: Encoding) -> Mixture:
        anomaly = (
            (self.anomaly or Prior()).for_anomalies().on_model_scale(encoding, ANOMALY_BREADTH * encoding.scaling.core)
        )
        a, b = self._rate_prior()
        return self._normal._mixture(k, encoding)._replace(contaminated=True, anomaly=anomaly, rate_a=a, rate_b=b)

    def fit(self, X: Table, y: None = None, log_likelihood: bool = False) -> Self:
        super().fit(X, y, log_likelihood)
        self.contamination_ = self._draws.rates
        self.probability_ = self._probability(X, quietly=True)
        return self

    def _probability(self, X: Table, quietly: bool) -> np.ndarray:
        cells = self._encode(X, quietly)[0]
        return np.where(cells.is_blank(), np.nan, self._draws.thinned(1000).memberships(cells)[:, -1])

    def anomaly_probability(self, X: Table) -> np.ndarray:
        """The posterior probability that each row comes from F1; NaN for a row with no cell."""
        return self._probability(X, quietly=False)

    def _rate_line(self) -> str:
        low, high = np.quantile(self.contamination_, [0.05, 0.95])
        return f"p = {self.contamination_.mean():.3g} (90% interval {low:.3g} to {high:.3g})"

    def _description(self) -> list[str]:
        return [self._rate_line(), *super()._description()]
