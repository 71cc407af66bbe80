"""The mixtures in PyMC, with the priors and likelihood of the Gibbs kernel and the labels summed out."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesad.models.pymc.nuts import NutsSettings, sample_named
from bayesad.stats.cells import Cells
from bayesad.stats.distances import LOG_2PI
from bayesad.stats.gibbs.chains import invariant_traces
from bayesad.stats.gibbs.conjugate import NormalWishart
from bayesad.stats.gibbs.draws import Draws
from bayesad.stats.gibbs.kernel import DOF_RATE, DOF_SHAPE, MixtureModel
from bayesad.stats.sampling.convergence import CHAINS, Convergence
from bayesad.tables.encoding import Encoding


def _factored(scatter: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The unit lower triangle L and the diagonal D of the scatter L D Lᵀ."""
    root = np.linalg.cholesky(scatter)
    return root / root.diagonal(), root.diagonal() ** 2


def _components(prefix: str, distribution: NormalWishart, count: int, covariance: str, factor: Any) -> tuple[Any, Any]:
    """(count, d) means and (count, d, d) whiteners, by Bartlett's decomposition of the Wishart precision."""
    d = len(distribution.centre)
    diagonal = covariance in ("diag", "spherical")
    n_covariances = 1 if covariance == "tied" else count
    n_pivots = 1 if covariance == "spherical" else d
    rows, columns = np.tril_indices(d, -1)
    triangle, variances = _factored(distribution.scatter)
    roots = pt.sqrt(variances * factor)
    # The parameterisation is centred, because the data pin down the entries themselves, not their standardised values.
    pivots = pm.Gamma(
        f"{prefix}pivots",
        (distribution.dof - d + 1 + np.arange(n_pivots) * (not diagonal)) / 2,
        roots[:n_pivots] ** 2 / 2,
        shape=(n_covariances, n_pivots),
    )
    if covariance == "spherical":
        pivots = pivots * variances[0] / variances
    whiteners = pt.sqrt(pivots)[:, :, None] * np.eye(d)
    if d > 1 and not diagonal:
        slopes = pm.Normal(f"{prefix}slopes", 0, 1 / roots[columns], shape=(n_covariances, len(rows)))
        whiteners = pt.set_subtensor(whiteners[:, rows, columns], slopes) @ np.tril(np.linalg.inv(triangle))
    whiteners = pt.broadcast_to(whiteners, (count, d, d))

    def logp(value: Any, whiteners: Any) -> Any:
        whitened = (whiteners * (value - distribution.centre)[..., None, :]).sum(axis=-1)
        log_scale = pt.log((whiteners * np.eye(d)).sum(axis=-1)) + np.log(distribution.centre_rows) / 2
        return (log_scale - (distribution.centre_rows * whitened**2 + LOG_2PI) / 2).sum(axis=-1)

    def random(whiteners: np.ndarray, rng: np.random.Generator, size: Any) -> np.ndarray:
        noise = rng.standard_normal((*whiteners.shape[:-1], 1)) / np.sqrt(distribution.centre_rows)
        return distribution.centre + np.linalg.solve(whiteners, noise)[..., 0]

    start = np.tile(distribution.centre, (count, 1))
    means = pm.CustomDist(f"{prefix}means", whiteners, logp=logp, random=random, signature="(d,d)->(d)", initval=start)
    return means, whiteners


def log_density(rows: Any, mean: Any, whitener: Any, dof: Any, rounding: np.ndarray) -> Any:
    """Return one component's log density at (n, d) rows. It is Gaussian if `dof` is None, and otherwise Student-t."""
    d = len(rounding)
    distances = (((rows - mean) @ whitener.T) ** 2).sum(axis=-1) + (whitener**2 * rounding).sum()
    log_scale = pt.log((whitener * np.eye(d)).sum(axis=-1)).sum()
    if dof is None:
        return log_scale - (distances + d * LOG_2PI) / 2
    constant = pt.gammaln((dof + d) / 2) - pt.gammaln(dof / 2) - d / 2 * pt.log(dof * np.pi)
    return log_scale + constant - (dof + d) / 2 * pt.log1p(distances / dof)


def rate_variable(a: float, b: float) -> Any:
    return pm.Truncated("p", pm.Beta.dist(a, b), lower=0, upper=0.5, initval=min(a / (a + b), 0.4))


def normal_variables(model: MixtureModel) -> tuple[Any, Any, Any, Any]:
    """F0's weights, means, whiteners and degrees of freedom, which are None for Gaussians."""
    k = model.n_normal
    d = len(model.normal.centre)
    factor = (
        pm.Exponential("shared_scale", 1.0, shape=1 if model.spherical else d) if model.shared_scale else pt.ones(d)
    )
    weights = pm.Dirichlet("weights", np.full(k, model.concentration)) if k > 1 else pt.ones(1)
    dof = pm.Deterministic("dof", 1 + pm.Gamma("dof_above_1", DOF_SHAPE, DOF_RATE)) if model.student else None
    means, whiteners = _components("scaled_", model.normal, k, model.covariance, factor)
    return weights, means, whiteners, dof


def anomaly_variables(distribution: NormalWishart, diagonal: bool) -> tuple[Any, Any, Any]:
    """F1's mean, whitener and degrees of freedom, the first two with a leading axis of one."""
    dof = pm.Deterministic("anomaly_dof", 1 + pm.Gamma("anomaly_dof_above_1", DOF_SHAPE, DOF_RATE))
    mean, whitener = _components(
        "anomaly_scaled_", distribution, 1, "diag" if diagonal else "full", pt.ones(len(distribution.centre))
    )
    return mean, whitener, dof


def _with_hidden_cells(cells: Cells) -> Any:
    """Return the rows as a tensor in which empty and censored cells are free variables."""
    rows = pt.as_tensor(np.nan_to_num(cells.values))
    empty = np.nonzero(np.isnan(cells.values))
    if len(empty[0]):
        rows = pt.set_subtensor(rows[empty], pm.Flat("empty_cells", shape=len(empty[0])))
    censored = np.nonzero(cells.censoring)
    if len(censored[0]):
        depths = pm.HalfFlat("depth_past_limit", shape=len(censored[0]), initval=np.full(len(censored[0]), 0.3))
        rows = pt.inc_subtensor(rows[censored], cells.censoring[censored] * depths)
    return rows


def _unbatched(parameters: tuple[Any, ...]) -> list[Any]:
    """Weights, means, whiteners and dofs without the leading axes of length one that PyMC adds for the rows."""
    return [parameter[(0,) * (parameter.ndim - rank)] for parameter, rank in zip(parameters, (1, 2, 3, 1), strict=True)]


def build_model(model: MixtureModel, cells: Cells, encoding: Encoding) -> Any:
    """Build the PyMC model of a mixture.

    `rows` is observed on the models' scale. `mean`, `sd` and `covariance` are in the table's units.
    """
    k = model.n_normal
    names = [str(name) for name in encoding.coordinates]
    is_student = [model.student] * k
    if model.contaminated:
        is_student.append(True)

    def logp(rows: Any, *parameters: Any) -> Any:
        weights, means, whiteners, dofs = _unbatched(parameters)
        terms = [
            pt.log(weights[c])
            + log_density(rows, means[c], whiteners[c], dofs[c] if heavy else None, cells.rounding_variance)
            for c, heavy in enumerate(is_student)
        ]
        return pt.logsumexp(pt.stack(terms), axis=0)

    def random(*parameters: np.ndarray, rng: np.random.Generator, size: tuple) -> np.ndarray:
        weights, means, whiteners, dofs = (parameter[None] for parameter in _unbatched(parameters))
        draw = Draws(weights, means, whiteners, dofs, n_normal=k, n_chains=1)
        rows, _ = draw.simulate(np.zeros(np.prod(size), int), rng)
        return rows.reshape(*size, -1)

    coords = {"row": range(len(cells)), "column": names, "column_2": names, "component": range(k)}
    with pm.Model(coords=coords) as built:
        weights, means, whiteners, dof = normal_variables(model)
        _add_in_user_units(means, whiteners, encoding)
        dofs = pt.full(k, np.inf if dof is None else dof, "float64")
        if model.contaminated:
            rate = rate_variable(model.rate_a, model.rate_b)
            mean, whitener, anomaly_dof = anomaly_variables(model.anomaly, model.diagonal)
            weights = pt.concatenate([weights * (1 - rate), [rate]])
            dofs = pt.concatenate([dofs, [anomaly_dof]])
            means = pt.concatenate([means, mean])
            whiteners = pt.concatenate([whiteners, whitener])
        named = zip(("weights", "means", "whiteners", "dofs"), (weights, means, whiteners, dofs), strict=True)
        parameters = [pm.Deterministic(f"all_scaled_{name}", parameter) for name, parameter in named]
        if cells.is_exact.all():
            signature = "(c),(c,d),(c,d,d),(c)->(d)"
            pm.CustomDist(
                "rows",
                *parameters,
                logp=logp,
                random=random,
                signature=signature,
                observed=cells.values,
                dims=("row", "column"),
            )
        else:
            pm.Potential("rows", logp(_with_hidden_cells(cells), *parameters))
    return built


def _add_in_user_units(means: Any, whiteners: Any, encoding: Encoding) -> None:
    """Add `mean`, `sd` and `covariance` in the table's units, unless a column is transformed nonlinearly."""
    scaling = encoding.scaling
    if not scaling.bend.any():
        roots = pt.stack([pt.linalg.inv(whiteners[c]) for c in range(len(pm.modelcontext(None).coords["component"]))])
        roots = roots * scaling.unit[:, None]
        pm.Deterministic("mean", scaling.centre + scaling.scale * means, dims=("component", "column"))
        pm.Deterministic("sd", pt.sqrt((roots**2).sum(axis=2)), dims=("component", "column"))
        covariances = (roots[:, :, None] * roots[:, None]).sum(axis=3)
        pm.Deterministic("covariance", covariances, dims=("component", "column", "column_2"))


def start_at(model: MixtureModel, draws: Draws, s: int, built: Any) -> dict[str, np.ndarray]:
    """Return the values of the free variables of `built` at draw `s`."""
    k = draws.n_normal
    below = np.tril_indices(draws.means.shape[2], -1)
    start = {"weights": draws.weights[s, :k] / draws.weights[s, :k].sum(), "p": draws.rates[s]}
    start |= {"dof_above_1": draws.dofs[s, 0] - 1, "anomaly_dof_above_1": draws.dofs[s, -1] - 1}
    for prefix, prior, components in (
        ("scaled_", model.normal, slice(k)),
        ("anomaly_scaled_", model.anomaly, slice(k, None)),
    ):
        whiteners = draws.whiteners[s, components] @ _factored(prior.scatter)[0]
        start |= {f"{prefix}means": draws.means[s, components], f"{prefix}slopes": whiteners[:, *below]}
        start[f"{prefix}pivots"] = np.diagonal(whiteners, axis1=1, axis2=2) ** 2
    if model.tied:
        start |= {name: start[name][:1] for name in ("scaled_slopes", "scaled_pivots")}
    if model.spherical:
        start["scaled_pivots"] = start["scaled_pivots"][:, :1]
    return {variable.name: start[variable.name] for variable in built.free_RVs if variable.name in start}


def sample_mixture(
    model: MixtureModel, cells: Cells, encoding: Encoding, near: Draws, rng: np.random.Generator, settings: NutsSettings
) -> tuple[Draws, Convergence]:
    """Sample the posterior by NUTS, with chains that start at some of the draws `near`."""
    built = build_model(model, cells, encoding)
    starts = [start_at(model, near, s, built) for s in rng.choice(len(near), CHAINS)]
    names = [f"all_scaled_{name}" for name in ("weights", "means", "whiteners", "dofs")]
    posterior, sample_stats = sample_named(built, names, rng, settings, starts)
    weights, means, whiteners, dofs = (np.ascontiguousarray(np.concatenate(posterior[name])) for name in names)
    draws = Draws(weights, means, whiteners, dofs, model.n_normal, CHAINS)
    return draws, Convergence.of(invariant_traces(draws), sample_stats)
