import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from scipy.spatial.distance import cdist
from scipy.stats import zscore

from bayesad import InputError, Monitor, load
from bayesad.monitoring import find_discords
from bayesad.stats.matrix_profile import matrix_profile
from tests.benchmarks import monitoring as studies
from tests.support import SHARED, autoregressive, shared_path, shared_table


def sensors(rng, n, correlation=0.8, start="2025-01-01"):
    table = pd.DataFrame(autoregressive(rng, n, 3, correlation), columns=["flow", "heat", "load"])
    return table.assign(time=pd.date_range(start, periods=n, freq="min"))


@pytest.fixture(scope="module")
def reference():
    return sensors(np.random.default_rng(1), 1000)


@pytest.fixture
def monitor(reference):
    return Monitor().fit(reference)


@pytest.fixture
def stream(rng):
    return sensors(rng, 400, start="2025-02-01")


@pytest.mark.slow
def test_false_alarms_hold_on_slow_sensors():
    assert all(0.005 <= rate <= 0.02 for rate in studies.simulated(seeds=8).values())


def test_tennessee_eastman():
    shared_path("factory/tep")
    figures = studies.tep(SHARED)
    assert figures["false alarms"] <= 0.02 and figures["missed"] <= 0.16
    watched = Monitor().fit(studies.tep_file(SHARED, "d00")).run(studies.tep_file(SHARED, "d04_te"))
    assert watched.table["reason"][160:].str.match("XMV_10|XMEAS_9").mean() > 0.95


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="docs/benchmarks.md has the figures, which fall short of these")
def test_skab():
    shared_path("factory/skab")
    figures = studies.skab(SHARED)
    assert figures["F1"] >= 0.79 and figures["false alarms"] <= 0.135


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda heat, rng: heat + 4, "heat has shifted up"),
        (lambda heat, rng: heat + rng.normal(size=len(heat)), "heat is (noisier|erratic)"),
        (lambda heat, rng: 0 * heat, "heat is frozen"),
        (lambda heat, rng: 0.15 * heat, "heat is (flatter|frozen)"),
    ],
)
def test_a_lasting_fault_is_one_event_that_names_its_sensor(fault, words, monitor, stream, rng):
    stream.loc[200:, "heat"] = fault(stream["heat"][200:], rng)
    watched = monitor.run(stream)
    event = watched.events.nlargest(1, "alarms").iloc[0]
    late = watched.table[280:]
    assert event["sensors"][0] == "heat" and event["peak_probability"] > 0.9 and event["start"] >= stream["time"][190]
    assert late["alarm"].mean() > 0.7 and late["reason"].str.match(words).mean() > 0.6
    assert watched.table["probability"][:190].mean() < 0.1 and late["probability"].mean() > 0.8


def test_stretch_scores_spread_a_peak_both_ways(monitor, stream):
    stream.loc[200, "flow"] = 50
    scores = monitor.run(stream[::-1]).stretch_scores(21).sort_index()
    assert np.flatnonzero(scores == scores.max()).tolist() == list(range(190, 211))


def test_a_small_shift_is_caught_as_evidence_accumulates(rng):
    watched = Monitor().fit(rng.normal(size=1000)).run(rng.normal(1.2, 1, 300))
    assert watched.table["alarm"][30:].mean() > 0.8 > 0.2 > (watched.charts["t2"] > watched.limits["t2"]).mean()


def test_probabilities_beat_the_base_rate(rng):
    monitor = Monitor().fit(rng.normal(size=(1000, 3)))
    stream = rng.normal(size=(20_000, 3))
    faulty = np.arange(20_000) % 1000 >= 950
    stream[faulty, 0] += np.repeat(rng.uniform(1, 4, 20), 50)
    stated = monitor.run(stream).table["probability"]
    assert ((stated - faulty) ** 2).mean() < 0.75 * faulty.var()


@pytest.mark.parametrize("adaptive", [False, True])
def test_run_is_causal_and_update_and_resuming_give_its_answers(adaptive, reference, stream, tmp_path):
    stream = stream[:150].drop(index=range(60, 90)).reset_index(drop=True)
    stream.loc[20:25, "flow"] = np.nan
    stream.loc[100:, "load"] = 9
    stream.loc[40, ["flow", "heat", "load"]] = np.nan
    monitor = Monitor(adaptive=adaptive).fit(reference)
    whole = monitor.run(stream).table
    assert_frame_equal(monitor.run(stream[:105]).table, whole[:105])
    answers = [monitor.update(row) for _, row in stream[:70].iterrows()]
    monitor.save(tmp_path / "a")
    resumed = load(tmp_path / "a")
    answers += [resumed.update(row | {"time": str(row["time"])}) for row in stream[70:].to_dict("records")]
    assert_frame_equal(pd.DataFrame(answers).reset_index(drop=True), whole, check_dtype=False)
    assert whole["alarm"][100:].all() and np.isnan(whole["probability"][40])


def test_a_kill_while_saving_leaves_a_state_that_loads(monitor, tmp_path):
    path = tmp_path / "a"
    monitor.save(path)
    program = (
        "import sys, bayesad\nmonitor = bayesad.load(sys.argv[1])\n"
        "print(flush=True)\nwhile True: monitor.save(sys.argv[1])"
    )
    with subprocess.Popen([sys.executable, "-c", program, path], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.2)
        process.kill()
    assert load(path).update([0, 0, 0, None]).equals(monitor.update([0, 0, 0, None]))


def test_gaps_empty_cells_and_disorder_raise_no_alarms(rng):
    monitor = Monitor().fit(sensors(rng, 2000, 0.98))
    stream = sensors(rng, 20_000, 0.98, "2025-03-01")
    stream = stream[np.arange(20_000) % 200 < 120]
    stream.iloc[:, :3] = stream.iloc[:, :3].mask(rng.random((len(stream), 3)) < 0.1)
    table = monitor.run(stream).table
    assert table["alarm"].mean() < 0.02 and table["alarm"][table.index % 200 == 0].mean() < 0.05
    assert_frame_equal(monitor.run(stream[::-1]).table, table[::-1])
    assert monitor.run(stream.assign(time=stream["time"].dt.floor("2min"))).table["alarm"].mean() < 0.025


def daily(rng, start, days):
    hours = pd.date_range(start, periods=48 * days, freq="30min")
    return pd.Series(10 * ((hours.hour >= 8) & (hours.hour < 18)) + rng.normal(size=len(hours)), hours, name="demand")


def test_an_ordinary_value_at_the_wrong_time_of_day(rng):
    monitor = Monitor(0.0001).fit(daily(rng, "2025-01-01", 21))
    stream = daily(rng, "2025-03-01 05:00", 5)
    stream["2025-03-03 02:00":"2025-03-03 04:00"] += 10
    watched = monitor.run(stream)
    assert monitor.period_ == 48 and watched.events["start"].tolist() == [pd.Timestamp("2025-03-03 02:00")]


def test_operating_modes_are_context(rng):
    def plant(n):
        mode = np.repeat(rng.choice(["idle", "run"], n // 50), 50)
        return pd.DataFrame({"power": 20 * (mode == "run") + autoregressive(rng, n, 1, 0.5)[:, 0], "mode": mode})

    monitor = Monitor(context=["mode"]).fit(plant(1500))
    stream = plant(3000)
    assert monitor.run(stream).table["alarm"].mean() < 0.025
    assert monitor.update({"power": 20, "mode": "idle"})["alarm"]


def test_only_an_adaptive_monitor_follows_slow_drift_and_it_still_sees_a_jump(rng):
    reference = rng.normal(size=1000)
    stream = rng.normal(size=20_000) * np.linspace(1, 1.4, 20_000) + np.linspace(0, 6, 20_000)
    stream[-20:] += 8
    fixed = studies.detected(Monitor(adaptive=False).fit(reference).run(stream))
    adaptive = studies.detected(Monitor(adaptive=True).fit(reference).run(stream))
    assert fixed.mean() > 0.5 and adaptive[:-20].mean() < 0.025 and adaptive[-20:].all()


def sine(rng, changed):
    speeds = np.where(changed, 2.0, 1.0) * 2 * np.pi / 50.3
    return np.sin(np.cumsum(speeds)) + 0.05 * rng.normal(size=len(changed))


def test_a_change_of_frequency_alarms_and_is_the_top_discord(rng):
    series = sine(rng, (np.arange(3000) >= 2000) & (np.arange(3000) < 2100))
    alarms = Monitor(0.001).fit(series[:1000]).run(series[1013:]).table["alarm"].set_axis(range(1013, 3000))
    assert alarms.loc[2000:2100].mean() > 0.8 and alarms.loc[1100:1990].mean() < 0.01
    assert 1960 < find_discords(series)["start"][1] < 2100


def test_a_flat_stretch_is_reported_as_flat(rng):
    series = sine(rng, np.zeros(1500, bool))
    series[1200:1260] = 5 + 0.001 * rng.normal(size=60)
    discords = find_discords(series)
    assert discords.loc[1, ["start", "end", "kind"]].tolist() == [1200, 1259, "flat"]
    assert ((discords["end"] < 1200) | (discords["start"] >= 1260))[1:].all()
    assert Monitor().fit(series[:1000]).run(series[1000:]).table["reason"][250:260].str.contains("flat").all()


def test_the_odd_heartbeat_is_the_top_discord():
    ecg = shared_table("series/ecg0606.csv")
    assert find_discords(ecg, 100).loc[1, ["start", "distance"]].tolist() == [430, pytest.approx(5.2791, abs=1e-3)]
    assert find_discords(ecg)["start"][1] < 470 < find_discords(ecg)["end"][1]


@given(st.integers(0, 1000), st.integers(40, 1300), st.integers(4, 12))
def test_the_matrix_profile_equals_a_search_of_all_pairs(seed, n, size):
    values = np.random.default_rng(seed).normal(size=n)
    values[seed % n] = 1e4
    values[seed * 7 % n] = np.nan
    shapes = zscore(np.lib.stride_tricks.sliding_window_view(values, size), axis=1)
    starts = np.arange(len(shapes))
    distances = np.where(np.abs(starts - starts[:, None]) > np.ceil(size / 4), cdist(shapes, shapes), np.nan)
    profile = matrix_profile(values, size, np.zeros(len(shapes), bool))
    np.testing.assert_allclose(profile, np.fmin.reduce(distances, axis=1), atol=2e-3)


def test_bad_input_gets_its_cause(monitor, stream):
    with pytest.raises(InputError, match="at least 50 rows"):
        Monitor().fit(stream[:20])
    with pytest.raises(InputError, match="lacks 'heat'"):
        monitor.update({"flow": 0, "load": 0})
