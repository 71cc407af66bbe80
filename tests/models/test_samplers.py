import numpy as np
import pytest

from bayesad.inference import criteria
from bayesad.models import Gaussian
from tests.calibration_by_simulation import TRIALS, uniformity_of_ranks, wrong_trial


@pytest.mark.parametrize("sampler", TRIALS)
def test_the_truth_ranks_uniformly_among_the_draws(sampler, rng):
    assert uniformity_of_ranks(TRIALS[sampler], 50 if sampler == "GEV" else 200, rng) > 0.005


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
