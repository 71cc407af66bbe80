import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone

from bayesad import ConvergenceWarning, InputError
from bayesad.models import ContaminationMixture, Gaussian, GaussianMixture, Prior, StudentMixture
from tests.support import contaminated, correlated, shared_table

MODELS = [Gaussian(), Gaussian("diag"), GaussianMixture(2), StudentMixture(2), ContaminationMixture(GaussianMixture(2))]


def two_clusters(rng, n=200):
    return rng.normal(size=(n, 2)) + 6 * (rng.random((n, 1)) < 0.4)


def mean_of(model, name):
    return model.posterior_["posterior"][name].mean(["chain", "draw"]).to_numpy()


@pytest.mark.parametrize("model", MODELS, ids=lambda model: repr(model)[:30])
def test_every_model_converges_prints_its_prior_and_ignores_units(model, rng):
    rows = two_clusters(rng)
    factors = np.array([1e12, 1e-4])
    first = clone(model).fit(rows, log_likelihood=True)
    second = clone(model).fit(rows * factors + [0, 5])
    assert first.convergence_.met
    assert "prior of a normal component" in str(first)
    shift = np.log(factors).sum()
    np.testing.assert_allclose(
        second.score_samples(rows * factors + [0, 5]) + shift, first.score_samples(rows), atol=0.05
    )
    assert az.loo(first.posterior_).elpd == pytest.approx(-first.comparison_["waic"].item() / 2, abs=1)


def test_gaussian_matches_the_textbook_update(rng):
    rows = correlated(rng, 12, 2).to_numpy()
    model = Gaussian(prior=Prior(mean=[1, -1], sd=[2, 3], mean_rows=2, sd_rows=4)).fit(rows)
    offset = rows.mean(axis=0) - [1, -1]
    centre = (2 * np.array([1, -1]) + rows.sum(axis=0)) / 14
    scatter = 4 * np.diag([4, 9]) + 11 * np.cov(rows.T) + 2 * 12 / 14 * np.outer(offset, offset)
    dof = 2 + 1 + 4 + 12
    predictive = stats.multivariate_t(centre, scatter * 15 / (14 * (dof - 1)), df=dof - 1)
    np.testing.assert_allclose(model.score_samples(3 * rows), predictive.logpdf(3 * rows))
    np.testing.assert_allclose(mean_of(model, "covariance"), scatter / (dof - 3), atol=0.1)
    np.testing.assert_allclose(mean_of(model, "mean"), centre, atol=0.04)


def test_a_diagonal_gaussian_is_its_columns_taken_alone(rng):
    rows = correlated(rng, 30, 3)
    alone = sum(Gaussian().fit(rows[[name]]).score_samples(rows[[name]]) for name in rows)
    np.testing.assert_allclose(Gaussian("diag").fit(rows).score_samples(rows), alone)


def test_faithful_has_its_two_components():
    model = GaussianMixture().fit(shared_table("mixtures/faithful.csv"))
    assert model.n_components_ == 2
    np.testing.assert_allclose(mean_of(model, "weights"), [0.356, 0.644], atol=0.01)
    assert model.comparison_["chosen"].idxmax() == 2


def test_results_do_not_depend_on_threads(rng):
    rows = two_clusters(rng)
    one, many = (StudentMixture(n_jobs=n_jobs).fit(rows) for n_jobs in (1, 4))
    np.testing.assert_array_equal(one.score_samples(rows), many.score_samples(rows))


def test_chains_that_did_not_converge_say_so(rng):
    with pytest.warns(ConvergenceWarning, match="NOT converged: R-hat"):
        model = GaussianMixture(5, max_sweeps=500).fit(rng.normal(size=(1500, 1)))
    assert "NOT converged" in str(model)


def test_the_student_mixture_learns_its_degrees_of_freedom(rng):
    dof = StudentMixture(1).fit(rng.standard_t(4, (2000, 1))).posterior_["posterior"]["dof"]
    assert 3 < dof.quantile(0.05) < 4.3 and 3.7 < dof.quantile(0.95) < 5.5


def test_empty_cells_are_integrated_out_and_not_filled(rng):
    rows = correlated(rng, 1500, 2, r=0.8)
    # Hiding b where a is high biases the mean of what is left to -0.4.
    model = Gaussian().fit(rows.assign(b=rows["b"].mask(rows["a"] > 0.5)))
    np.testing.assert_allclose(mean_of(model, "mean"), rows.mean(), atol=0.06)
    np.testing.assert_allclose(mean_of(model, "covariance"), rows.cov(), atol=0.08)


def test_a_censored_population_stays_one_component(rng):
    values = rng.normal(0.0125, 0.01, 600)
    table = pd.DataFrame(
        {"lead": [value if value > 0.01 else "<0.01" for value in values], "other": rng.normal(size=600)}
    )
    model = GaussianMixture().fit(table)
    assert model.n_components_ == 1
    assert (mean_of(model, "mean")[0, 0], mean_of(model, "sd")[0, 0]) == pytest.approx((0.0125, 0.01), abs=0.001)


def test_rounded_values_are_not_components_of_their_own(rng):
    assert GaussianMixture().fit(rng.normal(size=(500, 1)).round()).n_components_ == 1


def test_the_rounding_step_is_a_floor_on_spread(rng):
    model = GaussianMixture(2).fit(np.round(rng.normal(size=(500, 1)) / 2.5) * 2.5)
    assert mean_of(model, "sd").min() > 0.95 * 2.5 / np.sqrt(12)


def test_anomalies_do_not_distort_the_normal_part(rng):
    rows, _ = contaminated(rng, 1000, 2, 0.1, spread=8)
    np.testing.assert_allclose(mean_of(ContaminationMixture(Gaussian()).fit(rows), "sd"), 1, atol=0.07)
    assert mean_of(Gaussian().fit(rows), "sd").min() > 2


@pytest.mark.slow
def test_the_interval_for_p_covers_and_the_probabilities_are_reliable(rng):
    covered = []
    stated = []
    observed = []
    for rate in rng.uniform(0.01, 0.12, 60):
        rows, is_anomaly = contaminated(rng, 300, 2, rate)
        model = ContaminationMixture(Gaussian(), max_sweeps=4000).fit(rows)
        low, high = np.quantile(model.contamination_, [0.05, 0.95])
        covered.append(low <= rate <= high)
        stated = np.r_[stated, model.probability_]
        observed = np.r_[observed, is_anomaly]
    assert stats.binomtest(sum(covered), 60, 0.9).pvalue > 0.01
    for low, high in (0, 0.05), (0.05, 0.3), (0.3, 0.8), (0.8, 1.01):
        in_bin = (stated >= low) & (stated < high)
        assert observed[in_bin].mean() == pytest.approx(stated[in_bin].mean(), abs=0.06)


def test_a_lone_far_value_is_an_anomaly_and_not_a_component(rng):
    values = np.r_[rng.normal(size=50), 25][:, None]
    model = ContaminationMixture(GaussianMixture(2)).fit(values)
    assert model.probability_[50] > 0.9 > 0.5 > model.probability_[:50].max()


def test_the_contamination_model_finds_the_outliers_of_hbk():
    model = ContaminationMixture().fit(shared_table("mixtures/hbk.csv")[["X1", "X2", "X3"]])
    assert np.flatnonzero(model.probability_ > 0.5).tolist() == list(range(14))


def test_a_subsample_is_declared(rng):
    model = Gaussian(max_rows=100).fit(rng.normal(size=(1000, 1)))
    assert "100 rows, a random sample of 1,000" in str(model)
    assert model.posterior_["posterior"].attrs["rows_fitted"] == 100
    assert model.posterior_["posterior"]["mean"].std().item() == pytest.approx(0.1, rel=0.2)


def test_distance_is_to_the_nearest_component(rng):
    model = GaussianMixture(2).fit(two_clusters(rng, 3000))
    np.testing.assert_allclose(model.distance([[0, -3], [6, 10]]), [3, 4], rtol=0.07)


def test_predictive_draws_follow_the_prior_and_the_posterior(rng):
    model = Gaussian(prior=Prior(mean=100, sd=2, mean_rows=50, sd_rows=50)).fit(rng.normal(0, 1, (20_000, 1)))
    before, after = (model.sample_predictive(20, 200, prior=prior)[0] for prior in (True, False))
    assert (before.mean(), before.std()) == pytest.approx((100, 2), abs=0.15)
    assert after.mean() == pytest.approx(100 * 50 / 20_050, abs=0.3)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (GaussianMixture(0), "whole number from 1"),
        (GaussianMixture(20), "at least 40 rows"),
        (Gaussian("banded"), "'full', 'diag'"),
        (Gaussian(prior=Prior(sd=[1, 2, 3])), "3 values for 2 columns"),
        (Gaussian(prior=Prior(sd=-1)), "above 0"),
        (ContaminationMixture(anomaly=Prior(mean_rows=0)), "above 0"),
        (ContaminationMixture(prior_rate=0.6), "between 0 and 0.5"),
    ],
)
def test_bad_settings_get_their_cause(model, cause, rng):
    with pytest.raises(InputError, match=cause):
        model.fit(rng.normal(size=(30, 2)))
