"""Streams that are easy to get wrong: states, calendars, counters, batches and silent tags."""

import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayesad import Monitor, load
from tests.benchmarks import monitoring as studies
from tests.monitoring.test_streams import historian, plant
from tests.support import SHARED, autoregressive, batches, run, shared_path

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")


def test_noise_keeps_the_rate_for_every_seed():
    rates = studies.noise_rates(range(30))
    assert rates.max() < 0.03 and 0.007 < rates.mean() < 0.013


@pytest.mark.parametrize("correlation", [0, 0.9])
def test_each_spike_is_one_alarm_on_its_own_sensor(correlation, rng):
    rows = pd.DataFrame(autoregressive(rng, 2700, 4, correlation) @ (np.eye(4) + 0.5), columns=list("abcd"))
    monitor = Monitor(0.002).fit(rows[:2000])
    clean = rows[2000:]
    stream = clean.copy()
    spikes = list(range(2050, 2650, 50))
    stream.loc[spikes, "c"] += 30 * rows["c"].std()
    watched = monitor.run(stream)
    is_new = watched.table["alarm"] & ~monitor.run(clean).table["alarm"]
    assert watched.table["alarm"][spikes].all() and is_new.sum() <= 14
    events = watched.events[watched.events["peak_probability"] > 0.9]
    assert events["start"].tolist() == spikes and set(events["fault"]) == {"spike"}
    assert events["sensors"].tolist() == [["c"]] * 12


def machine(rng, states):
    times = pd.date_range("2025-01-06", periods=len(states), freq="10min")
    noise = autoregressive(rng, len(states), 2, 0.5)
    power = np.choose(states, [0, 8 + 0.5 * noise[:, 0], 60 + noise[:, 0]])
    return pd.DataFrame({"power": power, "speed": (states == 2) * (900 + 5 * noise[:, 1])}, times)


@pytest.mark.parametrize("timetable", [False, True])
def test_off_idle_and_running_are_normal_and_a_fault_in_one_is_found(timetable, rng):
    hours = np.arange(9000) / 6 % 24
    by_clock = np.select([(hours < 6) | (hours >= 22), hours < 7], [0, 1], 2)
    states = by_clock if timetable else np.repeat(rng.integers(3, size=600), rng.integers(10, 90, 600))[:9000]
    rows = machine(rng, states)
    monitor = Monitor().fit(rows[:3000])
    stream = rows[3000:].copy()
    table = monitor.run(stream).table
    assert (table["alarm"] | table["change"]).mean() < 0.02
    running = np.flatnonzero(pd.Series(states[3000:] == 2).rolling(15).min() == 1)[500] - np.arange(10)
    stream.iloc[running, 0] += 6
    assert monitor.run(stream).table["alarm"].iloc[running].mean() >= 0.8


@pytest.mark.slow
def test_an_office_is_normal_whether_it_is_occupied_or_not():
    shared_path("factory/occupancy.csv.gz")
    figures = studies.occupancy(SHARED)
    assert figures["alarms"] < 0.02 and figures["rows in a change"] < 0.3 and figures["events a week at 1/week"] < 3


@pytest.mark.parametrize("days", ["D", "B"])
def test_month_ends_are_normal_and_a_missing_one_is_not(days, rng):
    dates = pd.date_range("2021-01-01", "2024-12-31", freq=days)
    is_end = pd.Series(dates.month).diff(-1).ne(0).to_numpy()
    sales = pd.Series(100 + rng.normal(size=len(dates)) + 20 * is_end, dates)
    monitor = Monitor(0.002).fit(sales[:"2023"])
    last_year = sales["2024":].copy()
    assert not monitor.run(last_year).table["alarm"][is_end[-len(last_year) :]].any()
    last_year["2024-05-31"] -= 20
    assert monitor.run(last_year).table["alarm"]["2024-05-31"]


def test_monthly_figures_have_a_period_of_twelve(rng):
    months = pd.date_range("2005-01-01", periods=180, freq="MS")
    sales = pd.Series(100 + rng.normal(size=180) + 15 * (months.month == 12), months)
    monitor = Monitor().fit(sales[:120])
    assert monitor.period_ == 12 and not monitor.run(sales[120:]).table["alarm"][11::12].any()


@pytest.mark.parametrize("is_daily", [False, True])
def test_a_counters_reset_is_one_event_unless_the_reference_shows_it(is_daily, rng):
    rises = pd.Series(rng.gamma(20, 5, 3000).round())
    total = rises.groupby(rises.index // 144 if is_daily else rises.index >= 2448).cumsum()
    watched = Monitor(0.001).fit(total[:2000].to_frame("meter")).run(total[2000:].to_frame("meter"))
    likely = watched.events[watched.events["peak_probability"] > 0.5]
    assert watched.table["alarm"].sum() <= 6 and likely["start"].tolist() == ([] if is_daily else [2448])


def test_a_tag_that_stops_sending_is_an_event_that_names_it(rng, tmp_path):
    monitor = Monitor(0.001).fit(historian(rng, 800, "2025-01-01"))
    stream = historian(rng, 400, "2025-03-01")
    stream = stream[(stream["tag"] != "heat") | ~stream["time"].between("2025-03-01 02:00", "2025-03-01 05:00")]
    stream = stream[stream["time"] < "2025-03-01 06:30"]
    watched = monitor.run(stream)
    (event,) = watched.events.query("fault == 'silent'").itertuples()
    assert event.sensors == ["heat"] and "heat has sent nothing" in event.reason
    assert abs(event.start - pd.Timestamp("2025-03-01 02:00")) < pd.Timedelta("2min")
    assert abs(event.end - pd.Timestamp("2025-03-01 05:00")) < pd.Timedelta("2min")
    first = monitor.run(stream[:230], resume=True).table
    monitor.save(tmp_path / "state")
    assert_frame_equal(pd.concat([first, load(tmp_path / "state").run(stream[230:], resume=True).table]), watched.table)


def test_a_gap_in_the_whole_export_is_no_silent_tag(rng):
    stream = historian(rng, 400, "2025-03-01").query("time < '2025-03-01 06:30'")
    stream = stream[~stream["time"].between("2025-03-01 02:00", "2025-03-01 05:00")]
    assert "silent" not in set(Monitor().fit(historian(rng, 800, "2025-01-01")).run(stream).events["fault"])


def test_series_that_are_given_as_context_are_watched_apart(rng, tmp_path):
    units = [plant(rng, 900, 0.95)[["heat"]].add(10 * unit).assign(unit=f"secret {unit}") for unit in range(8)]
    rows = pd.concat(units).reset_index(names="time").sort_values("time", kind="stable", ignore_index=True)
    jump = rows.index[rows["unit"] == "secret 3"][700]
    rows.loc[jump, "heat"] += 2.5
    Monitor(context=["unit"]).fit(rows[:4800]).save(tmp_path / "model")
    watched = load(tmp_path / "model").run(rows[4800:])
    assert watched.table["p_value"][jump] < 0.001 and watched.table["alarm"].mean() < 0.02
    assert "secret 3" in watched.events["unit"].tolist()
    assert b"secret" not in np.load(tmp_path / "model")["description"].item()


def test_batches_with_their_own_clocks_are_learnt_whole(rng, tmp_path):
    rows = batches(rng, range(40))
    rows.assign(time=rows.groupby("batch").cumcount()).to_csv(tmp_path / "batches.csv", index=False)
    printed = run("monitor", tmp_path / "batches.csv", "--train-rows", 2000, "--all-rows").stdout
    lines = pd.read_csv(io.StringIO(printed))
    assert lines["alarm"].mean() < 0.025 and (lines.groupby("batch")["time"].min() == 0).all()


def test_clean_batches_keep_the_rate():
    assert studies.clean_batches(4)["mean share of alarms"] < 0.015


@pytest.mark.slow
def test_a_hot_batch_stands_out_among_real_ones():
    shared_path("factory/dryer.csv.gz")
    assert studies.dryer(SHARED)["median rank of the hot batch"] == 1
