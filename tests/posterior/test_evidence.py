"""The statistics that the network is given, against closed forms and refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, ndtr

from bayesad.posterior.amortised.simulator import draw_simulated
from bayesad.posterior.probabilities import ODDS_GRID, count_on_grid, posterior_of_factor, probits_given_factor
from bayesad.stats.cells import Cells
from bayesad.stats.extremes.spacings import WINDOW, measure_tails
from bayesad.stats.mixture.contamination import fit_contamination
from bayesad.stats.two_groups import RatePrior
from tests.support import contaminated


def tails_of(values):
    return measure_tails(values, np.full((len(values), 1), 1e-9), np.ones((len(values), 1)))


def test_the_outermost_gap_of_an_exponential_tail_has_its_known_law(rng):
    # By Rényi, the gap is one exponential, and the mean excess inside it a weighted sum of 30 others.
    tails = tails_of(rng.exponential(size=(3000, 400)))
    ratios = np.exp(np.sinh(tails.by_knot["own width"][tails.counts == 1]))
    steps = np.arange(1, WINDOW + 1)
    mean_excesses = rng.exponential(size=(20_000, WINDOW)) @ (steps / (steps + 1)) / WINDOW
    expected = np.maximum(rng.exponential(size=20_000) / mean_excesses, np.exp(-4))
    assert stats.ks_2samp(ratios.round(9), expected.round(9)).pvalue > 0.001


@given(st.lists(st.one_of(st.integers(-5, 5), st.floats(-1e6, 1e6), st.just(np.nan)), min_size=2, max_size=60))
def test_a_knots_count_is_the_rows_at_or_beyond_it_and_every_statistic_is_finite(column):
    values = np.array([[*column, 0.0]], float)
    tails = tails_of(values)
    assert tails.counts[0].tolist() == (values >= tails.knots[0, :, None]).sum(axis=1).tolist()
    assert all(np.isfinite(part).all() for part in (tails.by_knot | tails.by_tail).values())


def test_a_fitted_rows_distance_is_that_from_a_fit_without_it(rng):
    rows = rng.normal(size=(60, 1))
    fit = fit_contamination(Cells.of_numbers(rows))[0]
    weights = fit.shares[0]
    expected = []
    for left_out in range(len(rows)):
        others = weights * (np.arange(len(rows)) != left_out)
        mean = np.average(rows[:, 0], weights=others)
        variance = np.average((rows[:, 0] - mean) ** 2, weights=others)
        size = weights.sum()
        expected.append((rows[left_out, 0] - mean) ** 2 / variance * (size - 1) / (size + 1))
    np.testing.assert_allclose(fit.distances[0], expected, rtol=0.01, atol=1e-3)


def test_the_contamination_fit_is_near_bayes_rule_with_the_true_parameters(rng):
    rows, truth = contaminated(rng, 3000, 4, 0.05, spread=4)
    fit = fit_contamination(Cells.of_numbers(rows))[0]
    log_ratios = (stats.norm.logpdf(rows, scale=4) - stats.norm.logpdf(rows)).sum(axis=1)
    stated = fit.shares[-1], expit(np.log(0.05 / 0.95) + log_ratios)
    skill, best = (1 - np.mean((chances - truth) ** 2) / truth.var() for chances in stated)
    assert skill > 0.95 * best


@pytest.mark.parametrize("k", [1, 2, 3])
def test_the_evidence_is_highest_at_the_true_number_of_clusters(k, rng):
    rows = rng.normal(size=(600, 2)) + 7 * np.eye(3, 2)[rng.integers(k, size=600)]
    assert max(fit_contamination(Cells.of_numbers(rows)), key=lambda fit: fit.log_evidence).n_clusters == k


@given(st.floats(-9, 9), st.floats(0, 3))
def test_a_probabilitys_mean_over_the_factor_is_that_of_its_log_odds(odds, loading):
    factors, weights = np.polynomial.hermite_e.hermegauss(150)
    chances = ndtr(probits_given_factor(np.array(odds), loading, loading * factors))
    assert chances @ weights / weights.sum() == pytest.approx(expit(odds), rel=1e-3)


def test_another_prior_of_p_moves_a_doubtful_share_and_not_a_sure_one(rng):
    def share(odds, prior_rate):
        counts = count_on_grid(ODDS_GRID, odds)
        return posterior_of_factor(ODDS_GRID, ODDS_GRID, 0.7, counts, RatePrior.of_mean(prior_rate), rng).rates.mean()

    doubtful = np.full(1000, -3.5)
    sure = np.where(np.arange(1000) < 50, 12, -12)
    assert 2 * share(doubtful, 0.01) < share(doubtful, 0.05) < share(doubtful, 0.2) / 2
    assert share(sure, 0.01) == pytest.approx(share(sure, 0.2), abs=0.002)


@given(st.integers(0, 10**6))
def test_a_draw_from_the_prior_is_mostly_normal_and_only_its_anomalies_have_wrong_cells(seed):
    drawn = draw_simulated(np.random.default_rng(seed))
    assert drawn.is_anomaly.mean() <= 0.5 and not drawn.is_wrong[~drawn.is_anomaly].any(axis=None)
    assert drawn.is_anomaly.any() or drawn.fault == "none"
    assert not np.isinf(drawn.table.select_dtypes("number")).any(axis=None)
