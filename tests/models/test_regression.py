import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from bayesad import DataWarning, Detector, InputError, load
from bayesad.models import ContaminationMixture, Regression
from tests.support import shared_table


@pytest.fixture
def trial(rng):
    table = pd.DataFrame({"dose": rng.uniform(100, 200, 120), "arm": rng.choice(["placebo", "drug"], 120)})
    return table.assign(y=3 + 0.2 * table["dose"] - 4 * (table["arm"] == "placebo") + rng.normal(0, 2, 120))


def test_a_gaussian_regression_has_the_classical_intervals(trial):
    design = np.c_[np.ones(120), trial["dose"], trial["arm"] == "placebo"]
    estimates, squares = np.linalg.lstsq(design, trial["y"])[:2]
    errors = np.sqrt(squares / 117 * np.linalg.inv(design.T @ design).diagonal())
    model = Regression().fit(trial, "y")
    expected = estimates[:, None] + np.outer(errors, stats.t(117).ppf([0.5, 0.05, 0.95]))
    assert (np.abs(model.summary()[:3] - expected).max(axis=1) < 0.2 * errors).all()
    assert model.coef_.index.tolist() == ["dose", "arm=placebo"] and "prior of dose: Normal(0" in str(model)
    np.testing.assert_allclose(model.predict(trial[["arm", "dose"]]), design @ estimates, atol=0.05)
    assert Regression().fit(trial, trial["y"]).coef_.equals(model.coef_)


def test_exposure_and_trials_match_maximum_likelihood(rng):
    x = rng.normal(size=(300, 2))
    size = rng.integers(1, 9, 300)
    counts = rng.poisson(size * np.exp(x[:, 0] / 2))
    wins = rng.binomial(size, stats.logistic.cdf(x[:, 1] - 1))
    rates = PoissonRegressor(alpha=0).fit(x, counts / size, size)
    odds = LogisticRegression(alpha=0).fit(np.r_[x, x], np.repeat([1, 0], 300), np.r_[wins, size - wins])
    for ours, theirs in (
        (Regression("poisson").fit(x, counts, exposure=size), rates),
        (Regression("binomial").fit(x, wins, trials=size), odds),
    ):
        np.testing.assert_allclose(
            np.r_[ours.intercept_, ours.coef_], np.r_[theirs.intercept_, theirs.coef_.ravel()], atol=0.015
        )


def test_bad_leverage_points_do_not_mask_themselves(rng):
    x = np.r_[rng.normal(15, 0.5, 12), rng.normal(size=68)]
    y = np.r_[rng.normal(-10, 0.5, 12), 2 * x[12:] + rng.normal(size=68)]
    model = ContaminationMixture(Regression()).fit(x, y)
    assert model.probability_[:12].min() > 0.99 and model.coef_.item() == pytest.approx(2, abs=0.3)
    assert model.anomaly_probability([1, 1], [2, 12]).round().tolist() == [0, 1]


def test_hills_and_phones():
    hills = shared_table("regression/hills.csv")
    phones = shared_table("regression/phones.csv")
    model = ContaminationMixture(Regression()).fit(hills[["dist", "climb"]], hills["time"])
    assert model.probability_[hills["name"] == "Knock Hill"] > 0.9
    model = ContaminationMixture(Regression()).fit(phones, "calls")
    assert model.probability_[phones["year"].between(64, 69)].min() > 0.9 > model.probability_[:13].max()
    clean = Regression().fit(phones[~phones["year"].between(63, 70)], "calls").summary().loc["coefficients[year]"]
    assert clean["lower"] < model.coef_["year"] < clean["upper"]


def test_quine_matches_venables_and_ripley_and_a_subject_of_epil_stands_out():
    model = Regression("negative_binomial").fit(shared_table("regression/quine.csv"), "Days")
    assert model.coef_["Eth=N"] == pytest.approx(-0.569, abs=0.02)
    assert model.summary().loc["overdispersion", "median"] ** -2 == pytest.approx(1.27, abs=0.12)
    epil = shared_table("regression/epil.csv")[["y", "trt", "period", "subject"]]
    assert Regression("negative_binomial").fit(epil, "y", entity="subject").entities_.index[0] == "49"


def test_entities_are_pooled_and_their_names_are_saved_only_with_consent(rng, tmp_path):
    names = np.repeat([f"Person {number}" for number in range(30)], 4)
    table = pd.DataFrame({"who": names, "y": np.repeat(rng.normal(0, 3, 30), 4) + rng.normal(size=120)})
    model = Regression().fit(table, "y", "who")
    means = table.groupby("who")["y"].transform("mean")
    assert 0.9 < np.polyfit(means, model.predict(), 1)[0] < 1
    assert model.predict(pd.DataFrame({"who": ["new"]})).item() == pytest.approx(means.mean(), abs=0.3)
    model.save(tmp_path / "a")
    assert b"Person" not in np.load(tmp_path / "a")["description"].item()
    model.save(tmp_path / "a", keep_levels=True)
    np.testing.assert_array_equal(load(tmp_path / "a").predict(table), model.predict())


def test_rows_with_an_empty_cell_are_left_out_and_get_no_probability(trial):
    trial.loc[3, "dose"] = np.nan
    trial.loc[5, "arm"] = None
    with pytest.warns(DataWarning, match="2 rows with an empty"):
        model = ContaminationMixture(Regression()).fit(trial, "y")
    assert np.flatnonzero(np.isnan(model.probability_)).tolist() == [3, 5]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda table: Regression("poisson").fit(table, "y"), "needs counts"),
        (lambda table: Regression("binomial").fit(table, np.full(120, 2)), "cannot pass trials"),
        (lambda table: Regression("poison").fit(table, "y"), "Did you mean 'poisson'"),
        (lambda table: Regression().fit(table, "y", exposure="dose"), "takes no exposure"),
        (lambda table: Regression().fit(table, [1, 2]), "one value for each of the 120 rows"),
        (lambda table: Regression().fit(table), "needs a response"),
        (lambda table: Detector(Regression()).fit(table), "use context"),
        (lambda table: Detector(ContaminationMixture(Regression())).fit(table), "use context"),
    ],
)
def test_a_mistake_gets_its_cause(call, cause, trial):
    with pytest.raises(InputError, match=cause):
        call(trial)
