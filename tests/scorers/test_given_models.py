"""A model given to Detector is the one that runs."""

import numpy as np
import pytest
from scipy import stats
from sklearn.base import clone

from bayesad import Detector, InputError, load
from bayesad.classical import HotellingT2, RobustDistance
from bayesad.diagnostics import prior_sensitivity
from bayesad.models import ContaminationMixture, Gaussian, StudentMixture
from tests.support import contaminated


def rise(scores):
    """Scores above the first row's, which drops the constant that scaling adds."""
    return np.asarray(scores[1:] - scores[0])


def test_a_student_model_scores_with_its_own_tails(rng, tmp_path):
    rows = stats.multivariate_t(np.zeros(2), df=4).rvs(1000, random_state=rng)
    new = np.array([[0, 0], [5, 5], [90, 0]])
    Detector(StudentMixture(1), clean=True).fit(rows).save(tmp_path / "a")
    np.testing.assert_allclose(
        rise(load(tmp_path / "a").score_samples(new)), rise(StudentMixture(1).fit(rows).score_samples(new)), rtol=0.1
    )


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
def test_a_model_decides_whether_skewed_columns_are_transformed(rng):
    rows = rng.lognormal(size=(500, 1))
    notes = [Detector(Gaussian(unskew=unskew)).fit(rows).columns_["note"].item() for unskew in (False, True)]
    assert notes == ["", "skewed, so judged on a log scale"]


@pytest.mark.parametrize("model", [HotellingT2(), RobustDistance()])
def test_a_classical_model_gives_its_own_distances(model, rng):
    # With two clusters, the distance to the nearer one would be nothing like these.
    rows = rng.normal(size=(1500, 2)) + [9, 0] * (rng.random((1500, 1)) < 0.3)
    new = np.array([[0, 0], [12, 0], [0, 6]])
    scores = -Detector(model).fit(rows).score_samples(new)
    np.testing.assert_allclose(rise(scores), rise(clone(model).fit(rows).statistic(new)) / 2, rtol=0.15)


@pytest.mark.parametrize("clean", [False, True])
def test_the_contamination_models_prior_on_p_holds(clean, rng):
    rows = contaminated(rng, 100, 2, 0.1 * (not clean))[0]
    model = ContaminationMixture(Gaussian(), prior_rate=0.2, prior_rate_rows=5000)
    found = Detector(model, clean).fit(rows).assess(rows[:10] if clean else None)
    assert found.contamination.mean() == pytest.approx(0.2, abs=0.05)


def test_two_priors_on_p_are_refused_and_one_can_be_varied(rng):
    rows = rng.normal(size=(40, 2))
    model = ContaminationMixture(Gaussian(), prior_rate=0.1, max_sweeps=500)
    with pytest.raises(InputError, match="Give it once"):
        Detector(model, prior_rate=0.2).fit(rows)
    shares = prior_sensitivity(Detector(model, clean=True), rows, rows[:3])["p"]
    assert shares["prior_rate 0.025"] < shares["as given"] < shares["prior_rate 0.4"]
