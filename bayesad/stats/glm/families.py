"""The likelihoods. Each takes the linear predictor `eta`, the rows' `size`, and its `scalars` parameters by name.

`size` is the exposure of a count, the trials of a binomial, and the rounding step of a measurement.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import betaln, expit, gammaln, logit, stdtrit, xlogy

from bayesad.stats.distances import LOG_2PI
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE
from bayesad.stats.student import student_log_density

type Scalars = Mapping[str, np.ndarray]

# The shape and rate of the Gamma prior of each positive parameter. For "dof" it is the prior of dof − 1.
GAMMA_PRIORS = {
    "sigma": (1.0, 0.2),
    "dof": (DOF_SHAPE, DOF_RATE),
    "overdispersion": (1.0, 1.0),
    "entity_sd": (1.0, 1.0),
}
# A regression's anomalies are expected to spread this many times as widely as its response.
ANOMALY_BREADTH = 4.0
# NumPy cannot draw a Poisson count with a larger mean, which only a draw from the prior asks for.
MAX_MEAN = 1e15


class Anomalies(NamedTuple):
    """The anomalies of a regression: p ~ Beta(rate_a, rate_b) below 1/2, and F1's location, scale and dof."""

    rate_a: float
    rate_b: float
    centre: float
    breadth: float
    dof: float = 3.0


class Family(ABC):
    """A regression's likelihood and link.

    The `anomaly_` methods describe F1, a broad distribution that ignores the covariates, so that an anomaly has no
    influence on the coefficients.
    """

    title: ClassVar[str]
    link: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray: ...

    @abstractmethod
    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        """Return each row's Fisher information about eta."""

    @abstractmethod
    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Return the response on the link's scale: the eta that each row alone suggests."""

    @abstractmethod
    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray: ...

    @abstractmethod
    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray: ...


class GaussianFamily(Family):
    """The Gaussian likelihood, with a Student-t for the anomalies.

    A rounded value adds its rounding variance to its squared residual, so that the scale cannot collapse on ties.
    """

    title = "Gaussian"
    link = "identity"
    parameters: ClassVar[tuple[str, ...]] = ("sigma",)

    def _standard_log_density(self, squares: np.ndarray, scalars: Scalars) -> np.ndarray:
        return -(squares + LOG_2PI) / 2

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return self._standard_log_density(((y - eta) ** 2 + size**2 / 12) / scalars["sigma"] ** 2, scalars) - np.log(
            scalars["sigma"]
        )

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return np.ones_like(eta) / scalars["sigma"] ** 2

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return eta

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return y

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta, scalars["sigma"])

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return student_log_density(((y - anomalies.centre) / anomalies.breadth) ** 2, anomalies.dof) - np.log(
            anomalies.breadth
        )

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return anomalies.centre + anomalies.breadth * stdtrit(anomalies.dof, share)


class StudentFamily(GaussianFamily):
    title = "Student-t"
    parameters = ("sigma", "dof")

    def _standard_log_density(self, squares: np.ndarray, scalars: Scalars) -> np.ndarray:
        return student_log_density(squares, scalars["dof"])

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return super().information(eta, size, scalars) * (scalars["dof"] + 1) / (scalars["dof"] + 3)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return eta + scalars["sigma"] * rng.standard_t(scalars["dof"], eta.shape)


class PoissonFamily(Family):
    """The Poisson likelihood.

    An anomaly is the whole part of a log-logistic value, whose median is `breadth` × (1 + the typical count).
    """

    title = "Poisson"
    is_discrete = True
    link = "log"

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return y * eta - size * np.exp(eta) + (xlogy(y, size) - gammaln(y + 1))

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return self.mean(eta, size)

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return size * np.exp(np.minimum(eta, 300))

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.log((y + 0.5) / size)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(eta, size), MAX_MEAN))

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        median = anomalies.breadth * (1 + self.mean(np.array(anomalies.centre), size))
        return np.log(median) - np.log(median + y) - np.log(median + y + 1)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return np.floor(anomalies.breadth * (1 + self.mean(np.array(anomalies.centre), size)) * share / (1 - share))


class NegativeBinomialFamily(PoissonFamily):
    """A Poisson whose mean is multiplied by a Gamma variable with mean 1 and the deviation `overdispersion`."""

    title = "negative binomial"
    parameters = ("overdispersion",)

    @staticmethod
    def _gamma_shape(scalars: Scalars) -> np.ndarray:
        return 1 / (scalars["overdispersion"] ** 2 + 1e-8)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        shape = self._gamma_shape(scalars)
        counts, inverse = np.unique(y, return_inverse=True)
        log_constants = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1) - counts * np.log(shape)
        return (
            log_constants[:, inverse] + y * eta + xlogy(y, size) - (y + shape) * np.log1p(self.mean(eta, size) / shape)
        )

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return 1 / (1 / self.mean(eta, size) + scalars["overdispersion"] ** 2)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        shape = self._gamma_shape(scalars)
        return super().simulate(eta, size * rng.gamma(shape, 1 / shape, eta.shape), scalars, rng)


class BinomialFamily(Family):
    """The binomial likelihood. An anomaly is equally likely to have any number of successes."""

    title = "binomial"
    is_discrete = True
    link = "logit"

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return y * eta - size * np.logaddexp(0, eta) + (gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1))

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return size * expit(eta) * expit(-eta)

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return size * expit(eta)

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return logit((y + 0.5) / (size + 1))

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(size.astype(int), expit(eta))

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return -np.log(size + 1)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return np.floor(share * (size + 1))


class BetaBinomialFamily(BinomialFamily):
    """A binomial whose proportion is a Beta variable, with about the deviation `overdispersion` on the logit scale."""

    title = "beta-binomial"
    parameters = ("overdispersion",)

    @staticmethod
    def beta_shapes(eta: np.ndarray, scalars: Scalars) -> tuple[np.ndarray, np.ndarray]:
        variance = scalars["overdispersion"] ** 2 + 1e-8
        return (1 + np.exp(eta)) / variance, (1 + np.exp(-eta)) / variance

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        a, b = self.beta_shapes(np.clip(eta, -16, 16), scalars)
        log_combinations = gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1)
        return log_combinations + _log_rising(a, y) + _log_rising(b, size - y) - _log_rising(a + b, size)

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return 1 / (1 / super().information(eta, size, scalars) + scalars["overdispersion"] ** 2)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(size.astype(int), rng.beta(*self.beta_shapes(eta, scalars)))


def _log_rising(base: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the log of the rising factorial, Γ(base + count) / Γ(base), along a last axis of (n,) counts."""
    places: np.ndarray | slice = slice(None)
    if base.shape[-1:] == (1,):
        # Counts that share their base need only be computed once each.
        counts, places = np.unique(counts, return_inverse=True)
    # Written with the Beta function, it keeps its digits where the base is huge.
    steps = np.maximum(counts, 1)
    return ((gammaln(steps) - betaln(base, steps)) * (counts > 0))[..., places]


class GammaFamily(Family):
    """The Gamma likelihood, for waiting times and variances. `size` is its shape before any `overdispersion`.

    An anomaly is a log-logistic value about the typical one.
    """

    title = "Gamma"
    link = "log"
    parameters = ("overdispersion",)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        shape = self.information(eta, size, scalars)
        return shape * (np.log(shape * y) - eta - y * np.exp(-eta)) - (gammaln(shape) + np.log(y))

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return 1 / (1 / size + scalars["overdispersion"] ** 2)

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.exp(eta)

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.log(y)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        shape = self.information(eta, size, scalars)
        return rng.gamma(shape, np.exp(eta) / shape)

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        median = anomalies.breadth * np.exp(anomalies.centre)
        return np.log(median) - 2 * np.log(median + y)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return anomalies.breadth * np.exp(anomalies.centre) * share / (1 - share)


class MeanFamily(GaussianFamily):
    """A Gaussian mean with the known precision `size`, and a further deviation `overdispersion` between means."""

    parameters = ("overdispersion",)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        precision = self.information(eta, size, scalars)
        return (np.log(precision) - LOG_2PI) / 2 - precision / 2 * (y - eta) ** 2

    def information(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars) -> np.ndarray:
        return 1 / (1 / size + scalars["overdispersion"] ** 2)

    def simulate(self, eta: np.ndarray, size: np.ndarray, scalars: Scalars, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta, self.information(eta, size, scalars) ** -0.5)


class KnownErrorsFamily(MeanFamily):
    """Estimates with known standard errors, as in meta-analysis. An anomaly's own error widens F1."""

    title = "Gaussian (known errors)"

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        scale = np.sqrt(anomalies.breadth**2 + 1 / size)
        return student_log_density(((y - anomalies.centre) / scale) ** 2, anomalies.dof) - np.log(scale)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, anomalies: Anomalies) -> np.ndarray:
        return anomalies.centre + np.sqrt(anomalies.breadth**2 + 1 / size) * stdtrit(anomalies.dof, share)


FAMILIES: dict[str, Family] = {
    "gaussian": GaussianFamily(),
    "student": StudentFamily(),
    "poisson": PoissonFamily(),
    "negative_binomial": NegativeBinomialFamily(),
    "binomial": BinomialFamily(),
}
# A Gaussian regression takes this family when it is given standard errors.
KNOWN_ERRORS = "known_errors"
REGRESSION_FAMILIES = FAMILIES | {KNOWN_ERRORS: KnownErrorsFamily()}
# In each of these, `overdispersion` is a deviation on the scale of the link that is added to the sampling one.
CHART_FAMILIES: dict[str, Family] = {
    "mean": MeanFamily(),
    "gamma": GammaFamily(),
    "negative_binomial": FAMILIES["negative_binomial"],
    "beta_binomial": BetaBinomialFamily(),
}
