import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, optimize, stats
from scipy.special import expit

from bayesad.stats.two_groups import RatePrior, hazard_of_odds, mixing_weights, odds_of_hazard, posterior_log_odds


def test_each_items_probability_is_that_of_bayes_rule_with_p_integrated_out(rng):
    z = np.r_[rng.normal(size=40), rng.normal(3, 1, 4)]
    ratios = stats.norm.pdf(z, 3) / stats.norm.pdf(z)

    def weight(p):
        return stats.beta.pdf(p, 1, 19) * np.prod(1 - p + p * ratios)

    anomalous = integrate.quad_vec(lambda p: weight(p) * p * ratios / (1 - p + p * ratios), 0, 0.5)[0]
    expected = anomalous / integrate.quad(weight, 0, 0.5)[0]
    np.testing.assert_allclose(expit(posterior_log_odds(np.log(ratios), RatePrior(1, 19))), expected, atol=2e-3)


def test_em_finds_the_mode_that_an_optimiser_finds(rng):
    z = np.r_[rng.normal(size=300), rng.normal(3, 1, 40)]
    likelihoods = stats.norm.pdf(z, np.c_[[0, 3]])
    prior_counts = np.array([9.0, 1.0])

    def loss(p):
        weights = np.array([1 - p, p])
        return -np.log(weights @ likelihoods).sum() - prior_counts @ np.log(weights)

    expected = optimize.minimize_scalar(loss, bounds=(1e-6, 0.5)).x
    assert mixing_weights(likelihoods, np.full(2, 0.5), prior_counts, 50)[1] == pytest.approx(expected, abs=1e-4)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.floats(-15, 8), st.floats(-15, 8))
def test_added_hazards_give_the_probability_that_either_cause_acts(first, second):
    either = expit(odds_of_hazard(hazard_of_odds(np.array([first, second])).sum()))
    assert either == pytest.approx(1 - expit(-first) * expit(-second), rel=1e-6)


@pytest.mark.parametrize("prior", [RatePrior(1, 19), RatePrior(2.5, 30)])
def test_normal_draws_become_quantiles_of_the_prior(prior):
    z = np.linspace(-3, 3, 7)
    np.testing.assert_allclose(prior.from_normal(z), stats.beta.ppf(stats.norm.cdf(z), prior.a, prior.b))
