import numpy as np
import pytest

from bayesad.models import Gaussian, GaussianMixture
from bayesad.stats.sampling import criteria
from tests.calibration_by_simulation import SLOW_TRIALS, TRIALS, uniformity_of_ranks, wrong_trial


@pytest.mark.parametrize("sampler", TRIALS | SLOW_TRIALS)
@pytest.mark.slow
def test_the_truth_ranks_uniformly_among_the_draws(sampler, rng):
    simulations = 25 if sampler in SLOW_TRIALS else 60 if "Hamiltonian" in sampler else 200
    assert uniformity_of_ranks((TRIALS | SLOW_TRIALS)[sampler], simulations, rng) > 0.005


def test_a_wrong_update_fails_the_same_check(rng):
    assert uniformity_of_ranks(wrong_trial, 200, rng) < 0.005


def test_loo_and_waic_match_refitting_without_each_row(rng):
    rows = rng.normal(size=(40, 1))
    model = Gaussian().fit(rows)
    exact = sum(Gaussian().fit(np.delete(rows, i, axis=0)).score_samples(rows[[i]])[0] for i in range(40))
    assert (model.loo(rows).deviance, model.waic(rows).deviance) == pytest.approx((-2 * exact,) * 2, abs=0.6)


def test_criteria_do_not_depend_on_chunks(rng):
    logs = rng.normal(-1, 0.3, (500, 30))
    for criterion in criteria.waic, criteria.loo:
        np.testing.assert_allclose(criterion([logs]).pointwise, criterion([logs[:, :7], logs[:, 7:]]).pointwise)


def test_the_monte_carlo_error_is_the_spread_over_runs(rng):
    for criterion in criteria.waic, criteria.loo:
        runs = [criterion([-((rng.normal(0, 0.3, (400, 1)) - np.linspace(-1, 2, 5)) ** 2)]) for _ in range(150)]
        errors = np.sqrt(np.mean([run.monte_carlo_error**2 for run in runs]))
        assert errors == pytest.approx(np.std([run.deviance for run in runs]), rel=0.2)
    assert repr(runs[0]).splitlines()[1].split()[:2] == ["LOO", f"{runs[0].deviance:.1f}"]


@pytest.mark.slow
def test_overlapping_clusters_converge(rng):
    rows = rng.normal(size=(800, 2)) + 1.8 * rng.integers(3, size=(800, 1))
    assert GaussianMixture(3).fit(rows).convergence_.met
