"""Leverage, known errors, formulas, covariance structures, Gumbel, and what a paper needs from a fit."""

import re
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesad import Detector, InputError, compare_rates, load
from bayesad.models import (
    ContaminationMixture,
    Gaussian,
    GaussianMixture,
    GeneralizedExtremeValue,
    Regression,
    analyse_extremes,
)
from bayesad.monitoring import capability
from bayesad.stats.gibbs.prior import independent_draws, log_prior
from bayesad.stats.sampling.criteria import waic
from tests.benchmarks.research import TEXTBOOK, changing_pace, trimmed_outliers
from tests.calibration_by_simulation import mixture
from tests.support import run, shared_table


def textbook(name):
    return shared_table(f"{name}.csv").select_dtypes("number"), TEXTBOOK[name]


def flagged(probabilities):
    return set(1 + np.flatnonzero(np.asarray(probabilities) >= 0.5))


@pytest.mark.parametrize(
    ("name", "bad", "doubtful"),
    [
        ("mixtures/hbk", range(1, 11), []),
        ("mixtures/starsCYG", [11, 20, 30, 34], [7, 9]),
        ("mixtures/wood", [4, 6, 8, 19], []),
    ],
)
def test_the_published_bad_leverage_points_are_found(name, bad, doubtful):
    table, response = textbook(name)
    for seed in range(3):
        model = ContaminationMixture(Regression(), random_state=seed).fit(table, response)
        assert flagged(model.probability_) - set(doubtful) == set(bad)
    assert model.leverage_[np.array(bad) - 1].min() > 2 * np.median(model.leverage_)
    in_context = Detector(context=list(table.columns.drop(response))).fit(table).assess()
    assert flagged(in_context.table["probability"]) - set(doubtful) == set(bad)


def test_the_stars_have_a_positive_slope():
    assert ContaminationMixture(Regression()).fit(*textbook("mixtures/starsCYG")).coef_.item() > 2


@pytest.mark.parametrize("name", ["regression/stackloss", "regression/salinity", "regression/duncan"])
def test_the_most_suspect_row_is_an_outlier_to_least_trimmed_squares(name):
    probabilities = ContaminationMixture(Regression()).fit(*textbook(name)).probability_
    assert {1 + probabilities.argmax(), *flagged(probabilities)} <= set(trimmed_outliers(*textbook(name)))


def test_a_curve_over_a_skewed_context_is_not_taken_for_bad_leverage(rng):
    dose = rng.lognormal(0, 1, 150)
    table = pd.DataFrame({"dose": dose, "effect": 10 * dose / (1 + dose) + rng.normal(0, 0.3, 150)})
    assert not Detector(context=["dose"]).fit(table).assess().table["flag"].any()


def test_known_errors_agree_with_quadrature(rng):
    se = rng.uniform(0.2, 1, 15)
    y = rng.normal(3, np.hypot(se, 0.6))
    model = Gaussian().fit(y, se=se)
    unit = model.regression_.fitted_.response.unit
    mean, tau = np.meshgrid(np.linspace(1, 5, 300), np.linspace(0, 3, 300))
    logs = stats.norm(mean[..., None], np.hypot(se, tau[..., None])).logpdf(y).sum(axis=2)
    weights = np.exp(logs + stats.norm(np.median(y), 5 * unit).logpdf(mean) - tau / unit)
    for name, grid in ("mean", mean), ("tau", tau):
        assert model.posterior_["posterior"][name].mean() == pytest.approx(np.average(grid, weights=weights), abs=0.02)


def test_bonavita_is_the_outlier_in_the_model_its_file_and_its_report(tmp_path):
    studies = shared_table("regression/cdp.csv")
    model = ContaminationMixture(Gaussian()).fit(studies, se="sei")
    assert studies["study"][model.probability_ > 0.2].tolist() == ["Bonavita 1983"]
    assert model.summary().loc["mean", "median"] == pytest.approx(0.19, abs=0.03)
    model.save(tmp_path / "m")
    assert load(tmp_path / "m").anomaly_probability(studies, se="sei") == pytest.approx(model.probability_)
    model.report(tmp_path / "r.html", level=0.95)
    page = (tmp_path / "r.html").read_text("utf-8")
    assert all(text in page for text in ("Bonavita 1983", "A larger square", "95% interval", "Higgins et al., 2009"))


def test_a_meta_regression_weighs_by_precision(rng):
    table = pd.DataFrame({"dose": rng.normal(size=60), "se": np.tile([0.01, 10], 30)})
    table["effect"] = rng.normal(2 * table["dose"], table["se"])
    model = Regression().fit(table, "effect", se="se")
    assert model.coef_.to_dict() == {"dose": pytest.approx(2, abs=0.01)}
    assert model.predict(pd.DataFrame({"dose": [1.0]})) == pytest.approx(2, abs=0.02)


@pytest.fixture
def trial(rng):
    table = pd.DataFrame(
        {"dose": rng.uniform(1, 9, 120), "sex": np.tile(["f", "m"], 60), "year": np.repeat([60, 65, 70], 40)}
    )
    return table.assign(y=table["dose"] * np.where(table["sex"] == "m", 3, 1) + rng.normal(0, 0.5, 120))


def test_a_formula_gives_least_squares_with_a_chosen_reference(trial):
    model = Regression(formula="y ~ dose * C(sex, Treatment('m'))").fit(trial)
    is_female = trial["sex"] == "f"
    design = np.c_[np.ones(120), trial["dose"], is_female, trial["dose"] * is_female]
    assert [model.intercept_, *model.coef_] == pytest.approx(np.linalg.lstsq(design, trial["y"])[0], abs=0.03)


def test_a_saved_formula_keeps_its_knots_and_levels(trial, tmp_path):
    model = Regression(formula="y ~ bs(dose, df=4) + poly(log(dose), 2):sex + C(year)").fit(trial)
    with pytest.raises(InputError, match="keep_levels"):
        model.save(tmp_path / "m")
    model.save(tmp_path / "m", keep_levels=True)
    new = trial[:4].drop(columns="y").assign(sex=["F", "m ", "f", "x"])
    assert load(tmp_path / "m").predict(new) == pytest.approx([*model.predict()[:3], np.nan], nan_ok=True)


def test_digits_given_as_text_are_levels(trial):
    assert list(Regression().fit(trial[["year"]].astype(str), trial["y"]).coef_.index) == ["year=65", "year=70"]


def test_each_coefficient_can_have_its_prior(trial):
    model = Regression(prior_mean={"dose": -7}, prior_sd={"dose": 1e-4, "sex": 100}).fit(trial, "y")
    assert model.coef_["dose"] == pytest.approx(-7, abs=1e-3)
    assert "prior of sex=m: Normal(0, 100)" in repr(model)


def test_sensitivity_is_the_closed_form_for_a_normal_mean(rng):
    """With a prior precision t about 0, a posterior mean m of variance v moves by -m t v for each unit of power."""
    y = rng.normal(1, 1, 200)
    model = Regression(prior_mean={"intercept": 0}, prior_sd={"intercept": 0.3}).fit(None, y)
    draws = model.posterior_["posterior"]["intercept"]
    assert model.sensitivity()["intercept"] == pytest.approx(float(-draws.mean() * draws.std() / 0.3**2), rel=0.12)


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({}, {"y": "y", "se": np.r_[0, np.ones(119)]}, "se must be above 0"),
        ({"family": "student"}, {"y": "y", "se": np.ones(120)}, "takes no se"),
        ({"formula": "y ~ does"}, {}, "Did you mean 'dose'"),
        ({"formula": "y ~ dose + I(2 * dose - 1)"}, {}, "collinear with dose"),
        ({"formula": "y ~ dose +* "}, {}, "cannot be read"),
        ({"formula": "y ~ dose - 1"}, {}, "no intercept"),
        ({"formula": "y ~ dose"}, {"y": "y"}, "or else a formula"),
        ({"formula": "y ~ print(dose)"}, {}, "cannot hold print"),
        ({"formula": "y ~ I(dose.__class__)"}, {}, "cannot hold dose.__class__"),
        ({"formula": "y ~ np.save('x', dose)"}, {}, "cannot hold np.save"),
        ({"prior_sd": {"weight": 1}}, {"y": "y"}, "not a term"),
        ({"prior_sd": np.nan}, {"y": "y"}, "above 0"),
        ({"prior_sd": {"dose": 0}}, {"y": "y"}, "above 0"),
        ({"engine": "nuts", "nuts": {"chains": 2}}, {"y": "y"}, "sets chains itself"),
    ],
)
def test_bad_input_gets_its_cause(settings, arguments, cause, trial):
    with pytest.raises(InputError, match=cause):
        Regression(**settings).fit(trial, **arguments)


@pytest.mark.slow
def test_nuts_takes_its_settings_and_keeps_its_statistics(trial, tmp_path):
    model = Regression(engine="nuts", nuts={"draws": 600, "tune": 400, "target_accept": 0.99}).fit(trial, "y")
    model.save(tmp_path / "m")
    statistics = load(tmp_path / "m").posterior_["sample_stats"]
    assert statistics["energy"].shape == (4, 600) and statistics["acceptance_rate"].mean() > 0.97
    assert "No-U-Turn sampler" in model.methods() and "4 chains of 600 draws" in model.methods()


@pytest.mark.parametrize("covariance", ["tied", "spherical"])
def test_a_constrained_covariance_is_that_of_maximum_likelihood(covariance, rng):
    from sklearn.mixture import GaussianMixture as Reference

    X = np.r_[rng.normal(0, [1, 2], (300, 2)), rng.normal([30, 5], [2, 3], (300, 2))]
    reference = Reference(2, covariance_type=covariance, random_state=0).fit(X)
    model = GaussianMixture(2, covariance).fit(X)
    variances = np.diag(reference.covariances_) if covariance == "tied" else np.sort(reference.covariances_)[:, None]
    deviations = model.posterior_["posterior"]["sd"].mean(["chain", "draw"]).to_numpy()
    assert deviations == pytest.approx(np.broadcast_to(np.sqrt(variances), (2, 2)), rel=0.04)
    assert model.n_parameters_ == reference._n_parameters()


def test_the_standard_error_of_waic_is_that_of_loo(rng):
    criterion = waic([rng.normal(size=(400, 7))])
    assert criterion.error == pytest.approx(2 * np.sqrt(7) * np.std(criterion.pointwise, ddof=1))


def test_gumbel_is_a_candidate_and_a_choice(rng, tmp_path):
    maxima = rng.gumbel(10, 2, 300)
    found = analyse_extremes(maxima, block=1, gumbel=True)
    assert found.model.summary()["median"].tolist() == pytest.approx([*stats.gumbel_r.fit(maxima), 0], rel=0.01)
    assert found.candidates["adequate"].all()
    pd.DataFrame({"loss": stats.genextreme(-0.5).rvs(300, random_state=rng)}).to_csv(tmp_path / "t.csv", index=False)
    printed = run("extremes", tmp_path / "t.csv", "--block", 1, "--level", 0.8, "--report", tmp_path / "r.html").stdout
    assert "Gumbel distribution fits worse" in printed and "80% interval" in printed and "90% int" not in printed


def test_the_interval_for_low_flows_covers(rng):
    minima = stats.weibull_min(1.5)
    levels = [
        GeneralizedExtremeValue(tail="lower").fit(minima.rvs(50, random_state=rng)).return_level(100) for _ in range(20)
    ]
    assert sum(0.05 <= np.mean(draws < minima.ppf(0.01)) <= 0.95 for draws in levels) >= 15


def test_levels_do_not_move_with_the_pace_of_the_readings(rng):
    daily, mixed = (analyse_extremes(table) for table in changing_pace(rng))
    assert mixed.return_levels([2])["level"].item() == pytest.approx(daily.return_levels([2])["level"].item(), abs=0.1)
    assert "pace of the readings changes" in repr(mixed) and "pace" not in repr(daily)


def test_only_time_has_a_trend(rng):
    covariates = pd.DataFrame({"year": np.arange(50), "SOI": rng.normal(size=50)})
    for names, labels in (["SOI"], ["effect[SOI]"]), (["year", "SOI"], ["trend[year]", "effect[SOI]"]):
        model = GeneralizedExtremeValue().fit(rng.gumbel(size=50), covariate=covariates[names])
        assert list(model.summary().index[3:]) == labels


def test_the_level_of_an_interval_is_an_argument(trial):
    model = Regression().fit(trial, "y")
    bounds = np.quantile(model.posterior_["posterior"]["sigma"], [0.25, 0.75])
    assert model.summary(0.5).loc["sigma", ["lower", "upper"]].tolist() == pytest.approx(bounds)
    with pytest.raises(InputError, match="between 0 and 1"):
        model.summary(95)


def test_the_reports_tables_keep_names_as_text(trial, tmp_path):
    table = trial.rename(columns={"dose": "<b>\\x_1 & 5%"}).rename(index={0: "=1+1"})
    table.loc["=1+1", "y"] = 500
    model = ContaminationMixture(Regression()).fit(table, "y")
    model.report(tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text("utf-8")
    files = {name: unquote(text) for name, text in re.findall(r'download="(.*?)" href="data:.*?,(.*?)"', page)}
    assert "<b>" not in page and files["estimates.tex"] == model.to_latex()
    assert r"\textless{}b\textgreater{}\textbackslash{}x\_1 \& 5\%" in files["estimates.tex"]
    assert "'=1+1" in files["rows.csv"]
    assert re.findall("<h2>(.*?)</h2>", page)[-1] == "Methods"


def test_other_results_give_intervals_at_any_level(rng):
    wards = pd.DataFrame({"ward": list("abcdefghij"), "falls": rng.poisson(30, 10), "days": 900})
    for found in (
        Detector().fit(rng.standard_t(3, (200, 2))).assess(),
        compare_rates(wards, "falls", "ward", exposure="days"),
        capability(rng.normal(10, 0.1, 100), lower=9.5, upper=10.5),
    ):
        narrow, usual, wide = (found.interval(level).diff(axis=1)["upper"].sum() for level in (0.5, 0.9, 0.99))
        assert narrow < usual < wide
        assert usual == pytest.approx((found.table["upper"] - found.table["lower"]).sum(), rel=0.1)


@pytest.mark.parametrize("structure", ["tied", "spherical"])
def test_the_log_prior_of_a_constrained_mixture_is_scipys(structure, rng):
    model = mixture(2, **{structure: True})._replace(shared_scale=False)
    prior = model.normal
    draws = independent_draws(model, prior, 8, rng)
    expected = []
    for weights, means, covariances in zip(draws.weights, draws.means, draws.covariances, strict=True):
        total = stats.dirichlet([3, 3]).logpdf(weights)
        for mean, covariance in zip(means, covariances, strict=True):
            total += stats.multivariate_normal(prior.centre, covariance / prior.centre_rows).logpdf(mean)
        variance_prior = stats.invgamma((prior.dof - 1) / 2, scale=prior.scatter[0, 0] / 2)
        if structure == "tied":
            expected.append(total + stats.invwishart(prior.dof, prior.scatter).logpdf(covariances[0]))
        else:
            expected.append(total + variance_prior.logpdf(covariances[:, 0, 0]).sum())
    assert np.diff(log_prior(model, draws)) == pytest.approx(np.diff(expected))


def test_digits_stay_levels_beside_an_empty_cell(trial):
    years = trial[["year"]].astype(str).mask(trial.index.to_series() == 3, axis=0)
    with pytest.warns(UserWarning, match="1 row"):
        assert list(Regression().fit(years, trial["y"]).coef_.index) == ["year=65", "year=70"]


def test_a_report_names_a_suspect_row_by_its_label_beside_a_blank_row(rng, tmp_path):
    table = pd.DataFrame(rng.normal(size=(60, 2)), [f"unit {number}" for number in range(60)], ["a", "b"])
    table.loc["unit 3"] = np.nan
    table.loc["unit 40"] = 30
    ContaminationMixture(Gaussian()).fit(table).report(tmp_path / "r.html")
    assert ">unit 40<" in (tmp_path / "r.html").read_text("utf-8")
