"""Simulation-based calibration: draw the truth from the prior, simulate, and rank it among the posterior's draws.

The simulations use SciPy's distributions, and share no code with the samplers.
"""

import numpy as np
from scipy import stats

from bayesad.stats.cells import Cells
from bayesad.stats.extremes.pareto import ParetoPrior, sample_pareto
from bayesad.stats.extremes.posterior import BOUND_BLOCKS, TailPosterior, TailPrior
from bayesad.stats.gibbs.chains import GibbsChains
from bayesad.stats.gibbs.conjugate import NormalWishart, posterior_of
from bayesad.stats.gibbs.kernel import MixtureModel
from bayesad.stats.gibbs.prior import independent_draws
from bayesad.stats.glm.families import Anomalies
from bayesad.stats.glm.model import GLM, Observed
from bayesad.stats.glm.sampling import sample_glm
from bayesad.stats.mixture.core import Core
from bayesad.stats.robust.leverage import Leverage

DRAWS = 19
ROWS = 12
D = 2
NORMAL = NormalWishart(np.array([0.5, -0.5]), 0.5, np.diag([3.0, 5.0]), 6.0)
ANOMALY = NormalWishart(np.zeros(2), 1.0, np.diag([40.0, 40.0]), 8.0)


def mixture(k=1, student=False, diagonal=False, contaminated=False, tied=False, spherical=False):
    shared_scale = k > 1 and not tied
    diagonal = diagonal or spherical
    return MixtureModel(
        k, student, diagonal, 3.0, NORMAL, shared_scale, contaminated, ANOMALY, 2.0, 6.0, tied, spherical
    )


def correlated_mixture():
    """Priors with correlations, as a contamination mixture takes them from its robust core."""
    normal = NORMAL._replace(scatter=np.array([[3.0, 3.5], [3.5, 5.0]]))
    anomaly = ANOMALY._replace(scatter=np.array([[40.0, 36.0], [36.0, 40.0]]))
    return mixture(contaminated=True)._replace(normal=normal, anomaly=anomaly)


def _component(law, scatter, diagonal, rng, covariance=None):
    if covariance is not None:
        return rng.multivariate_normal(law.centre, covariance / law.centre_rows), covariance
    if diagonal:
        covariance = np.diag(stats.invgamma((law.dof - D + 1) / 2, scale=np.diag(scatter) / 2).rvs(random_state=rng))
    else:
        covariance = stats.invwishart(law.dof, scatter).rvs(random_state=rng)
    return rng.multivariate_normal(law.centre, covariance / law.centre_rows), covariance


def _summaries(weights, means, covariances, dofs, k):
    """Quantities that ignore the order of the normal components, for arrays with a leading axis of draws."""
    shares = weights[:, :k] / weights[:, :k].sum(axis=1, keepdims=True)
    return {
        "mean": (shares * means[:, :k, 0]).sum(axis=1),
        "spread": (shares * np.log(covariances[:, :k, 1, 1])).sum(axis=1),
        "covariance": (shares * covariances[:, :k, 0, 1]).sum(axis=1),
        "largest weight": shares.max(axis=1),
        "dof": dofs[:, 0],
        "p": weights[:, k:].sum(axis=1),
        "last spread": covariances[:, k:, 0, 0].sum(axis=1),
        "last dof": dofs[:, -1],
    }


def mixture_trial(model, rng, hidden=False, exact=False, sampled_as=None, thin=15, moves=""):
    """The truth and the draws of each summary. `sampled_as` is the model that the sampler is told of."""
    k = model.n_normal
    scatter = model.normal.scatter * (rng.exponential(size=1 if model.spherical else D) if model.shared_scale else 1)
    covariances = [None] * k
    if model.tied:
        covariances = [stats.invwishart(model.normal.dof, scatter).rvs(random_state=rng)] * k
    if model.spherical:
        multiples = stats.invgamma((model.normal.dof - D + 1) / 2, scale=0.5).rvs(k, random_state=rng)
        covariances = [multiple * scatter for multiple in multiples]
    components = [_component(model.normal, scatter, model.diagonal, rng, covariance) for covariance in covariances]
    weights = rng.dirichlet([model.concentration] * k)
    dofs = [1 + rng.gamma(2, 10) if model.student else np.inf] * k
    if model.contaminated:
        law = stats.beta(model.rate_a, model.rate_b)
        rate = law.ppf(rng.random() * law.cdf(0.5))
        components.append(_component(model.anomaly, model.anomaly.scatter, model.diagonal, rng))
        weights = np.r_[weights * (1 - rate), rate]
        dofs = [*dofs, 1 + rng.gamma(2, 10)]
    labels = rng.choice(len(components), ROWS, p=weights)
    rows = np.array([rng.multivariate_normal(np.zeros(D), components[c][1]) for c in labels])
    stretches = [1 if np.isinf(dofs[c]) else np.sqrt(dofs[c] / rng.chisquare(dofs[c])) for c in labels]
    rows = rows * np.c_[stretches] + [components[c][0] for c in labels]
    censoring = np.zeros((ROWS, D), np.int8)
    if hidden:
        censoring[:, 0] = -1 * (rows[:, 0] < 0)
        rows[:, 0] = np.maximum(rows[:, 0], 0)
        rows[:4, 1] = np.nan

    cells = Cells.of_numbers(rows, censoring)
    told = sampled_as or model
    if exact:
        draws = independent_draws(told, posterior_of(told.normal, cells), DRAWS, rng)
    else:
        chains = GibbsChains(told, cells, rng, n_chains=1, core=Core.fit(cells) if told.contaminated else None)
        chains.thin = thin
        chains.moves = moves
        chains.collect([chains.run(0, DRAWS)])
        draws = chains.draws
    means, covariances = (np.array([by_component]) for by_component in zip(*components, strict=True))
    truth = _summaries(weights[None], means, covariances, np.array([dofs]), k)
    drawn = _summaries(draws.weights, draws.means, draws.covariances, draws.dofs, k)
    return {name: (truth[name][0], values) for name, values in drawn.items() if len(set(values.round(12))) > 1}


def _shape(rng, sd):
    return stats.truncnorm(-1 / sd, np.inf, scale=sd).rvs(random_state=rng)


def pareto_trial(rng):
    """The scale's prior is centred on the data, so only a wide one, as used, makes the ranks uniform."""
    shape = _shape(rng, 0.5)
    excesses = stats.genpareto(shape).rvs(25, random_state=rng)
    scales, shapes = sample_pareto(excesses, ParetoPrior(), DRAWS, rng)
    return {"scale": (1.0, scales), "shape": (shape, shapes)}


def _ranked(names, truth, draws, rng):
    picks = rng.choice(len(draws), DRAWS, replace=False)
    return {name: (true, column[picks]) for name, true, column in zip(names, truth, draws.T, strict=True)}


def tail_trial(rng, is_pareto=False, r=1, trend=False, bound=np.inf, n=25, shape_sd=0.3):
    design = np.c_[np.ones(n), np.linspace(-1.5, 1.5, n)]
    is_free = np.array([[True, trend]] * 2)
    is_free[0] &= not is_pareto
    sds = np.r_[np.array([[2, 1], [0.7, 0.3]])[is_free], shape_sd]
    while True:
        truth = np.r_[rng.normal(0, sds[:-1]), shape_sd and _shape(rng, shape_sd)]
        if is_pareto or bound == np.inf:
            break
        # The prior of bounded maxima is that without a bound, times the chance that no block of many passes it.
        if rng.random() < stats.genextreme(-truth[-1], truth[0], np.exp(truth[1])).cdf(bound) ** BOUND_BLOCKS:
            break
    coefficients = np.zeros((2, 2))
    coefficients[is_free] = truth[:-1]
    location = (design @ coefficients[0])[:, None]
    scale = np.exp(design @ coefficients[1])[:, None]
    if is_pareto:
        law = stats.genpareto(truth[-1], 0, scale)
        values = law.ppf(rng.random((n, 1)) * law.cdf(bound))
    else:
        # The largest values are the first arrivals of a Poisson process.
        law = stats.genextreme(-truth[-1], location, scale)
        values = law.ppf(law.cdf(bound) * np.exp(-rng.exponential(size=(n, r)).cumsum(axis=1)))
    prior = TailPrior(is_pareto, is_free, np.zeros((2, 2)), 0 * sds, sds, bound)
    draws = prior.points(TailPosterior(prior, values, design).sample(rng)[0]) * sds
    return _ranked(range(np.count_nonzero(sds)), truth[sds > 0], draws[:, sds > 0], rng)


def regression_trial(family, rng, entities=False, contaminated=False, remote=0, n=24):
    design = np.c_[np.ones(n), rng.normal(size=n) + 8 * (np.arange(n) < remote)]
    entity = np.arange(n) % 6
    coefficients = rng.normal([1, 0], 0.8)
    size = rng.integers(1, 6, n) * float(family not in ("gaussian", "student"))
    scalars = {"sigma": rng.exponential(5), "dof": 1 + rng.gamma(2, 10), "overdispersion": rng.exponential()}
    scalars |= {"entity_sd": rng.exponential(), "p": stats.beta(2, 12).ppf(rng.random() * stats.beta(2, 12).cdf(0.5))}
    intercepts = rng.normal(0, scalars["entity_sd"], 6) * entities
    eta = design @ coefficients + intercepts[entity]
    leverage = Leverage.fit(design) if remote else None
    kinds = np.full(n, "ordinary", object)
    if leverage:
        scalars |= {"leverage_rate": rng.beta(1, 3), "leverage_level": rng.normal(1, 5)}
        is_bad = leverage.is_remote(design) & (rng.random(n) < scalars["leverage_rate"])
        kinds[is_bad] = rng.choice(["batch", "scattered"], is_bad.sum())
        eta[kinds == "batch"] = scalars["leverage_level"]
    shape = scalars["overdispersion"] ** -2
    y = {
        "gaussian": lambda: stats.norm(eta, scalars["sigma"]),
        "student": lambda: stats.t(scalars["dof"], eta, scalars["sigma"]),
        "known_errors": lambda: stats.norm(eta, np.hypot(size**-0.5, scalars["overdispersion"])),
        "poisson": lambda: stats.poisson(size * np.exp(eta)),
        "negative_binomial": lambda: stats.nbinom(shape, shape / (shape + size * np.exp(eta))),
        "binomial": lambda: stats.binom(size.astype(int), stats.logistic.cdf(eta)),
    }[family]().rvs(random_state=rng)
    anomalies = Anomalies(2.0, 12.0, 0.0, 30.0) if contaminated else None
    if contaminated:
        anomalous = (
            np.floor(stats.fisk(1, scale=30 * (1 + size)).rvs(random_state=rng))
            if size.any()
            else 30 * rng.standard_t(3, n)
        )
        if family == "known_errors":
            anomalous = np.hypot(30, size**-0.5) * rng.standard_t(3, n)
        is_anomaly = (kinds == "scattered") | ((kinds == "ordinary") & (rng.random(n) < scalars["p"]))
        y = np.where(is_anomaly, anomalous, y)
    model = GLM(family, np.array([1.0, 0.0]), np.full(2, 0.8), entities, anomalies, leverage)
    draws = sample_glm(model, Observed(design, y.astype(float), size, entity), ["a", "b"], rng)[0]
    truth = [*coefficients, *(scalars[name] for name in draws.scalars), *intercepts[: int(entities)]]
    drawn = np.column_stack(
        [draws.coefficients, *draws.scalars.values(), *([draws.intercepts[:, 0]] if entities else [])]
    )
    return _ranked(range(len(truth)), truth, drawn, rng)


TRIALS = {
    "exact Gaussian": lambda rng: mixture_trial(mixture(), rng, exact=True),
    "Gaussian, hidden cells": lambda rng: mixture_trial(mixture(), rng, hidden=True),
    "Gaussian mixture": lambda rng: mixture_trial(mixture(2), rng),
    "diagonal mixture": lambda rng: mixture_trial(mixture(3, diagonal=True), rng),
    "Student mixture, hidden cells": lambda rng: mixture_trial(mixture(2, student=True), rng, hidden=True, thin=30),
    "contaminated Gaussian": lambda rng: mixture_trial(mixture(contaminated=True), rng, thin=30),
    "contaminated Student mixture": lambda rng: mixture_trial(mixture(2, True, contaminated=True), rng, thin=30),
    "collapsed moves": lambda rng: mixture_trial(mixture(2, True, contaminated=True), rng, True, moves="collapsed"),
    "collapsed moves, diagonal": lambda rng: mixture_trial(mixture(3, diagonal=True), rng, moves="collapsed"),
    "Hamiltonian moves": lambda rng: mixture_trial(mixture(2, True, contaminated=True), rng, moves="hamiltonian"),
    "Hamiltonian moves, diagonal": lambda rng: mixture_trial(
        mixture(3, diagonal=True), rng, thin=5, moves="hamiltonian"
    ),
    "correlated priors, collapsed moves": lambda rng: mixture_trial(correlated_mixture(), rng, moves="collapsed"),
    "correlated priors, Hamiltonian moves": lambda rng: mixture_trial(correlated_mixture(), rng, moves="hamiltonian"),
    "tied mixture": lambda rng: mixture_trial(mixture(3, tied=True), rng),
    "spherical mixture": lambda rng: mixture_trial(mixture(2, True, spherical=True), rng, hidden=True, thin=30),
    "collapsed moves, tied": lambda rng: mixture_trial(
        mixture(2, True, contaminated=True, tied=True), rng, moves="collapsed"
    ),
    "collapsed moves, spherical": lambda rng: mixture_trial(
        mixture(2, contaminated=True, spherical=True), rng, moves="collapsed"
    ),
    "Pareto": pareto_trial,
}
# Each of these runs the whole adaptive sampler, so the tests repeat them fewer times.
SLOW_TRIALS = {
    "GEV": tail_trial,
    "Gumbel": lambda rng: tail_trial(rng, shape_sd=0.0),
    "GEV with a bound": lambda rng: tail_trial(rng, bound=4.0),
    "known errors, contaminated": lambda rng: regression_trial("known_errors", rng, contaminated=True),
    "leverage points": lambda rng: regression_trial("gaussian", rng, contaminated=True, remote=5),
    "three largest, with trends": lambda rng: tail_trial(rng, r=3, trend=True),
    "Pareto with a trend and a bound": lambda rng: tail_trial(rng, is_pareto=True, trend=True, bound=6.0),
    "Gaussian regression, entities": lambda rng: regression_trial("gaussian", rng, entities=True),
    "Student regression, contaminated": lambda rng: regression_trial("student", rng, contaminated=True),
    "Poisson regression, entities, contaminated": lambda rng: regression_trial("poisson", rng, True, True),
    "negative binomial regression": lambda rng: regression_trial("negative_binomial", rng),
    "binomial regression, entities": lambda rng: regression_trial("binomial", rng, entities=True),
}


def wrong_trial(rng):
    """The covariance's update counts three rows too many."""
    return mixture_trial(mixture(), rng, sampled_as=mixture()._replace(normal=NORMAL._replace(dof=NORMAL.dof + 3)))


def uniformity_of_ranks(trial, simulations, rng):
    """The smallest p-value over the quantities, by chi-square on five bins of rank, times their number."""
    trials = [trial(rng) for _ in range(simulations)]
    names = set.intersection(*map(set, trials))
    ranks = [[(outcome[name][1] < outcome[name][0]).sum() for outcome in trials] for name in sorted(names)]
    return min(
        len(names)
        * min(
            stats.chisquare(np.bincount(np.array(quantity_ranks) // 4, minlength=5)).pvalue for quantity_ranks in ranks
        ),
        1,
    )
