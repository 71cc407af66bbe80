"""An event says what happened, and its intervals cover."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_t

from bayesad import InputError, Monitor
from bayesad.streams.fault_shapes import PRIOR_DOF, NoiseModel, _by_start, rows_before_return
from tests.benchmarks import monitoring as studies
from tests.monitoring.test_streams import fleet, plant
from tests.support import run


@pytest.fixture(scope="module")
def reference():
    return plant(np.random.default_rng(3), 3000, 0.3)


def largest(watched):
    return watched.events.nlargest(1, "alarms").iloc[0]


@pytest.mark.parametrize("fault", [0, 1], ids=["shift", "drift"])
def test_the_posterior_of_the_start_is_that_of_the_full_multivariate_model(fault, rng):
    n = 25
    autocorrelation = 0.6
    baseline = 0.7
    size_deviation = 3.0
    white = rng.normal(size=n) + (np.arange(n) > 12)
    fits = []
    for start in range(n):
        age = np.maximum(np.arange(n) - start + 1, 0)
        path = age / (n - start) if fault else age > 0
        design = np.c_[
            baseline * np.full(n, 1 - autocorrelation), size_deviation * (path - autocorrelation * np.r_[0, path[:-1]])
        ]
        fits.append(multivariate_t(shape=np.eye(n) + design @ design.T, df=PRIOR_DOF).logpdf(white))
    log_marginals = _by_start(white, autocorrelation, baseline, size_deviation)[fault, 0]
    np.testing.assert_allclose(softmax(log_marginals), np.exp(fits - logsumexp(fits)), atol=1e-9)


@pytest.mark.parametrize("size", [0.75, 1.5])
def test_a_shift_gets_its_sensor_its_kind_and_intervals_that_cover(size):
    figures = studies.shift_accounts(size, range(30))
    assert figures["sensor"] >= 0.95 and figures["kind"] >= 0.85
    assert figures["start covered"] >= 0.75 and figures["size covered"] >= 0.75


@pytest.mark.parametrize(
    ("fault", "change", "size"),
    [
        ("noise", lambda heat: 50 + 3 * (heat - 50), 3),
        ("noise", lambda heat: 50 + 0.3 * (heat - 50), 0.3),
        ("drift", lambda heat: heat + np.linspace(0, 6, len(heat)), 6),
        ("stuck", lambda heat: 0 * heat + 50.5, np.nan),
        ("silent", lambda heat: np.nan * heat, np.nan),
    ],
)
def test_each_kind_of_fault_is_told(fault, change, size, reference, rng):
    stream = plant(rng, 700, 0.3).reset_index(drop=True)
    stream.loc[450:, "heat"] = change(stream["heat"][450:])
    event = largest(Monitor().fit(reference).run(stream))
    assert (event["fault"], event["sensors"]) == (fault, ["heat"])
    assert abs(event["start"] - 450) <= (30 if fault == "drift" else 8)
    assert event["size"] == pytest.approx(size, rel=0.2, nan_ok=True)


def test_slow_wear_is_one_change_with_the_time_left_to_a_limit(reference, rng):
    stream = plant(rng, 4000, 0.3)
    stream.iloc[1000:, 1] += np.arange(3000) / 500
    events = Monitor(0.001, limits={"Heat": (40, 60)}).fit(reference).run(stream).events
    (change,) = events[events["kind"] == "change"].itertuples()
    assert change.fault == "drift" and "will reach 60 in" in change.reason and change.end == stream.index[-1]
    assert change.time_left / pd.Timedelta("1h") == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize(
    ("limits", "words"),
    [({"haet": 3}, "Did you mean 'heat'"), ({"heat": "hot"}, "'heat' has 'hot'"), (80, "is not 80")],
)
def test_wrong_limits_get_their_cause(limits, words, reference):
    with pytest.raises(InputError, match=words):
        Monitor(limits=limits).fit(reference)


def test_the_command_gives_the_time_left_and_continues_a_log_with_fewer_columns(reference, rng, tmp_path):
    stream = plant(rng, 1500, 0.3, "2026-01-01")
    log = tmp_path / "events.csv"
    stream.iloc[500:, 1] += np.arange(1000) / 100
    reference.to_csv(tmp_path / "good.csv", index_label="time")
    options = "monitor", "-", "--reference", tmp_path / "good.csv", "--limit", "heat=70", "--events", log
    run(*options, stdin=stream.to_csv(index_label="time"))
    (left,) = pd.to_timedelta(pd.read_csv(log).query("status == 'changed'")["time_left"])
    assert 1200 < left / pd.Timedelta("1h") < 2000
    log.write_text("status,start,end,alarms,peak_probability,sensors,reason,kind,size\n")
    assert run(*options, "--state", tmp_path / "state", stdin=stream.to_csv(index_label="time")).exit_code == 0
    assert "change" in pd.read_csv(log)["kind"].tolist()


def test_machines_are_ranked_by_their_state_now(rng):
    rows = fleet(rng, "ABCDEF", 1000)
    age = rows.groupby("machine").cumcount()
    rows.loc[(rows["machine"] == "B") & age.between(620, 900), "heat"] += 6
    rows.loc[(rows["machine"] == "E") & (age > 970), "flow"] += 5
    ranked = Monitor().fit(rows[age < 600]).run(rows[age >= 600]).by("machine")
    assert (
        ranked.index[ranked["probability"] > 0.5].tolist() == ["E"] and "flow has shifted up" in ranked["reason"]["E"]
    )


def test_the_window_of_a_fault_ends_at_an_abrupt_return_and_that_of_noise_is_whole(rng):
    noise = NoiseModel(deviation=1.0, autocorrelation=0.8, baseline_deviation=0.1, mean_lag=200.0)
    quiet = lfilter([0.6], [1, -0.8], rng.normal(size=165))
    drift = np.r_[np.zeros(100), np.linspace(2, 12, 60), np.zeros(5)]
    assert rows_before_return(quiet + drift, 110, noise) == 160
    assert rows_before_return((quiet + drift)[:160], 110, noise) == 160
    assert rows_before_return(quiet + 4 * rng.normal(size=165) * (drift > 0), 110, noise) == 165
