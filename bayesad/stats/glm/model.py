"""A regression's priors and likelihood, on standardised covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.stats.glm.families import FAMILIES, GAMMA_PRIORS, Anomalies, Family
from bayesad.stats.two_groups import draw_rates

# Rows are taken in chunks, so that no array of draws × rows has more entries than this.
MAX_ENTRIES = 2_000_000


class Observed(NamedTuple):
    """A regression's rows.

    `design` is (n, d) with a first column of ones, `size` is as the families take it, and `entity` is the number of
    each row's entity, or -1 for none.
    """

    design: np.ndarray
    y: np.ndarray
    size: np.ndarray
    entity: np.ndarray

    def part(self, rows: Any) -> Self:
        return type(self)(*(array[rows] for array in self))

    def chunks(self, n_draws: int) -> Iterator[Self]:
        step = MAX_ENTRIES // n_draws
        return (self.part(slice(start, start + step)) for start in range(0, len(self.y), step))


@dataclass(frozen=True)
class GLMDraws:
    """S draws of a regression's parameters.

    `coefficients` is (S, d), each of the `scalars` is (S,), and `intercepts` is (S, entities + 1), with the last column
    for a new entity.
    """

    coefficients: np.ndarray
    scalars: dict[str, np.ndarray]
    intercepts: np.ndarray | None

    def __getitem__(self, which: Any) -> Self:
        scalars = {name: scalar[which] for name, scalar in self.scalars.items()}
        intercepts = None if self.intercepts is None else self.intercepts[which]
        return type(self)(self.coefficients[which], scalars, intercepts)

    def without_entities(self) -> Self:
        return self if self.intercepts is None else replace(self, intercepts=self.intercepts[:, -1:])

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """The scalars as (S, 1) arrays, which broadcast over rows."""
        return {name: scalar[:, None] for name, scalar in self.scalars.items()}

    def eta(self, rows: Observed) -> np.ndarray:
        """Return the (S, n) linear predictor."""
        fixed = self.coefficients @ rows.design.T
        return fixed if self.intercepts is None else fixed + self.intercepts[:, rows.entity]


@dataclass(frozen=True)
class GLM:
    """A generalised linear model with its priors.

    Each coefficient is Normal(`prior_means`, `prior_sd`), and each entity's intercept is Normal(0, entity_sd).
    """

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
        names = list(self.family.parameters)
        if self.has_entities:
            names.append("entity_sd")
        if self.anomalies:
            names.append("p")
        return names

    def at(self, points: np.ndarray) -> GLMDraws:
        """Return the draws at unconstrained points: coefficients, logs of the positive scalars, and the logit of 2p."""
        d = len(self.prior_means)
        scalars = {
            name: expit(unconstrained) / 2 if name == "p" else np.exp(unconstrained) + (name == "dof")
            for name, unconstrained in zip(self.scalar_names, points.T[d:], strict=True)
        }
        return GLMDraws(points[:, :d], scalars, None)

    def log_prior(self, draws: GLMDraws, unconstrained: bool = False) -> np.ndarray:
        """Return each draw's log prior density, up to a constant and without the entities' intercepts.

        If `unconstrained`, it includes the Jacobian of the transform in `at`.
        """
        total = -(((draws.coefficients - self.prior_means) / self.prior_sd) ** 2).sum(axis=1) / 2
        for name, scalar in draws.scalars.items():
            if name == "p" and self.anomalies:
                total += (self.anomalies.rate_a - 1) * np.log(scalar) + (self.anomalies.rate_b - 1) * np.log1p(-scalar)
                if unconstrained:
                    total += np.log(scalar * (1 - 2 * scalar))
            else:
                shape, rate = GAMMA_PRIORS[name]
                gamma_variable = scalar - (name == "dof")
                total += (shape - 1 + unconstrained) * np.log(gamma_variable) - rate * gamma_variable
        return total

    def prior_draws(self, size: int, n_entities: int, rng: np.random.Generator) -> GLMDraws:
        scalars = {
            name: (name == "dof") + rng.standard_gamma(GAMMA_PRIORS[name][0], size) / GAMMA_PRIORS[name][1]
            for name in self.scalar_names
            if name != "p"
        }
        if self.anomalies:
            scalars["p"] = draw_rates(self.anomalies.rate_a, self.anomalies.rate_b, size, rng)
        intercepts = rng.normal(0, scalars["entity_sd"][:, None], (size, n_entities + 1)) if self.has_entities else None
        coefficients = rng.normal(self.prior_means, self.prior_sd, (size, len(self.prior_means)))
        return GLMDraws(coefficients, scalars, intercepts)

    def log_terms(self, draws: GLMDraws, rows: Observed, eta: np.ndarray) -> list[np.ndarray]:
        """The (S, n) log of (1 − p) F0, and of p F1 if there are anomalies."""
        scalars = draws.columns
        normal = self.family.log_likelihood(rows.y, eta, rows.size, scalars)
        if not self.anomalies:
            return [normal]
        anomalous = self.family.anomaly_log_density(rows.y, rows.size, self.anomalies)
        return [normal + np.log1p(-scalars["p"]), anomalous + np.log(scalars["p"])]

    def log_likelihood(self, draws: GLMDraws, rows: Observed, eta: np.ndarray | None = None) -> np.ndarray:
        terms = self.log_terms(draws, rows, draws.eta(rows) if eta is None else eta)
        return np.logaddexp(*terms) if self.anomalies else terms[0]

    def memberships(self, draws: GLMDraws, rows: Observed) -> np.ndarray:
        """Return the (S, n) probability that each row is an anomaly."""
        terms = self.log_terms(draws, rows, draws.eta(rows))
        return expit(terms[1] - terms[0]) if self.anomalies else np.zeros(terms[0].shape)

    def simulate(self, draws: GLMDraws, rows: Observed, rng: np.random.Generator) -> np.ndarray:
        """Simulate an (S, n) response, with anomalies if the model has them."""
        y = self.family.simulate(draws.eta(rows), rows.size, draws.columns, rng).astype(float)
        if self.anomalies:
            draw, row = np.nonzero(rng.random(y.shape) < draws.columns["p"])
            y[draw, row] = self.family.anomaly_quantile(rng.random(len(row)), rows.size[row], self.anomalies)
        return y
