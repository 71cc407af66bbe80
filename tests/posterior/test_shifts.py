from itertools import product

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from bayesad.posterior.shifts.in_control import fit_in_control, predictive_limits, shift_model
from bayesad.posterior.shifts.markov import forward, smooth
from bayesad.posterior.shifts.model import Series, ShiftPrior
from bayesad.stats.glm.families import CHART_FAMILIES


def transitions(onsets, endings):
    stays = np.diag(1 - endings)
    stays[:, 0] += endings
    return (1 - onsets.sum()) * stays + onsets


def test_the_two_passes_agree_with_a_sum_over_every_path(rng):
    onsets = np.array([0, 0.1, 0.05])
    endings = np.array([0, 0.2, 0.4])
    start = np.array([0.7, 0.2, 0.1])
    emissions = rng.random((1, 5, 3)).astype(np.float32)
    moves = transitions(onsets, endings)
    expected = np.zeros((5, 3))
    for path in map(np.array, product(range(3), repeat=6)):
        weight = start[path[0]] * moves[path[:-1], path[1:]].prod() * emissions[0, range(5), path[1:]].prod()
        expected[range(5), path[1:]] += weight
    states, log_densities = forward(emissions, onsets, endings, start[None].copy())
    smooth(emissions, onsets, endings, states)
    assert log_densities.sum() == pytest.approx(np.log(expected[0].sum()), abs=1e-5)
    np.testing.assert_allclose(states[0], expected / expected[0].sum(), atol=1e-6)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.15])
def test_the_prior_has_the_stated_share_out_of_control(rate):
    prior = ShiftPrior.of(rate)
    np.testing.assert_allclose(prior.stationary @ transitions(prior.onsets, prior.endings), prior.stationary)
    assert 1 - prior.stationary[0] * (1 - prior.isolated) == pytest.approx(rate, rel=0.06)


def test_the_families_are_scipys():
    y = np.array([1.0, 7, 20])
    size = np.full(3, 20.0)
    share = expit(-0.5)
    shape = 1 / (1 / 20 + 0.09)
    expected = {
        "mean": stats.norm.logpdf(y, -0.5, shape**-0.5),
        "gamma": stats.gamma.logpdf(y, shape, scale=np.exp(-0.5) / shape),
        "beta_binomial": stats.betabinom.logpmf(y, 20, 1 / (1 - share) / 0.09, 1 / share / 0.09),
    }
    for name, log_densities in expected.items():
        found = CHART_FAMILIES[name].log_likelihood(y, np.array([[-0.5]]), size, {"overdispersion": np.array([[0.3]])})
        np.testing.assert_allclose(found[0], log_densities, rtol=1e-5)


@pytest.mark.parametrize("n", [10, 20, 100, 5000])
def test_without_special_causes_the_limits_are_students(n, rng):
    values = rng.normal(size=n)
    series = Series(values, np.full(n, 1e8))
    model = shift_model("mean", series, ShiftPrior.of(1e-7))
    lower, _, upper = predictive_limits(model, fit_in_control(model, series, True), series.sizes[:1], 0.00135)[:, 0]
    half_width = stats.t.isf(0.00135, n - 1) * values.std(ddof=1) * np.sqrt(1 + 1 / n)
    assert [lower, upper] == pytest.approx(values.mean() + half_width * np.array([-1, 1]), rel=0.02)
