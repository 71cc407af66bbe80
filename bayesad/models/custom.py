"""The contamination model with the user's own F0 or F1."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.utils.validation import check_is_fitted

from bayesad.errors import ConvergenceWarning, InputError, warn
from bayesad.inference.criteria import log_mean
from bayesad.inference.gibbs import Mixture
from bayesad.models.contamination import ContaminationMixture
from bayesad.models.fitting import Fit
from bayesad.models.mixtures import Gaussian
from bayesad.models.posterior import as_tree
from bayesad.randomness import generator
from bayesad.tables.cells import Cells
from bayesad.tables.encoding import Encoding
from bayesad.tables.frames import Table, as_frame
from bayesad.tables.layout import Layout


def columns_of(cells: Cells, values: np.ndarray, encoding: Encoding) -> dict[str, np.ndarray]:
    """Numbers in their units, NaN unless exact, and categories as the positions of their levels."""
    numbers = dict(zip(map(str, encoding.numbers), np.where(cells.is_exact, values, np.nan).T, strict=True))
    return numbers | dict(zip(map(str, encoding.categories), cells.codes.astype(int).T, strict=True))


class CustomContamination(ContaminationMixture):
    """What `ContaminationMixture` becomes when `normal` or `anomaly` is a function. It is fitted by NUTS.

    The function is called inside a `pymc.Model` with a mapping from column names to data. It creates its priors, and
    returns a mapping from each column that it describes, or a tuple of them, to a `.dist()` distribution::

        def defects(data):
            base, slope = pm.Normal("base", 0, 2), pm.Normal("slope", 0, 1)
            return {"defects": pm.Poisson.dist(pm.math.exp(base + slope * data["speed"]))}

    The other part covers the same columns: a broad Student-t for F1, and for F0 the given model or a `Gaussian`.
    A category arrives as whole numbers, in order of first appearance.
    """

    def _build(self, columns: dict[str, np.ndarray], rng: np.random.Generator) -> Any:
        from bayesad.inference.pymc_custom import build_custom

        def built_in_for(names: list[str]) -> tuple[Mixture, Encoding]:
            table = pd.DataFrame({name: columns[name] for name in names})
            encoding = Layout.fit(table, roles=dict.fromkeys(names, "number"), transform=False, sort=False).judged
            normal = Gaussian() if callable(self.normal) or self.normal is None else self.normal
            ours = ContaminationMixture(
                normal, None if callable(self.anomaly) else self.anomaly, prior_rate=self.prior_rate
            )
            counts = ours._component_counts()
            k = (
                counts[0]
                if len(counts) == 1
                else ours.fit_cells(encoding.encode(table)[0], encoding, rng).draws.n_normal
            )
            return ours._mixture(k, encoding), encoding

        normal, anomaly = (part if callable(part) else None for part in (self.normal, self.anomaly))
        return build_custom(normal, anomaly, columns, self._rate_prior(), built_in_for)

    def sample(self, columns: dict[str, np.ndarray], rng: np.random.Generator) -> Any:
        """The array-level fit, which `Detector` also uses."""
        posterior = self._build(columns, rng)
        posterior.sample(rng)
        if not posterior.convergence.met:
            warn(
                f"The PyMC model has {posterior.convergence}. Scale its covariates, or tighten its priors.",
                ConvergenceWarning,
            )
        return posterior

    def _learn_layout(self, table: pd.DataFrame) -> Layout:
        # The user's code chooses its columns, so even one that counts the rows is on offer.
        return Layout.fit(
            table,
            roles=dict.fromkeys(table.select_dtypes("number").dropna(axis=1, how="all"), "number"),
            transform=False,
            sort=False,
        )

    @staticmethod
    def _columns(layout: Layout, X: Table) -> dict[str, np.ndarray]:
        return columns_of(*layout.encode(layout.align(as_frame(X))), layout.judged)

    def to_pymc(self, X: Table) -> Any:
        return self._build(self._columns(self._learn_layout(as_frame(X)), X), generator(self.random_state)).model

    def fit(self, X: Table, y: None = None, log_likelihood: bool = False) -> Self:
        table = as_frame(X)
        self.layout_, self.n_features_in_, self.n_rows_ = self._learn_layout(table), table.shape[1], len(table)
        self.custom_ = self.sample(self._columns(self.layout_, table), generator(self.random_state))
        self.contamination_, self.convergence_ = self.custom_.draws["p"].ravel(), self.custom_.convergence
        self.probability_ = self.anomaly_probability(table)
        groups = {"posterior": self.custom_.draws}
        if log_likelihood:
            groups["log_likelihood"] = {"rows": self.log_likelihood(table)}
        self.posterior_ = as_tree(
            groups, dims={name: list(dims) for name, dims in self.custom_.model.named_vars_to_dims.items()}
        )
        return self

    def _by_draw(self, X: Table, most: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        check_is_fitted(self, "custom_")
        return self.custom_.by_draw(self._columns(self.layout_, X), most)

    def _log_likelihoods(self, X: Table) -> Iterator[np.ndarray]:
        return (np.logaddexp(np.log1p(-p) + normal, np.log(p) + odd) for normal, odd, p in self._by_draw(X))

    def log_likelihood(self, X: Table) -> np.ndarray:
        return np.hstack(list(self._log_likelihoods(X))).reshape(*self.custom_.draws["p"].shape, -1)

    def score_samples(self, X: Table) -> np.ndarray:
        return np.concatenate([log_mean(chunk) for chunk in self._log_likelihoods(X)])

    def anomaly_probability(self, X: Table) -> np.ndarray:
        return np.concatenate(
            [expit(logit(p) + odd - normal).mean(axis=0) for normal, odd, p in self._by_draw(X, 1000)]
        )

    @property
    def _fit(self) -> Fit:
        raise InputError("A model written in PyMC has no components of ours. Work with its posterior_ and to_pymc(X).")

    def _description(self) -> list[str]:
        priors = self.custom_.model.str_repr().splitlines()
        return [self._rate_line(), str(self.convergence_), *(line.strip() for line in priors if "~" in line)]
