"""Statistics that compare models of a table: a Gaussian, a Student-t, and contamination mixtures of clusters."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import chdtri

from bayesad.stats.cells import Cells
from bayesad.stats.mixture.contamination import ContaminationFit, fit_contamination
from bayesad.stats.mixture.mixture import Mixture
from bayesad.stats.student import fit_student_variance, student_log_density

# The names of the log odds that the mixtures give a row. Each is one of the `Axes`.
CONTRASTS = ("wide", "minority", "small cluster", "no cluster")


def _signed_log(nats: float) -> float:
    return float(np.arcsinh(np.clip(nats, -300, 300) / 2))


def _student_fit(fit: ContaminationFit, dims: np.ndarray) -> tuple[float, float, float]:
    """Return the log-likelihoods of a Gaussian and of the best Student-t, and the latter's degrees of freedom.

    Both have the shape of the fit's one cluster. The Gaussian is approximated by 200 degrees of freedom.
    """
    mixture = fit.mixture
    distances = fit.distances[0]
    log_dets = 2 * (
        np.log(mixture.weights[0]) + student_log_density(distances, mixture.dofs[0], dims) - fit.log_joint[0]
    )
    dofs = np.c_[[2.0, 3, 4.5, 7, 11, 18, 35, 200]]
    variances = fit_student_variance(distances, dofs, dims)
    log_likelihoods = (student_log_density(distances, dofs, dims, variances) - log_dets / 2).sum(axis=1)
    return log_likelihoods[-1], log_likelihoods.max(), dofs[log_likelihoods.argmax(), 0]


def _fit_statistics(fit: ContaminationFit, dims: np.ndarray) -> dict[str, float]:
    """Return the shares and sizes of a fit's components, and how far its main cluster's distances are from χ²."""
    mixture = fit.mixture
    d = fit.mixture.means.shape[1]
    weights = np.r_[mixture.weights[:-1], 0, 0]
    is_inside = fit.shares[0] > 0.5
    distances = (fit.distances[0] * d / dims)[is_inside] if is_inside.any() else np.ones(1)
    probabilities = np.array([0.1, 0.5, 0.9])
    misfit = np.log(np.quantile(distances, probabilities) / chdtri(d, 1 - probabilities) + 0.01) * np.sqrt(d)
    second = min(1, fit.n_clusters - 1)
    shift = np.linalg.norm(mixture.whitened(0, mixture.means[second] - mixture.means[0]))
    return {
        "wide share": np.sqrt(mixture.weights[-1]),
        "widening": min(np.log(fit.widening), 8),
        "second share": np.sqrt(weights[1]),
        "third share": np.sqrt(weights[2]),
        "shift": min(np.log1p(shift), 5),
        "second size": np.arcsinh((mixture.log_dets[second] - mixture.log_dets[0]) / d),
        "overlap": np.sqrt((fit.shares[0] * (1 - fit.shares[0])).mean() / (1.001 - weights[0])),
        "inner misfit": np.arcsinh(misfit[0] - misfit[1]),
        "outer misfit": np.arcsinh(misfit[2] - misfit[1]),
    }


def _third_cluster(fit: ContaminationFit) -> dict[str, float]:
    """Describe the second and third clusters, if any. A table with several of one shape may well have a rare one."""
    mixture = fit.mixture
    clusters = np.flatnonzero(~fit.is_scatter)
    if len(clusters) < 3:
        return {}
    shifts = np.linalg.norm(mixture.whitened(0, mixture.means[clusters[1:3]] - mixture.means[0]), axis=1)
    sizes = (mixture.log_dets[clusters[1:3]] - mixture.log_dets[0]) / mixture.means.shape[1]
    return {
        "three clusters": 1,
        "nearer shift of three": min(np.log1p(shifts.min()), 5),
        "unlike sizes of three": np.arcsinh(2 * np.abs(sizes).max()),
        "rows in the third": np.log1p(min(fit.shares[clusters[2]].sum(), 300)),
    }


class Mixtures(NamedTuple):
    """The contamination mixtures with one cluster, with two, and with the number that has the most evidence."""

    one: ContaminationFit
    two: ContaminationFit
    best: ContaminationFit

    @classmethod
    def fit(cls, numbers: Cells) -> Self:
        fits = fit_contamination(numbers)
        return cls(fits[0], fits[1], max(fits, key=lambda fit: fit.log_evidence))

    @property
    def distinct(self) -> list[ContaminationFit]:
        if self.best is self.one or self.best is self.two:
            return [self.one, self.two]
        return [self.one, self.two, self.best]

    @property
    def joined(self) -> Mixture:
        return Mixture.joined([fit.mixture for fit in self.distinct])

    @property
    def contrasts(self) -> np.ndarray:
        """For each of `CONTRASTS`, 1 for the `joined` components in F1, -1 for those in F0, and 0 for the others."""

        def contrast(chosen: ContaminationFit, is_anomalous: np.ndarray) -> np.ndarray:
            sides = np.where(is_anomalous, 1, -1)
            return np.concatenate(
                [sides if fit is chosen else np.zeros(fit.n_clusters + 1, int) for fit in self.distinct]
            )

        def beyond(fit: ContaminationFit, n_normal: int) -> np.ndarray:
            return contrast(fit, np.arange(fit.n_clusters + 1) >= n_normal)

        best = self.best
        return np.array(
            [beyond(self.one, 1), beyond(self.two, 1), beyond(best, best.n_large), contrast(best, best.is_scatter)]
        )

    def statistics(self, dims: np.ndarray) -> dict[str, float]:
        """Return the named statistics of the table, given the (n,) number of exact cells in each row."""
        gaussian, student, dof = _student_fit(self.one, dims)
        gains = {
            "contaminated over Gaussian": self.one.log_likelihood - gaussian,
            "Student over contaminated": student - self.one.log_likelihood,
            "two over one": self.two.log_evidence - self.one.log_evidence,
            "best over two": self.best.log_evidence - self.two.log_evidence,
        }
        statistics = {name: _signed_log(gain) for name, gain in gains.items()}
        statistics |= {f"{name}, a row": _signed_log(20 * gain / len(dims)) for name, gain in gains.items()}
        statistics |= {"tail weight": 1 / dof, "clusters": self.best.n_clusters, "large clusters": self.best.n_large}
        statistics |= _third_cluster(self.best)
        statistics["scatter share"] = np.sqrt(self.best.mixture.weights @ self.best.is_scatter)
        for label, fit in self._asdict().items():
            statistics |= {f"{label}: {name}": value for name, value in _fit_statistics(fit, dims).items()}
        return statistics
