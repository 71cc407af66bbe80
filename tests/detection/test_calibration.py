"""Whether the default probabilities mean what they say."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bayesad import Detector
from bayesad.stats.sampling.smc import SMC, effective_size
from tests.support import contaminated, correlated, false_alarms, shared_table


@pytest.mark.parametrize("d", [1, 5])
@pytest.mark.parametrize(("law", "most"), [("normal", 0.002), ("t5", 0.01), ("lognormal", 0.01)])
def test_clean_tables_are_left_alone(law, most, d, rng):
    for _ in range(2):
        rows = rng.standard_t(5, (2000, d)) if law == "t5" else getattr(rng, law)(size=(2000, d))
        assert Detector().fit(rows).assess().table["flag"].mean() <= most


def test_noise_far_from_two_blobs_is_sure(rng):
    centres = np.array([[-3, -3], [3, 3]])
    for _ in range(3):
        rows = np.r_[centres[rng.integers(2, size=960)] + rng.normal(size=(960, 2)), rng.uniform(-10, 10, (40, 2))]
        far = np.linalg.norm(rows[:, None] - centres, axis=2).min(axis=1) > 6
        assert Detector().fit(rows).assess().table["probability"][far].min() > 0.9


@pytest.fixture(scope="module")
def stated_and_observed():
    rng = np.random.default_rng(0)
    tables = [contaminated(rng, 1000, 3, rate) for rate in rng.uniform(0.01, 0.1, 15)]
    stated = np.concatenate([Detector().fit(rows).assess().table["probability"] for rows, _ in tables])
    return stated, np.concatenate([is_anomaly for _, is_anomaly in tables])


@pytest.mark.parametrize(("low", "high", "margin"), [(0, 0.1, 0.01), (0.1, 0.8, 0.12), (0.8, 1.01, 0.03)])
def test_probabilities_are_reliable_under_the_contamination_model(low, high, margin, stated_and_observed):
    stated, observed = stated_and_observed
    in_bin = (stated >= low) & (stated < high)
    assert observed[in_bin].mean() == pytest.approx(stated[in_bin].mean(), abs=margin)


def test_sure_rows_are_anomalies_at_least_as_often_as_stated(stated_and_observed):
    stated, observed = stated_and_observed
    assert observed[stated >= 0.8].mean() >= stated[stated >= 0.8].mean() > 0.9


def test_probabilities_are_reliable_after_a_clean_reference(rng):
    detectors = [Detector(clean=True).fit(rng.normal(size=(1000, 3))) for _ in range(6)]
    batches = [contaminated(rng, 1000, 3, rate) for rate in rng.uniform(0.01, 0.1, 36)]
    found = [detector.assess(rows) for detector, (rows, _) in zip(detectors * 6, batches, strict=True)]
    stated, listed = np.concatenate([(batch.table["probability"], batch.flag(fdr=0.1)) for batch in found], axis=1)
    observed = np.concatenate([is_anomaly for _, is_anomaly in batches])
    for low, high, margin in (0, 0.2, 0.01), (0.2, 0.5, 0.12), (0.5, 0.8, 0.12), (0.8, 1.01, 0.03):
        in_bin = (stated >= low) & (stated < high)
        assert observed[in_bin].mean() == pytest.approx(stated[in_bin].mean(), abs=margin)
    assert 1 - observed[listed > 0].mean() <= 0.1


def test_intervals_hold_the_probabilities_of_other_seeds(rng):
    rows = contaminated(rng, 300, 4, 0.06, spread=3)[0]
    first, *others = (Detector(random_state=seed).fit(rows).assess().table for seed in range(6))
    inside = pd.concat([other["probability"].between(first["lower"], first["upper"]) for other in others], axis=1)
    assert inside[first["probability"] > 0.1].to_numpy().mean() >= 0.9


def test_the_effective_sample_size_predicts_the_error_of_a_mean():
    def log_likelihood(particles):
        return -50 * ((particles - 1.5) ** 2).sum(axis=1)

    # Without moves, most particles are copies, and only a real estimate notices.
    runs = [SMC(300, moves=0).sample(log_likelihood, 1, np.random.default_rng(seed)) for seed in range(200)]
    predicted = np.mean([draws.var() / effective_size(draws[:, 0], ancestors) for draws, ancestors in runs])
    assert np.var([draws.mean() for draws, _ in runs]) == pytest.approx(predicted, rel=0.5)
    assert max(effective_size(draws[:, 0], ancestors) for draws, ancestors in runs) < 100


@pytest.mark.parametrize("context", [(), ("Age", "Sex")])
def test_many_of_the_hcv_patients_are_flagged(context):
    hcv = shared_table("medical/hcvdat0.csv")
    flags = Detector(ignore=["Category"], context=context).fit(hcv).assess().table["flag"]
    assert flags[hcv["Category"] != "0=Blood Donor"].sum() >= 35


def test_hbk_outliers_are_flagged_although_t2_masks_them():
    table = Detector().fit(shared_table("mixtures/hbk.csv")[["X1", "X2", "X3"]]).assess().table
    assert np.flatnonzero(table["flag"]).tolist() == list(range(14))
    assert (table["t2_p_chi2"] < 0.025).sum() == 2


@pytest.mark.parametrize(("context", "least"), [((), 0.95), (("Age", "Sex"), 0.96)])
def test_hcv_patients_rank_above_blood_donors(context, least):
    hcv = shared_table("medical/hcvdat0.csv")
    detector = Detector(ignore=["Category"], context=context).fit(hcv)
    known = ~hcv["Category"].str.contains("suspect")
    assert detector.columns_["role"].iloc[0] == "identifier"
    assert roc_auc_score(hcv["Category"][known] != "0=Blood Donor", detector.assess().table["score"][known]) >= least


@pytest.mark.slow
def test_impossible_ages_are_flagged_in_the_thyroid_file():
    thyroid = shared_table("medical/thyroid0387.csv.gz")
    found = Detector(ignore=["diagnosis"]).fit(thyroid).assess()
    impossible = found.table[thyroid["age"] > 150]
    assert found.columns.loc["record_id", "role"] == "identifier"
    assert len(impossible) == 4 and impossible["flag"].all() and impossible["reason"].str.startswith("age ").all()


def with_missing(table, rng):
    return table.mask(rng.random(table.shape) < 0.2)


def with_censored(table, _):
    return table.assign(a=table["a"].astype(object).mask(table["a"] < -0.25, "<-0.25"))


@pytest.mark.parametrize("hide", [with_missing, with_censored])
@pytest.mark.slow
def test_false_alarms_hold_for_whole_and_for_partial_rows(hide, rng):
    rates = []
    for _ in range(3):
        reference, new = (hide(correlated(rng, n, 5), rng) for n in (2000, 8000))
        alarms = pd.Series(false_alarms(Detector(clean=True).fit(reference), new))
        rates.append(alarms.groupby(new.isna().any(axis=1) | (new["a"] == "<-0.25")).mean())
    assert pd.concat(rates, axis=1).mean(axis=1).between(0.005, 0.02).all()


def in_modes_and_ages(rng, n):
    table = correlated(rng, n, 3).assign(mode=np.where(rng.random(n) < 0.06, "B", "A"), age=rng.uniform(20, 80, n))
    table["a"] += 10 * (table["mode"] == "B")
    table["b"] += ((table["age"] - 20) / 20) ** 2
    return table


@pytest.mark.parametrize("clean", [False, True])
def test_false_alarms_are_the_same_in_each_mode_and_age_band(clean, rng):
    rates = []
    for _ in range(2):
        detector = Detector(clean=clean, context=["mode", "age"]).fit(in_modes_and_ages(rng, 2000))
        new = in_modes_and_ages(rng, 20_000)
        alarms = pd.Series(false_alarms(detector, new))
        rates.append(np.r_[alarms.groupby(new["mode"]).mean(), alarms.groupby(pd.cut(new["age"], 4)).mean()])
    assert pd.Series(np.mean(rates, axis=0)).between(0.005, 0.02).all()


def test_a_row_is_judged_against_its_context_and_never_for_it(rng):
    detector = Detector(clean=True, context=["mode", "age"]).fit(in_modes_and_ages(rng, 1000))
    rows = pd.DataFrame(
        [(10, 0, 0, "B", 20), (10, 0, 0, "A", 20), (0, 9, 0, "A", 80), (0, 9, 0, "A", 20), (0, 9, 0, "A", None)],
        columns=["a", "b", "c", "mode", "age"],
    )
    table = detector.assess(rows).table
    assert table["flag"].tolist() == [False, True, False, True, False]
    assert table["reason"][3].startswith("b 9, expected -")
