"""The default probabilities are stable, find what a statistician finds, and are a chosen model's own."""

import runpy

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from bayesad import DataWarning, Detector, load
from bayesad.models import ContaminationMixture, Gaussian, StudentMixture
from tests.support import ROOT, contaminated, correlated, measurements, shared_table

FORGED = np.array([11, 16, 38, 48, 60, 61, 62, 67, 68, 71, 80, 82, 87, 92, 94]) - 1


def flagged(table, **settings):
    return np.flatnonzero(Detector(**settings).fit(table).assess().table["flag"]).tolist()


def biopsies():
    return runpy.run_path(str(ROOT / "examples/breast_cancer.py"))["biopsies"]().drop(columns="malignant")


def counterfeits():
    return shared_table("mixtures/banknote.csv").query("Status == 'counterfeit'").drop(columns="Status")


def with_eight_errors(rng):
    table = measurements(rng, 400, 4)
    table[:8] += 8 * np.tile(np.eye(4), (2, 1))
    return table


def test_an_idle_column_changes_no_flag(rng):
    assert flagged(with_eight_errors(rng)) == list(range(8))
    for table in with_eight_errors(rng), biopsies():
        assert flagged(table.assign(idle=7.0)) == flagged(table)
        assert flagged(table.assign(idle=rng.integers(2, size=len(table)))) == flagged(table)


def test_the_seed_hardly_moves_a_probability():
    by_seed = [Detector(random_state=seed).fit(biopsies()).assess().table["probability"] for seed in range(6)]
    assert np.ptp(by_seed, axis=0).max() <= 0.05


def test_a_cell_that_contradicts_a_curved_relation_is_flagged_and_named(rng):
    table = correlated(rng, 300, 2, r=0.99).assign(b=lambda frame: np.exp(2 * frame["b"]), c=rng.normal(size=300))
    table.loc[0, ["a", "b"]] = 0.8, np.exp(2 * -0.8)
    found = Detector().fit(table).assess().table
    assert np.flatnonzero(found["flag"]).tolist() == [0] and "a 0.8" in found["reason"][0]


def test_the_giant_stars_and_the_odd_forgeries_are_flagged():
    assert {10, 19, 29, 33} <= set(flagged(shared_table("mixtures/starsCYG.csv"))) <= {6, 8, 10, 13, 19, 29, 33}
    notes = set(flagged(counterfeits()))
    assert len(notes & set(FORGED)) >= 12 and len(notes - {*FORGED, 24}) <= 1


def test_lone_points_are_flagged_and_rare_modes_are_groups(rng):
    centres = np.repeat([[0, 0, 0], [8, 0, 0], [0, 10, 0], [-9, -9, 9], [9, 9, -9]], [600, 80, 25, 1, 1], axis=0)
    found = Detector().fit(10 + centres + rng.normal(size=centres.shape)).assess()
    assert np.flatnonzero(found.table["flag"]).tolist() == [705, 706]
    assert sorted(found.groups["size"]) == pytest.approx([25, 80], abs=2)


def test_many_zeros_in_a_measurement_are_the_first_finding(rng):
    table = measurements(rng, 918).assign(cholesterol=rng.normal(240, 55, 918).round())
    table.loc[:171, "cholesterol"] = 0
    findings = Detector().fit(table).assess().findings
    assert "172 rows" in findings[0] and "cholesterol is 0 in all of them, which may stand for a missing" in findings[0]


def test_a_table_of_copies_is_said_to_be_one(rng):
    copies = np.r_[[[1.1, 2.3]] * 12, [[3.7, 7.9]] * 10, rng.normal(3, 2, (8, 2))]
    assert Detector().fit(copies).assess().findings[0].startswith("Most rows are copies: 73")
    for sound in rng.poisson(2, (300, 2)), rng.normal(size=(2000, 2)).round(1):
        assert "copies" not in repr(Detector().fit(sound).assess())


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
def test_labelling_an_anomaly_of_a_reference_does_not_clear_its_twin(rng):
    reference = measurements(rng)
    reference.loc[0, "a"] = 60
    twin = Detector(clean=True).fit(reference, labels={0: 1}).assess(reference[:1] + 0.01).table
    assert twin["probability"].item() > 0.99


def test_a_farther_value_is_never_less_probable(rng):
    detector = Detector().fit(rng.lognormal(size=(500, 1)))
    chances = detector.anomaly_probability(np.geomspace(5, 1e8, 200)[:, None])
    assert (np.diff(chances) > -1e-4).all() and chances[0] < 0.1 and chances[-1] > 0.95


def test_the_score_is_the_log_odds_and_the_interval_is_the_posteriors(rng):
    found = Detector().fit(contaminated(rng, 400, 3, 0.05, spread=3)[0]).assess()
    np.testing.assert_allclose(found.table["probability"], expit(found.table["score"]), atol=0.003)
    curves = found.posterior.probability_draws()
    draws = [np.interp(found.table["score"], found.posterior.scores, curve) for curve in curves]
    np.testing.assert_allclose(found.table[["lower", "upper"]].T, np.quantile(draws, [0.05, 0.95], axis=0), atol=0.01)


def test_a_given_contamination_mixture_answers_with_its_own_posterior(tmp_path):
    notes = counterfeits()
    model = ContaminationMixture(Gaussian())
    detector = Detector(model).fit(notes)
    found = detector.assess()
    model.fit(notes)
    np.testing.assert_allclose(found.table["probability"], model.probability_, atol=0.05)
    np.testing.assert_allclose(found.table["model_probability"], found.table["probability"], atol=0.005)
    assert found.contamination.mean() == pytest.approx(model.contamination_.mean(), abs=0.01)
    assert found.table["flag"].iloc[FORGED].all()
    detector.save(tmp_path / "a")
    np.testing.assert_allclose(load(tmp_path / "a").anomaly_probability(notes), found.table["probability"])


@pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")
def test_the_predictive_checks_are_of_the_chosen_model(rng):
    rows = rng.normal(size=(800, 3)) / np.sqrt(rng.chisquare(4, (800, 1)) / 4)
    checks = [Detector(model).fit(rows).assess().diagnostics.table for model in (Gaussian(), StudentMixture(1))]
    assert [table.loc["predictive tail", "verdict"] == "pass" for table in checks] == [False, True]


def test_the_model_probability_takes_a_gaussian_as_true_and_the_report_says_so(rng, tmp_path):
    rows, is_anomaly = contaminated(rng, 1000, 3, 0.05)
    table = Detector().fit(rows).assess().table
    exact = ContaminationMixture(Gaussian()).fit(rows).probability_
    assert np.abs(table["model_probability"] - exact).mean() < 0.005
    assert table["model_probability"].sum() == pytest.approx(is_anomaly.sum(), rel=0.2)
    found = Detector().fit(pd.DataFrame(rng.standard_t(3, (1000, 3)))).assess()
    found.report(tmp_path / "r.html")
    assert (found.table["model_probability"] >= 0.5).sum() > found.table["flag"].sum() + 10
    assert "normal rows may have heavier tails" in (tmp_path / "r.html").read_text("utf-8")


def test_a_small_group_in_a_reference_is_named_and_kept_as_normal(rng):
    X = rng.normal(size=(400, 3))
    X[:6] = 9 + X[:6] / 2
    with pytest.warns(DataWarning, match="6 were kept as normal"):
        assert list(Detector(clean=True).fit(X).suspects_) == list(range(6))


@pytest.mark.parametrize("prior_rate", [0.1, 0.2, 0.4])
def test_a_higher_prior_rate_does_not_make_a_small_table_of_noise_all_anomalies(prior_rate):
    X = np.random.default_rng(0).normal(size=(50, 2))
    default, found = (Detector(prior_rate=rate).fit(X).assess() for rate in (0.05, prior_rate))
    assert default.contamination.mean() < found.contamination.mean() < prior_rate and not found.table["flag"].any()
