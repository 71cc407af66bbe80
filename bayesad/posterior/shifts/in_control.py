"""The posterior of the in-control level and overdispersion of a series, and the limits that follow from it."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayesad.posterior.shifts.model import Series, ShiftModel, ShiftPrior
from bayesad.stats.glm.families import CHART_FAMILIES, Anomalies
from bayesad.stats.quadrature import Nodes, adaptive_nodes
from bayesad.stats.robust.scale import mad_scale, winsorised_scale

# A longer history is searched on the first number of points, and the result is refined on the second.
MAX_SEARCHED = 600
MAX_REFINED = 20_000
# From this many points on, the level is known to a twentieth of a deviation, and one node stands for the posterior.
MANY_POINTS = 400
# The overdispersion has a half-Cauchy prior whose scale is this share of the sampling deviation.
OVERDISPERSION_SCALE = 0.3
# A wild measurement is a Cauchy variable with this many times the series' spread.
WILD_BREADTH = 4.0
# Limits are computed for at most this many sizes, and interpolated between them.
MAX_SIZES = 12
N_SUPPORT = 800


def shift_model(family_name: str, series: Series, prior: ShiftPrior) -> ShiftModel:
    """Set up the model of a series, with the distribution of wild values placed about its median."""
    family = CHART_FAMILIES[family_name]
    linked = family.linked(*series)
    breadth = WILD_BREADTH * winsorised_scale(linked) if family.link == "identity" else 1.0
    wild = Anomalies(rate_a=0.0, rate_b=0.0, centre=float(np.median(linked)), breadth=breadth or 1.0, dof=1.0)
    return ShiftModel(family_name, float(np.median(series.sizes)), wild, prior)


def fit_in_control(model: ShiftModel, history: Series, has_own_spread: bool) -> Nodes:
    """Find the posterior of the level, the overdispersion and p by adaptive quadrature.

    With `has_own_spread`, the overdispersion is the whole spread of individual measurements, and its logarithm has a
    flat prior. Otherwise it is what the points have beyond their sampling variance, and is expected to be small.
    """
    series = history.thinned(MAX_SEARCHED)
    n = len(series.values)
    sampling = float(model.deviations(np.array(model.wild.centre), np.array(0.0)))

    def log_prior(overdispersions: np.ndarray) -> np.ndarray:
        """Return the log density of the logarithm of the overdispersion."""
        # Under the flat prior, this only keeps the spread from sinking far below the rounding of the values.
        ratios = overdispersions / (OVERDISPERSION_SCALE * sampling)
        return np.log(ratios) - np.log1p(ratios**2) / (2 if has_own_spread else 1)

    def posterior_on(levels: np.ndarray, overdispersions: np.ndarray) -> Nodes:
        """Weigh the nodes of a grid that is even in the logarithm of the overdispersion, and in deviations."""
        nodes = model.prior.nodes_at(levels, overdispersions)
        log_priors = log_prior(nodes.overdispersions) + np.log(nodes.weights * model.deviations(*nodes[:2]))
        return nodes._replace(weights=softmax(model.log_likelihoods(series, nodes) + log_priors))

    # After a large shift the posterior has a mode at each level, so a coarse search first finds the best of them.
    linked = model.family.linked(*series)
    short_term = max(float(mad_scale(np.diff(linked))) / np.sqrt(2), sampling)
    spreads = np.geomspace(short_term / 4, 1.5 * max(winsorised_scale(linked), short_term), 6)
    levels = np.unique(np.quantile(linked, np.linspace(0.05, 0.95, 11)))
    nodes = adaptive_nodes(posterior_on, model.deviations, (levels, spreads), n, n_steps=11 if n < MANY_POINTS else 7)
    if n < MANY_POINTS:
        return nodes
    return _refined(model, history.thinned(MAX_REFINED), nodes.mean(), log_prior)


def _refined(model: ShiftModel, series: Series, node: Nodes, log_prior: Callable[[np.ndarray], np.ndarray]) -> Nodes:
    """Move one node by a step of EM, which costs far less on a long series than a round of the quadrature."""
    weights = 1 - model.in_hindsight(series, node).out_of_control
    unit = model.deviations(node.levels, node.overdispersions)

    def moved(step: np.ndarray) -> Nodes:
        return node._replace(
            levels=node.levels + unit * step[0], overdispersions=node.overdispersions * np.exp(step[1])
        )

    def loss(step: np.ndarray) -> float:
        levels, overdispersions = moved(step)[:2]
        scalars = {"overdispersion": overdispersions[:, None]}
        log_likelihoods = model.family.log_likelihood(series.values, levels[:, None], series.sizes, scalars)
        return -(log_likelihoods @ weights + log_prior(overdispersions)).item() / len(weights)

    return moved(minimize(loss, np.zeros(2), bounds=[(-1, 1)] * 2, tol=1e-6, options={"eps": 1e-4}).x)


def _support(model: ShiftModel, nodes: Nodes, size: float) -> np.ndarray:
    """Return rising values that span the predictive distribution of a point of this size."""
    mean = nodes.mean()
    deviation = model.family.information(mean.levels, np.array(size), {"overdispersion": mean.overdispersions}) ** -0.5
    steps = np.sinh(np.linspace(-3, 3, N_SUPPORT)) * 1.5
    values = model.family.mean(mean.levels + np.minimum(deviation, 1.5) * steps, np.array(size))
    if not model.family.is_discrete:
        return values
    return np.unique(np.r_[0, values.round(), np.arange(min(values[-1], 50))])


def _quantiles_at(model: ShiftModel, nodes: Nodes, size: float, tail: float) -> tuple[float, float]:
    values = _support(model, nodes, size)
    scalars = {"overdispersion": nodes.overdispersions[:, None]}
    sizes = np.full(len(values), size)
    densities = nodes.weights @ np.exp(model.family.log_likelihood(values, nodes.levels[:, None], sizes, scalars))
    masses = densities * np.gradient(values)
    cumulative = np.cumsum(masses) / masses.sum()
    if model.family.is_discrete:
        low, high = values[np.searchsorted(cumulative, [tail, 1 - tail])]
    else:
        low, high = np.interp([tail, 1 - tail], cumulative - masses / masses.sum() / 2, values)
    return low, high


def predictive_limits(model: ShiftModel, nodes: Nodes, sizes: np.ndarray, tail: float) -> np.ndarray:
    """Return the (3, n) lower limits, means and upper limits of points in control, which leave `tail` on each side."""
    anchors = np.unique(sizes)
    if len(anchors) > MAX_SIZES:
        anchors = np.unique(anchors[np.searchsorted(anchors, np.geomspace(anchors[0], anchors[-1], MAX_SIZES)[:-1])])
        anchors = np.r_[anchors, sizes.max()]
    means = nodes.weights @ np.broadcast_to(
        model.family.mean(nodes.levels[:, None], anchors), (len(nodes.levels), len(anchors))
    )
    low, high = np.transpose([_quantiles_at(model, nodes, size, tail) for size in anchors])
    return np.array([np.interp(sizes, anchors, at_anchors) for at_anchors in (low, means, high)])
