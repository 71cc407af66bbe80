"""Each check fires where its assumption is broken, and seldom where it holds."""

import numpy as np
import pandas as pd
import pytest

from bayesad import DataWarning, Detector
from bayesad import diagnostics as check
from tests.support import autoregressive, contaminated, correlated


def scattered(rng):
    return np.r_[rng.normal(size=(300, 3)), 8 * rng.normal(size=(20, 3))], np.arange(320) >= 300


def grouped(rng):
    return np.r_[rng.normal(size=(300, 3)), rng.normal(8, 1, (20, 3))], np.arange(320) >= 300


def against_normal(function, law):
    return lambda rng: function(law(rng), rng.normal(size=(200, 500)))


# For each check: on sound data, and on broken data.
CASES = {
    "convergence": [
        lambda rng, gap=gap: check.convergence(rng.normal(size=(4, 500)) + gap * np.c_[:4]) for gap in (0, 0.3)
    ],
    "uniformity": [lambda rng, power=power: check.uniformity(rng.random(500) ** power) for power in (1, 2.5)],
    "bulk": [
        against_normal(check.predictive_bulk, law)
        for law in (lambda rng: rng.normal(size=500), lambda rng: rng.laplace(0, 0.45, 500))
    ],
    "tail": [
        against_normal(check.predictive_tail, law)
        for law in (lambda rng: rng.normal(size=500), lambda rng: rng.standard_t(2, 500))
    ],
    "few": [lambda rng, count=count: check.few(rng.beta(count, 500 - count, 1000)) for count in (25, 150)],
    "outlying": [
        lambda rng, sure=sure: check.outlying(np.r_[np.full(20, sure), np.full(480, 0.01)], rng.beta(20, 480, 1000))
        for sure in (0.95, 0.3)
    ],
    "sparse": [lambda rng, draw=draw: check.sparse(*draw(rng)) for draw in (scattered, grouped)],
    "determined": [lambda rng, n=n: check.determined_by_data(rng.beta(1 + n / 20, 19 + n, 1000)) for n in (500, 3)],
    "autocorrelation": [lambda rng, r=r: check.autocorrelation(autoregressive(rng, 300, 5, r)) for r in (0, 0.5)],
    "reference": [lambda rng, top=top: check.clean_reference(np.r_[rng.random(99) / 2, top]) for top in (0.6, 0.99)],
    "shift": [
        lambda rng, shift=shift: check.drift(rng.normal(size=(500, 5)), rng.normal([0, 0, shift, 0, 0], 1, (200, 5)))
        for shift in (0, 0.5)
    ],
    "spread": [
        lambda rng, scale=scale: check.drift(rng.standard_t(4, 500), scale * rng.standard_t(4, 200)) for scale in (1, 2)
    ],
    "anomaly drift": [
        lambda rng, fall=fall: check.anomaly_drift(rng.normal(size=40) - np.linspace(0, fall, 40)) for fall in (0, 4)
    ],
    "excess": [
        lambda rng, extra=extra: check.excess(np.r_[rng.random(500), rng.uniform(0.03, 0.06, extra)])
        for extra in (0, 45)
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_a_check_on_plain_arrays(name, rng):
    sound, broken = ([case(rng).failed for _ in range(40)] for case in CASES[name])
    assert sum(sound) <= 3 and sum(broken) >= 36


def failures(found):
    return {check.name for check in found.diagnostics.failed}


@pytest.mark.slow
def test_sound_tables_and_batches_seldom_fail_anything(rng):
    tables = [Detector().fit(contaminated(rng, 600, 3, 0.04)[0]).assess() for _ in range(4)]
    batches = [
        Detector(clean=True).fit(rng.normal(size=(600, 3))).assess(contaminated(rng, 400, 3, 0.04)[0]) for _ in range(4)
    ]
    assert sum(len(failures(found)) for found in tables + batches) <= 2


def test_a_tight_cluster_is_reported_as_one_group(rng):
    table = correlated(rng, 515, 3, r=0).set_axis(range(1000, 1515))
    table.iloc[500:] = rng.normal([8, 0, 0], 0.1, (15, 3))
    found = Detector().fit(table).assess()
    assert found.groups["rows"].tolist() == [list(range(1500, 1515))] and found.groups["typical_reason"][1].startswith(
        "a "
    )
    assert found.diagnostics["anomalies are sparse"].rows == list(range(1500, 1515))


def test_heavy_tails_are_noted_and_call_for_no_action(rng):
    rows = rng.normal(size=(1500, 4)) / np.sqrt(rng.chisquare(3, (1500, 1)) / 3)
    diagnostics = Detector().fit(rows).assess().diagnostics
    assert diagnostics["predictive bulk"].verdict == diagnostics["predictive tail"].verdict == "note"
    assert not diagnostics.failed


@pytest.mark.xfail(strict=True, reason="the network doubts that this table is plain, so the misfit is only a note")
def test_a_tail_that_a_trusted_model_misses_is_a_failure(rng):
    rows = rng.normal(size=(3000, 6)) + np.where(rng.random((3000, 6)) < 0.012, 3.0, 0)
    assert "predictive tail" in failures(Detector().fit(rows).assess())


def test_order_matters_only_where_it_is_time(rng):
    table = correlated(rng, 300, 3).sort_values("a", ignore_index=True)
    timed = table.assign(when=pd.date_range("2025-01-01", periods=300))
    assert [Detector().fit(rows).assess().diagnostics["autocorrelation"].verdict for rows in (table, timed)] == [
        "note",
        "fail",
    ]


@pytest.mark.parametrize("correlation", [0.9, 0.98])
def test_a_slow_sensor_is_noticed_and_sent_to_monitor(correlation, rng):
    with pytest.warns(DataWarning, match="use Monitor"):
        found = Detector().fit(autoregressive(rng, 1000, 2, correlation)).assess()
    assert "Monitor" in str(found.diagnostics["autocorrelation"]) and "autocorrelation" in failures(found)


def test_a_batch_that_drifted_or_holds_a_hidden_excess(rng):
    detector = Detector(clean=True).fit(correlated(rng, 1500, 3, r=0))
    moved = detector.assess(correlated(rng, 500, 3, r=0).assign(b=lambda table: table["b"] + 0.8))
    assert moved.diagnostics["drift"].failed and "b is higher" in moved.diagnostics["drift"].finding
    batch = correlated(rng, 600, 3, r=0)
    batch.iloc[:80] = rng.normal([1.2, 1.2, 0], 0.03, (80, 3))
    hidden = detector.assess(batch)
    assert (
        not hidden.table["flag"][:80].any()
        and len(set(hidden.diagnostics["no hidden excess"].rows) & set(range(80))) > 50
    )


def test_suspect_rows_of_a_reference_are_listed(rng):
    with pytest.warns(DataWarning):
        found = Detector(clean=True).fit(np.r_[rng.normal(size=(300, 2)), [[20, 20]]]).assess()
    assert found.diagnostics["clean reference"].rows == [300]


def test_more_data_removes_only_the_reducible_uncertainty(rng):
    shares = []
    for n in 150, 6000:
        found = Detector().fit(contaminated(rng, n, 2, 0.08, spread=4)[0]).assess()
        parts = found.uncertainty[found.table["probability"].between(0.1, 0.9)]
        shares.append(parts["reducible"].sum() / parts["inherent"].sum())
        assert (parts["reducible"] + parts["inherent"]).between(0.4, 1).all() and parts["in_doubt"].any()
    assert shares[0] > 3 * shares[1]
