"""A contamination model of which F0, F1 or both are the user's own PyMC code."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from bayesad.errors import InputError, listing, suggestion
from bayesad.models.pymc.mixture import anomaly_variables, log_density, normal_variables, rate_variable
from bayesad.models.pymc.nuts import NutsSettings, sample_named
from bayesad.stats.gibbs.kernel import MixtureModel
from bayesad.stats.sampling.convergence import Convergence
from bayesad.stats.sampling.criteria import log_mean
from bayesad.tables.encoding import Encoding

type Columns = dict[str, np.ndarray]
type Definition = Callable[[Mapping[str, Any]], Mapping[str | tuple[str, ...], Any]]

CHUNK_ROWS = 2000
DRAWS_FOR_SCORES = 200
# A graph that is run once for each draw takes less time to interpret than to compile.
INTERPRETED = "FAST_COMPILE"
# PyMC keeps the data in shared variables, so one thread at a time may swap them.
_swapping = threading.Lock()


@dataclass
class _Data(dict):
    """The columns as PyMC data, made when the user's code first asks for them."""

    columns: Columns

    def __missing__(self, name: str) -> Any:
        if name not in self.columns:
            raise InputError(f"The PyMC code asks for the column {name!r}. {suggestion(name, self.columns)}")
        self[name] = pm.Data(f"column_{len(self)}", _complete(name, self.columns))
        return self[name]


def _complete(name: str, columns: Columns) -> np.ndarray:
    """Return a column, or raise if it has an empty or censored cell."""
    empty = np.isnan(columns[name])
    if empty.any():
        raise InputError(
            f"A model written in PyMC needs exact cells, and {name!r} has {empty.sum()} empty or censored. Drop those "
            "rows."
        )
    return columns[name]


class _Part(NamedTuple):
    """F0 or F1: each row's log density, and by column a random draw of all the rows."""

    log_density: Any
    simulated: dict[str, Any]


def _defined(definition: Definition, data: _Data) -> _Part:
    """Call the user's function, and return the F0 or F1 that it defines."""
    distributions = definition(data)
    if not isinstance(distributions, Mapping) or not distributions:
        raise InputError(
            'The function must return columns and their distributions, like {"defects": pm.Poisson.dist(rate)}.'
        )
    terms = []
    simulated = dict[str, Any]()
    for key, distribution in distributions.items():
        value = pt.stack([data[name] for name in key], axis=1) if isinstance(key, tuple) else data[key]
        terms.append(pm.logp(distribution, value.astype(distribution.dtype)))
        drawn = change_dist_size(distribution, value.shape[:1], expand=distribution.ndim < value.ndim)
        if isinstance(key, tuple):
            simulated |= {name: drawn[:, j] for j, name in enumerate(key)}
        else:
            simulated[key] = drawn
    return _Part(sum(terms[1:], terms[0]), simulated)


def _built_in(model: MixtureModel, is_normal: bool, encoding: Encoding, data: _Data) -> _Part:
    """Return the built-in F0 or F1, in the table's units."""
    scaling = encoding.scaling
    rows = (pt.stack([data[str(name)] for name in encoding.coordinates], axis=1) - scaling.centre) / scaling.unit
    if is_normal:
        weights, means, whiteners, dof = normal_variables(model)
    else:
        weights = pt.ones(1)
        means, whiteners, dof = anomaly_variables(model.anomaly, model.diagonal)
    terms = [
        pt.log(weights[c]) + log_density(rows, means[c], whiteners[c], dof, scaling.step**2 / 12)
        for c in range(model.n_normal if is_normal else 1)
    ]
    inverses: Any = pt.linalg.inv(whiteners)
    labels = pm.Categorical.dist(weights, size=rows.shape[0]) if len(terms) > 1 else pt.zeros(rows.shape[0], int)
    noise = pm.Normal.dist(size=rows.shape)
    if dof is not None:
        noise = noise * pt.sqrt(dof / pm.ChiSquared.dist(dof, size=(rows.shape[0], 1)))
    drawn = scaling.centre + scaling.unit * (means[labels] + (inverses[labels] * noise[:, None]).sum(axis=2))
    simulated = {str(name): drawn[:, j] for j, name in enumerate(encoding.coordinates)}
    return _Part(pt.logsumexp(pt.stack(terms), axis=0) - np.log(scaling.unit).sum(), simulated)


@dataclass
class CustomPosterior:
    """The PyMC model and, once it is sampled, its draws.

    `log_densities` are those of F0 and F1 at the rows in `data`, and `simulated` is a random draw of the `described`
    columns there.
    """

    model: Any
    data: _Data
    log_densities: list[Any]
    described: list[str]
    simulated: Any
    draws: dict[str, np.ndarray] = field(default_factory=dict)

    def sample(self, rng: np.random.Generator, settings: NutsSettings) -> None:
        self.draws, sample_stats = sample_named(self.model, None, rng, settings)
        traces = {
            f"{name}{list(index) if index else ''}": values[:, :, *index]
            for name, values in self.draws.items()
            for index in np.ndindex(values.shape[2:])
            # Components of the built-in F0 may swap labels.
            if not name.startswith(("scaled_", "weights"))
        }
        self.convergence = Convergence.of(traces, sample_stats)
        self._evaluate = pm.compile(self.model.free_RVs, self.log_densities, on_unused_input="ignore")

    @property
    def flat(self) -> dict[str, np.ndarray]:
        """The draws, with the chains one after another."""
        return {name: np.concatenate(values) for name, values in self.draws.items()}

    def prior_draws(self, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        drawn = pm.draw([self.model[name] for name in self.draws], max(size, 2), random_seed=rng, mode=INTERPRETED)
        return {name: values[:size] for name, values in zip(self.draws, drawn, strict=True)}

    def _at_each(self, output: Any, draws: dict[str, np.ndarray], seed: int = 0) -> np.ndarray:
        """Evaluate the graph `output` at each of the draws."""
        free = self.model.free_RVs
        evaluate = pm.compile(free, output, random_seed=seed, mode=INTERPRETED, on_unused_input="ignore")
        return np.array(
            [evaluate(*values) for values in zip(*(draws[variable.name] for variable in free), strict=True)]
        )

    def log_prior(self) -> np.ndarray:
        terms = [pm.logp(variable, variable, warn_rvs=False).sum() for variable in self.model.free_RVs]
        return self._at_each(pt.sum(terms), self.flat)

    def simulate(self, draws: dict[str, np.ndarray], columns: Columns, rng: np.random.Generator) -> np.ndarray:
        """Simulate (draws, rows, described) values at the covariates in `columns`."""
        with _swapping:
            for name, variable in self.data.items():
                variable.set_value(_complete(name, columns))
            return self._at_each(self.simulated, draws, int(rng.integers(2**31))).astype(float)

    def by_draw(self, columns: Columns, most: int | None = None) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each chunk of rows: the (draws, rows) log densities of F0 and F1, and the (draws, 1) values of p."""
        flat = self.flat
        n_draws = len(flat["p"])
        thin = max(n_draws // most, 1) if most else 1
        picks = np.arange(0, n_draws, thin)
        n_rows = len(next(iter(columns.values())))
        for start in range(0, n_rows, CHUNK_ROWS):
            with _swapping:
                for name, variable in self.data.items():
                    variable.set_value(_complete(name, columns)[start : start + CHUNK_ROWS])
                logs = np.array([self._evaluate(*(flat[free.name][s] for free in self.model.free_RVs)) for s in picks])
            logs = np.maximum(logs, -1e12)
            yield logs[:, 0], logs[:, 1], flat["p"][picks, None]

    def log_predictives(self, columns: Columns) -> np.ndarray:
        """The (2, n) log posterior predictive densities of F0 and F1."""
        return np.hstack(
            [
                (log_mean(normal), log_mean(anomalous))
                for normal, anomalous, _ in self.by_draw(columns, DRAWS_FOR_SCORES)
            ]
        )


def build_custom(
    normal: Definition | None,
    anomaly: Definition | None,
    columns: Columns,
    rate_prior: tuple[float, float],
    built_in_for: Callable[[list[str]], tuple[MixtureModel, Encoding]],
) -> CustomPosterior:
    """Build the PyMC model. A definition that is None stands for the built-in one, over the other's columns."""
    with pm.Model() as model:
        data = _Data(columns)
        rate = rate_variable(*rate_prior)
        parts = [None if definition is None else _defined(definition, data) for definition in (normal, anomaly)]
        described = [sorted(part.simulated) for part in parts if part]
        if described[0] != described[-1]:
            raise InputError(
                f"F0 describes {listing(described[0])} and F1 {listing(described[1])}. They must be the same."
            )
        both_parts = []
        for is_normal, part in zip((True, False), parts, strict=True):
            if part is None:
                mixture, encoding = built_in_for(described[0])
                part = _built_in(mixture, is_normal, encoding, data)
            both_parts.append(part)
        log_densities = [part.log_density for part in both_parts]
        pm.Potential("rows", pt.logaddexp(pt.log1p(-rate) + log_densities[0], pt.log(rate) + log_densities[1]))
    normal_rows, anomalous_rows = (
        pt.stack([part.simulated[name] for name in described[0]], axis=1) for part in both_parts
    )
    is_anomaly = pm.Bernoulli.dist(rate, size=(normal_rows.shape[0], 1))
    return CustomPosterior(
        model,
        data,
        log_densities=log_densities,
        described=described[0],
        simulated=pt.where(is_anomaly, anomalous_rows, normal_rows),
    )
