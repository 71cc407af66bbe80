import importlib.util

import numpy as np
import pandas as pd
import pytest
from pyod.models.ecod import ECOD
from pyod.models.knn import KNN
from scipy.special import logsumexp
from sklearn.cluster import DBSCAN
from sklearn.covariance import EllipticEnvelope
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KernelDensity, LocalOutlierFactor

from bayesad import Detector, InputError, load
from bayesad.diagnostics import compare_methods
from bayesad.models import Gaussian, Prior
from bayesad.scorers.methods import NEED_PYTORCH
from bayesad.scorers.registry import METHODS
from tests.support import contaminated, correlated, false_alarms, shared_path

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")


class Backwards:
    """Its score_samples is higher for anomalies, against scikit-learn's convention."""

    def fit(self, X):
        self.centre = X.mean(axis=0)

    def score_samples(self, X):
        return np.linalg.norm(X - self.centre, axis=1)


NAMED = [name for name in METHODS if name not in NEED_PYTORCH]
OBJECTS = ["knn+pca", EllipticEnvelope(), LocalOutlierFactor(), KNN(), Backwards()]


@pytest.mark.parametrize(
    "model", NAMED + OBJECTS, ids=lambda model: model if isinstance(model, str) else type(model).__name__
)
def test_every_method_holds_its_false_alarm_rate_flags_far_rows_and_saves_or_says_why_not(model, rng, tmp_path):
    def rows(n):
        return correlated(rng, n, 4).assign(crew=rng.choice(["day", "night"], n))

    detector = Detector(model, clean=True).fit(rows(3000))
    new = rows(6000)
    assert 0.005 <= false_alarms(detector, new).mean() <= 0.02
    new.loc[:9, list("abcd")] += 15 * rng.choice([-1, 1], (10, 4)) * np.r_[np.ones((5, 4)), np.eye(4)[[0, 1, 2, 3, 0]]]
    new.loc[10:20, "a"] = np.nan
    table = detector.assess(new[:200]).table
    assert table["flag"][:10].all() and table["flag"][10:].sum() <= 3
    np.testing.assert_allclose(-detector.score_samples(new[15:16]), table["score"][15:16], rtol=1e-6)

    if detector.keeps_rows_:
        with pytest.raises(InputError, match="keeps training rows"):
            detector.save(tmp_path / "a")
    if not isinstance(model, str) or model in ("iforest", "ensemble"):
        with pytest.raises(InputError, match="only be saved as a pickle"):
            detector.save(tmp_path / "a", keep_rows=True)
        assert not list(tmp_path.iterdir())
    else:
        detector.save(tmp_path / "a", keep_rows=detector.keeps_rows_)
        np.testing.assert_array_equal(load(tmp_path / "a").score_samples(new[:50]), detector.score_samples(new[:50]))


@pytest.mark.parametrize("model", ["knn", "lof", "kde", "ocsvm"])
def test_a_far_row_is_not_its_own_neighbour(model, rng):
    rows = np.r_[rng.normal(size=(150, 2)), [[12, 12]]]
    detector = Detector(model).fit(rows)
    again = detector.assess(rows).table
    held_out = detector.assess().table
    assert (
        again["score"].idxmax() == 150
        and again["score"][150] > held_out["score"][150] / 2 > held_out["score"][:150].max()
    )


def test_lof_sees_a_point_beside_a_dense_cluster_that_knn_misses(rng):
    rows = np.r_[rng.normal(0, 0.05, (500, 2)), rng.normal(10, 2, (500, 2))]
    point = [[0.45, 0]]
    lof, knn = (Detector(name, clean=True).fit(rows).assess(point).flag(alpha=0.01).item() for name in ("lof", "knn"))
    assert lof and not knn


def test_lof_is_finite_among_duplicates(rng):
    rows = np.r_[np.zeros((300, 2)), rng.normal(size=(200, 2))]
    assert Detector("lof", clean=True).fit(rows).assess([[0.001, 0], [0, 0]]).table["score"].max() < 2


def test_far_kernel_densities_equal_a_direct_sum(rng):
    detector = Detector(KernelDensity(bandwidth=0.3), clean=True).fit(rng.normal(size=(200, 3)))
    queries = 4 * rng.normal(size=(100, 3))
    scaled = detector.fitted_.layout.judged.scaling.forward(queries)
    for fold in detector.fitted_.scorer.folds.scorers:
        squares = ((scaled[:, None] - fold.inner.centres) ** 2).sum(axis=2)
        direct = logsumexp(-squares / 0.18, axis=1) - np.log(160) - 1.5 * np.log(2 * np.pi * 0.09)
        np.testing.assert_allclose(-fold.inner.score(scaled), direct)


def test_a_detector_that_looks_at_its_batch_is_given_one_row_at_a_time(rng):
    detector = Detector(ECOD(), clean=True).fit(rng.normal(size=(40, 2)))
    assert detector.score_samples([[3, 3]])[0] == detector.score_samples([[3, 3]] * 10)[0]


def test_a_bayesian_model_takes_a_wide_table(rng):
    detector = Detector("gaussian", clean=True).fit(correlated(rng, 400, 26))
    new = correlated(rng, 100, 26)
    new.iloc[0, 3] += 9
    assert np.flatnonzero(detector.assess(new).table["flag"]).tolist() == [0]


def test_a_prior_in_the_columns_units_is_not_applied_to_principal_components(rng):
    with pytest.raises(InputError, match="principal components"):
        Detector(Gaussian(prior=Prior(mean=5))).fit(correlated(rng, 100, 26))


def test_methods_that_cannot_run_say_why(rng):
    with pytest.raises(InputError, match="cannot score new rows"):
        Detector(DBSCAN()).fit(rng.normal(size=(30, 2)))
    if importlib.util.find_spec("torch") is None:
        with pytest.raises(InputError, match=r"\[deep\]"):
            Detector("vae").fit(rng.normal(size=(30, 2)))


def test_pca_tells_garments_from_digits_and_shows_its_reconstruction(rng):
    digits = rng.permutation(np.load(shared_path("images/mnist_5000.npz"))["images"])[:2500, ::2, ::2]
    garments = np.load(shared_path("images/fashion_mnist_2000.npz"))["images"][::10, ::2, ::2]
    found = Detector("pca", clean=True).fit(digits[:1500]).assess(np.r_[garments, digits[1500:]])
    seen, rebuilt, difference = found.explain(0)
    assert roc_auc_score(np.arange(1200) < 200, found.table["score"]) > 0.97
    assert 0.003 < found.flag(alpha=0.01)[200:].mean() < 0.025
    np.testing.assert_allclose([seen, rebuilt + difference], [garments[0]] * 2, atol=1e-9)
    assert np.abs(difference).mean() > np.abs(found.explain(200).difference).mean()


def test_methods_side_by_side(rng):
    rows, is_anomaly = contaminated(rng, 300, 2, 0.05, spread=8)
    result = compare_methods(pd.DataFrame(rows), ["auto", "knn", DBSCAN()], labels=is_anomaly)
    assert list(result.table.index) == ["auto", "knn"] and list(result.refused) == ["DBSCAN"]
    assert result.table.loc["knn", "AUROC"] == pytest.approx(
        roc_auc_score(is_anomaly, result.found["knn"].table["score"])
    )
    assert result.agreement.loc["auto", "auto"] == 1 and result.agreement.loc["auto", "knn"] > 0.7
