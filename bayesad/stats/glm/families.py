"""The likelihoods. Each takes the linear predictor `eta`, the rows' `size`, and its own parameters by name.

`size` is the exposure of a count, the trials of a binomial, and the rounding step of a measurement.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit, stdtrit, xlogy

from bayesad.records import saved_as
from bayesad.stats.distances import LOG_2PI, log_student_constant
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE

type Own = Mapping[str, np.ndarray]

# The shape and rate of the Gamma prior of each positive parameter. The degrees of freedom are 1 more than theirs.
GAMMA_PRIORS = {
    "sigma": (1.0, 0.2),
    "dof": (DOF_SHAPE, DOF_RATE),
    "overdispersion": (1.0, 1.0),
    "entity_sd": (1.0, 1.0),
}
# NumPy cannot draw a Poisson count with a larger mean, which only a draw from the prior asks for.
MAX_MEAN = 1e15


@saved_as("regression_anomalies")
class Anomalies(NamedTuple):
    """p ~ Beta(rate_a, rate_b) below 1/2, and the place, breadth and tail of F1."""

    rate_a: float
    rate_b: float
    centre: float
    breadth: float
    dof: float = 3.0


class Family(ABC):
    """Its `anomaly_` methods are F1, a broad law that ignores the covariates, so that an anomaly has no pull at all."""

    title: ClassVar[str]
    link: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray: ...

    @abstractmethod
    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        """Fisher's, about eta."""

    @abstractmethod
    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        """The eta that each row alone suggests."""

    @abstractmethod
    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray: ...

    @abstractmethod
    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray: ...


def _student(squares: np.ndarray, dof: np.ndarray | float) -> np.ndarray:
    return log_student_constant(dof) - (dof + 1) / 2 * np.log1p(squares / dof)


class Gaussian(Family):
    """A rounded value adds its rounding variance to its squared residual, so that the scale cannot collapse on ties."""

    title = "Gaussian"
    link = "identity"
    parameters: ClassVar[tuple[str, ...]] = ("sigma",)

    def _standard(self, squares: np.ndarray, own: Own) -> np.ndarray:
        return -(squares + LOG_2PI) / 2

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return self._standard(((y - eta) ** 2 + size**2 / 12) / own["sigma"] ** 2, own) - np.log(own["sigma"])

    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return np.ones_like(eta) / own["sigma"] ** 2

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return eta

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return y

    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(eta, own["sigma"])

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        return _student(((y - law.centre) / law.breadth) ** 2, law.dof) - np.log(law.breadth)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        return law.centre + law.breadth * stdtrit(law.dof, share)


class Student(Gaussian):
    title = "Student-t"
    parameters = ("sigma", "dof")

    def _standard(self, squares: np.ndarray, own: Own) -> np.ndarray:
        return _student(squares, own["dof"])

    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return super().information(eta, size, own) * (own["dof"] + 1) / (own["dof"] + 3)

    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray:
        return eta + own["sigma"] * rng.standard_t(own["dof"], eta.shape)


class Poisson(Family):
    """An anomaly is the whole part of a log-logistic value, whose median is `breadth` times the typical count."""

    title = "Poisson"
    link = "log"

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return y * eta - size * np.exp(eta) + (xlogy(y, size) - gammaln(y + 1))

    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return self.mean(eta, size)

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return size * np.exp(np.minimum(eta, 300))

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return np.log((y + 0.5) / size)

    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean(eta, size), MAX_MEAN))

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        median = law.breadth * (1 + self.mean(np.array(law.centre), size))
        return np.log(median) - np.log(median + y) - np.log(median + y + 1)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        return np.floor(law.breadth * (1 + self.mean(np.array(law.centre), size)) * share / (1 - share))


class NegativeBinomial(Poisson):
    """A Poisson whose mean is multiplied by a Gamma variable with mean 1 and the deviation `overdispersion`."""

    title = "negative binomial"
    parameters = ("overdispersion",)

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        shape = 1 / (own["overdispersion"] ** 2 + 1e-8)
        counts, places = np.unique(y, return_inverse=True)
        ways = gammaln(counts + shape) - gammaln(shape) - gammaln(counts + 1) - counts * np.log(shape)
        return ways[:, places] + y * eta + xlogy(y, size) - (y + shape) * np.log1p(self.mean(eta, size) / shape)

    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return 1 / (1 / self.mean(eta, size) + own["overdispersion"] ** 2)

    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray:
        shape = 1 / (own["overdispersion"] ** 2 + 1e-8)
        return super().simulate(eta, size * rng.gamma(shape, 1 / shape, eta.shape), own, rng)


class Binomial(Family):
    """An anomaly is equally likely to have any number of successes."""

    title = "binomial"
    link = "logit"

    def log_likelihood(self, y: np.ndarray, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return y * eta - size * np.logaddexp(0, eta) + (gammaln(size + 1) - gammaln(y + 1) - gammaln(size - y + 1))

    def information(self, eta: np.ndarray, size: np.ndarray, own: Own) -> np.ndarray:
        return size * expit(eta) * expit(-eta)

    def mean(self, eta: np.ndarray, size: np.ndarray) -> np.ndarray:
        return size * expit(eta)

    def linked(self, y: np.ndarray, size: np.ndarray) -> np.ndarray:
        return logit((y + 0.5) / (size + 1))

    def simulate(self, eta: np.ndarray, size: np.ndarray, own: Own, rng: np.random.Generator) -> np.ndarray:
        return rng.binomial(size.astype(int), expit(eta))

    def anomaly_log_density(self, y: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        return -np.log(size + 1)

    def anomaly_quantile(self, share: np.ndarray, size: np.ndarray, law: Anomalies) -> np.ndarray:
        return np.floor(share * (size + 1))


FAMILIES: dict[str, Family] = {
    "gaussian": Gaussian(),
    "student": Student(),
    "poisson": Poisson(),
    "negative_binomial": NegativeBinomial(),
    "binomial": Binomial(),
}
