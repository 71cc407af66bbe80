"""A regression's priors and likelihood, on standardised covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.records import saved_as
from bayesad.stats.glm.families import FAMILIES, GAMMA_PRIORS, Anomalies, Family
from bayesad.stats.prior_rate import draw_rates

# Rows are taken in chunks, so that no array of draws × rows has more entries than this.
MAX_ENTRIES = 2_000_000


class Observed(NamedTuple):
    """An (n, d) design whose first column is 1; the response; each row's `size`; and its entity's number, or -1."""

    design: np.ndarray
    y: np.ndarray
    size: np.ndarray
    entity: np.ndarray

    def part(self, rows: Any) -> Self:
        return type(self)(*(own[rows] for own in self))

    def chunks(self, n_draws: int) -> Iterator[Self]:
        step = MAX_ENTRIES // n_draws
        return (self.part(slice(start, start + step)) for start in range(0, len(self.y), step))


@saved_as("regression_draws")
@dataclass(frozen=True)
class GLMDraws:
    """(S, d) `coefficients`, (S,) `scalars` by name, and (S, entities + 1) `intercepts`, the last for a new entity."""

    coefficients: np.ndarray
    scalars: dict[str, np.ndarray]
    intercepts: np.ndarray | None

    def __getitem__(self, which: Any) -> Self:
        scalars = {name: own[which] for name, own in self.scalars.items()}
        return type(self)(
            self.coefficients[which], scalars, None if self.intercepts is None else self.intercepts[which]
        )

    def without_entities(self) -> Self:
        return self if self.intercepts is None else replace(self, intercepts=self.intercepts[:, -1:])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The scalars, to broadcast along rows."""
        return {name: own[:, None] for name, own in self.scalars.items()}

    def eta(self, rows: Observed) -> np.ndarray:
        fixed = self.coefficients @ rows.design.T
        return fixed if self.intercepts is None else fixed + self.intercepts[:, rows.entity]


@saved_as("generalized_linear_model")
@dataclass(frozen=True)
class GLM:
    """Each coefficient is Normal(`prior_means`, `prior_sd`). Each entity's intercept is Normal(0, entity_sd)."""

    family_name: str
    prior_means: np.ndarray
    prior_sd: float
    has_entities: bool
    anomalies: Anomalies | None

    @property
    def family(self) -> Family:
        return FAMILIES[self.family_name]

    @property
    def scalar_names(self) -> list[str]:
        return [*self.family.parameters, *["entity_sd"] * self.has_entities, *["p"] * bool(self.anomalies)]

    def at(self, points: np.ndarray) -> GLMDraws:
        """From unconstrained points: the coefficients, the logs of the positive scalars, and the logit of 2p."""
        d = len(self.prior_means)
        scalars = {
            name: expit(own) / 2 if name == "p" else np.exp(own) + (name == "dof")
            for name, own in zip(self.scalar_names, points.T[d:], strict=True)
        }
        return GLMDraws(points[:, :d], scalars, None)

    def log_prior(self, draws: GLMDraws, unconstrained: bool = False) -> np.ndarray:
        """Up to a constant, and without the entities' intercepts."""
        total = -(((draws.coefficients - self.prior_means) / self.prior_sd) ** 2).sum(axis=1) / 2
        for name, own in draws.scalars.items():
            if name == "p" and self.anomalies:
                total += (self.anomalies.rate_a - 1) * np.log(own) + (self.anomalies.rate_b - 1) * np.log1p(-own)
                total += np.log(own * (1 - 2 * own)) if unconstrained else 0
            else:
                shape, rate = GAMMA_PRIORS[name]
                above = own - (name == "dof")
                total += (shape - 1 + unconstrained) * np.log(above) - rate * above
        return total

    def prior_draws(self, size: int, n_entities: int, rng: np.random.Generator) -> GLMDraws:
        scalars = {
            name: (name == "dof") + rng.standard_gamma(GAMMA_PRIORS[name][0], size) / GAMMA_PRIORS[name][1]
            for name in self.scalar_names
            if name != "p"
        }
        if self.anomalies:
            scalars["p"] = draw_rates(*self.anomalies[:2], size, rng)
        intercepts = rng.normal(0, scalars["entity_sd"][:, None], (size, n_entities + 1)) if self.has_entities else None
        return GLMDraws(rng.normal(self.prior_means, self.prior_sd, (size, len(self.prior_means))), scalars, intercepts)

    def log_terms(self, draws: GLMDraws, rows: Observed, eta: np.ndarray) -> list[np.ndarray]:
        """The (S, n) log of (1 − p) F0, and of p F1 if there are anomalies."""
        own = draws.columns
        normal = self.family.log_likelihood(rows.y, eta, rows.size, own)
        if not self.anomalies:
            return [normal]
        odd = self.family.anomaly_log_density(rows.y, rows.size, self.anomalies)
        return [normal + np.log1p(-own["p"]), odd + np.log(own["p"])]

    def log_likelihood(self, draws: GLMDraws, rows: Observed, eta: np.ndarray | None = None) -> np.ndarray:
        terms = self.log_terms(draws, rows, draws.eta(rows) if eta is None else eta)
        return np.logaddexp(*terms) if self.anomalies else terms[0]

    def memberships(self, draws: GLMDraws, rows: Observed) -> np.ndarray:
        """The (S, n) chance of being an anomaly."""
        terms = self.log_terms(draws, rows, draws.eta(rows))
        return expit(terms[1] - terms[0]) if self.anomalies else np.zeros(terms[0].shape)

    def simulate(self, draws: GLMDraws, rows: Observed, rng: np.random.Generator) -> np.ndarray:
        """An (S, n) response."""
        y = self.family.simulate(draws.eta(rows), rows.size, draws.columns, rng).astype(float)
        if self.anomalies:
            which = np.nonzero(rng.random(y.shape) < draws.columns["p"])
            y[which] = self.family.anomaly_quantile(rng.random(len(which[0])), rows.size[which[1]], self.anomalies)
        return y
