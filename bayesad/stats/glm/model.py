"""A regression's priors and likelihood, on standardised covariates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import expit

from bayesad.stats.glm.families import GAMMA_PRIORS, REGRESSION_FAMILIES, Anomalies, Family
from bayesad.stats.robust.leverage import Leverage
from bayesad.stats.two_groups import draw_rates

# Rows are taken in chunks, so that no array of draws × rows has more entries than this.
MAX_ENTRIES = 2_000_000
# The share of the leverage points that are bad for reasons of their own is Beta(1, LEVERAGE_RATE_B).
LEVERAGE_RATE_B = 3.0
# The default prior standard deviation of a coefficient, and that of the level that a batch of those shares.
PRIOR_SD = 5.0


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


def _constrained(name: str, unconstrained: np.ndarray) -> np.ndarray:
    match name:
        case "p":
            return expit(unconstrained) / 2
        case "leverage_rate":
            return expit(unconstrained)
        case "leverage_level":
            return unconstrained
    return np.exp(unconstrained) + (name == "dof")


@dataclass(frozen=True)
class GLM:
    """A generalised linear model with its priors.

    Each coefficient is Normal(`prior_means`, `prior_sd`), and each entity's intercept is Normal(0, entity_sd).

    With `leverage`, a share `leverage_rate` of the rows with remote covariates are anomalies besides the share p. Half
    of those come from F1, and half from a batch whose linear predictor is `leverage_level` whatever the covariates.
    Without that, a fit through a batch of bad leverage points would be more probable than one that rejects them.
    """

    family_name: str
    prior_means: np.ndarray
    prior_sd: np.ndarray
    has_entities: bool
    anomalies: Anomalies | None
    leverage: Leverage | None = None

    @property
    def family(self) -> Family:
        return REGRESSION_FAMILIES[self.family_name]

    @property
    def scalar_names(self) -> list[str]:
        names = list(self.family.parameters)
        if self.has_entities:
            names.append("entity_sd")
        if self.anomalies:
            names.append("p")
        if self.leverage:
            names += ["leverage_rate", "leverage_level"]
        return names

    def at(self, points: np.ndarray) -> GLMDraws:
        """Return the draws at unconstrained points: the coefficients, and then each scalar on its own such scale."""
        d = len(self.prior_means)
        scalars = {name: _constrained(name, free) for name, free in zip(self.scalar_names, points.T[d:], strict=True)}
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
            elif name == "leverage_rate":
                total += (LEVERAGE_RATE_B - 1 + unconstrained) * np.log1p(-scalar) + unconstrained * np.log(scalar)
            elif name == "leverage_level":
                total -= ((scalar - self.prior_means[0]) / PRIOR_SD) ** 2 / 2
            else:
                shape, rate = GAMMA_PRIORS[name]
                gamma_variable = scalar - (name == "dof")
                total += (shape - 1 + unconstrained) * np.log(gamma_variable) - rate * gamma_variable
        return total

    def prior_draws(self, size: int, n_entities: int, rng: np.random.Generator) -> GLMDraws:
        scalars = {
            name: (name == "dof") + rng.standard_gamma(GAMMA_PRIORS[name][0], size) / GAMMA_PRIORS[name][1]
            for name in self.scalar_names
            if name in GAMMA_PRIORS
        }
        if self.anomalies:
            scalars["p"] = draw_rates(self.anomalies.rate_a, self.anomalies.rate_b, size, rng)
        if self.leverage:
            scalars["leverage_rate"] = rng.beta(1, LEVERAGE_RATE_B, size)
            scalars["leverage_level"] = rng.normal(self.prior_means[0], PRIOR_SD, size)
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
        terms = [normal + np.log1p(-scalars["p"]), anomalous + np.log(scalars["p"])]
        if self.leverage:
            remote = np.flatnonzero(self.leverage.is_remote(rows.design))
            rate = scalars["leverage_rate"]
            batch = self.family.log_likelihood(rows.y[remote], scalars["leverage_level"], rows.size[remote], scalars)
            bad = np.log(rate / 2) + np.logaddexp(anomalous[remote], batch)
            terms[0][:, remote] += np.log1p(-rate)
            terms[1][:, remote] = np.logaddexp(terms[1][:, remote] + np.log1p(-rate), bad)
        return terms

    def log_likelihood(self, draws: GLMDraws, rows: Observed, eta: np.ndarray | None = None) -> np.ndarray:
        terms = self.log_terms(draws, rows, draws.eta(rows) if eta is None else eta)
        if not self.anomalies:
            return terms[0]
        # This is np.logaddexp, whose own loop is not vectorised and would take most of a fit's time.
        return np.maximum(*terms) + np.log(1 + np.exp(-np.minimum(np.abs(terms[0] - terms[1]), 40)))

    def memberships(self, draws: GLMDraws, rows: Observed) -> np.ndarray:
        """Return the (S, n) probability that each row is an anomaly."""
        terms = self.log_terms(draws, rows, draws.eta(rows))
        return expit(terms[1] - terms[0]) if self.anomalies else np.zeros(terms[0].shape)

    def simulate(
        self, draws: GLMDraws, rows: Observed, rng: np.random.Generator, eta: np.ndarray | None = None
    ) -> np.ndarray:
        """Simulate an (S, n) response, with anomalies if the model has them."""
        scalars = draws.columns
        eta = draws.eta(rows) if eta is None else eta
        is_in_batch = is_scattered = np.zeros(eta.shape, bool)
        if self.leverage:
            is_bad = (rng.random(eta.shape) < scalars["leverage_rate"]) & self.leverage.is_remote(rows.design)
            is_in_batch = is_bad & (rng.random(eta.shape) < 0.5)
            is_scattered = is_bad & ~is_in_batch
            eta = np.where(is_in_batch, scalars["leverage_level"], eta)
        y = self.family.simulate(eta, rows.size, scalars, rng).astype(float)
        if self.anomalies:
            draw, row = np.nonzero(((rng.random(y.shape) < scalars["p"]) | is_scattered) & ~is_in_batch)
            y[draw, row] = self.family.anomaly_quantile(rng.random(len(row)), rows.size[row], self.anomalies)
        return y
