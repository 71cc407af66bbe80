"""Streams as plants really give them."""

import io

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayesad import DataWarning, Detector, InputError, Monitor, load, read_table
from tests.benchmarks import monitoring as studies
from tests.support import SHARED, autoregressive, batches, run, shared_path

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")


def plant(rng, n, correlation=0.7, start="2025-01-01", pace="h"):
    values = 50 + autoregressive(rng, n, 3, correlation)
    return pd.DataFrame(values, pd.date_range(start, periods=n, freq=pace), ["flow", "heat", "load"])


@pytest.fixture(scope="module")
def reference():
    return plant(np.random.default_rng(5), 2000)


@pytest.fixture
def monitor(reference):
    return Monitor(0.002).fit(reference)


def test_a_lasting_change_is_reported_once_and_later_faults_still_are(monitor, rng):
    stream = plant(rng, 4000)
    stream.iloc[500:3500, 1] += 5
    stream.iloc[2000, 0] += 12
    watched = monitor.run(stream)
    (change,) = watched.events[watched.events["kind"] == "change"].itertuples()
    assert abs(stream.index.get_loc(change.start) - 500) < 5 and 0 <= stream.index.get_loc(change.end) - 3499 < 40
    assert change.sensors == ["heat"] and change.size == pytest.approx(5, abs=0.6)
    table = watched.table
    assert table["alarm"].sum() < 350 and table["probability"][510:3500].median() > 0.9
    assert table["reason"].iloc[2000].startswith("flow") and stream.index[2000] in watched.events["start"].tolist()
    pieces = [monitor.run(stream[start : start + 333], resume=True).table for start in range(0, 4000, 333)]
    assert_frame_equal(pd.concat(pieces), table)


def test_a_new_level_is_accepted_without_refitting(monitor, rng):
    after = plant(rng, 1500) + np.array([0, 6, 0])
    assert monitor.run(after[:100], resume=True).table["alarm"].mean() > 0.9
    table = monitor.accept().run(after[100:600], resume=True).table
    assert table["alarm"].mean() < 0.02 and monitor.state_.rows_seen == 600
    after.iloc[1200:, 1] -= 6
    table = monitor.run(after[600:]).table
    assert table["alarm"][:600].mean() < 0.02 and table["alarm"][600:].mean() > 0.9


def test_drift_that_the_reference_shows_is_ordinary_and_a_jump_is_not(rng):
    rows = plant(rng, 12_000, 0.3) + 0.1 * rng.normal(size=(12_000, 3)).cumsum(axis=0)
    rows.iloc[11_000:11_030, 2] += 8
    alarms = Monitor().fit(rows[:3000]).run(rows[3000:]).table["alarm"]
    assert alarms[:8000].mean() < 0.025 and alarms[8000:8030].mean() > 0.8


def test_a_dirty_reference_is_named_and_keeps_its_power(reference, rng):
    dirty = reference.copy()
    stream = plant(rng, 300)
    dirty.iloc[100, 0] = -9999
    dirty.iloc[900:972] = 0
    stream.iloc[200:, 0] += 4
    with pytest.warns(DataWarning, match="for 72 rows from 2025-02-07 12:00.*flow .the code -9999"):
        alarms = Monitor().fit(dirty).run(stream).table["alarm"]
    assert alarms[:200].mean() < 0.04 and alarms[200:].mean() > 0.9


def test_one_bad_cell_is_one_alarm_on_its_sensor(rng):
    rows = pd.DataFrame(autoregressive(rng, 2300, 3, 0.95) @ [[1, 1, 1], [0, 0.3, 0], [0, 0, 0.3]], columns=list("abc"))
    rows.loc[2100, "b"] = -9999
    table = Monitor(0.001).fit(rows[:2000]).run(rows[2000:]).table
    assert table["alarm"].loc[2100:2150].tolist() == [True] + [False] * 50
    assert table.loc[2100, "reason"].startswith("b -9999, expected")


@pytest.mark.parametrize("dead", [["heat"], ["flow", "heat", "load"]])
def test_a_dead_sensor_is_an_event_that_names_it(monitor, dead, rng):
    stream = plant(rng, 400).astype(object)
    stream.loc[stream.index[100:280], dead] = "Bad"
    event = monitor.run(stream).events.nlargest(1, "alarms").iloc[0]
    assert sorted(event["sensors"]) == dead and event["alarms"] > 150 and "no value" in event["reason"]


def test_a_constant_sensor_alarms_only_when_it_moves():
    stream = np.ones(3000)
    stream[2500] = 2
    assert np.flatnonzero(Monitor().fit(np.ones(500)).run(stream).table["alarm"]).tolist() == [2500]


def test_fewer_digits_or_a_slower_pace_keep_the_rate(rng):
    rows = (plant(rng, 30_000, 0.9) - 50) * [1, 1, 0.005] + 7.003
    monitor = Monitor().fit(rows[:10_000])
    for stream in rows[10_000:].round(2), rows[10_000::2]:
        assert monitor.run(stream).table["alarm"].mean() < 0.025


@pytest.mark.parametrize("form", ["s", "ms", "text", "file"])
def test_cycles_follow_the_local_calendar_across_a_change_of_the_clock(form, rng):
    times = pd.date_range("2025-02-01", "2025-04-20", freq="h", tz="Europe/Berlin")
    load = 10 * ((times.hour >= 8) & (times.hour < 18)) + 4 * (times.day_of_week >= 5) + rng.normal(size=len(times))
    table = pd.DataFrame({"time": times.as_unit(form) if len(form) < 3 else times.astype(str), "load": load})
    good = table[:1100]
    stream = table[1100:]
    if form == "file":
        good, stream = (read_table(io.BytesIO(rows.to_csv(index=False).encode())) for rows in (good, stream))
    monitor = Monitor().fit(good)
    assert monitor.run(stream).table["alarm"].mean() < 0.03 and max(monitor.periods_) == 168


def test_an_angle_gives_the_same_answers_wherever_north_lies(rng):
    turn = 12 * autoregressive(rng, 2500, 1, 0.9)[:, 0] + 90 * (np.arange(2500) >= 2400)
    tables = [pd.DataFrame({"wind direction": (turn + north) % 360, "speed": np.sin(turn**2)}) for north in (0, 140)]
    first, second = (Monitor().fit(table[:1500]).run(table[1500:]).table for table in tables)
    assert first["score"].to_numpy() == pytest.approx(second["score"], abs=1e-3)
    assert first["alarm"][:900].mean() < 0.025 and first["alarm"][900:].mean() > 0.9
    assessment = Detector().fit(tables[0].iloc[[*range(0, 2400, 8), 2450]]).assess()
    assert assessment.columns.loc["wind direction", "role"] == "angle"
    assert assessment.table.index[assessment.table["flag"]].tolist() == [2450]


def test_a_sensor_that_leaves_its_curve_alarms(rng):
    wind = np.abs(8 + 3.5 * autoregressive(rng, 4000, 1, 0.9)[:, 0])
    rows = pd.DataFrame({"wind": wind, "power": np.clip(wind**3, 27, 1500) + rng.normal(0, 25, 4000)})
    is_stopped = (rows.index % 400 < 12) & (wind > 7)
    rows.loc[is_stopped, "power"] = 0
    table = Monitor().fit(rows[:2500]).run(rows[2500:]).table
    assert table["reason"][is_stopped[2500:]].str.match("power 0, expected .* given wind").all()
    is_clear = pd.Series(is_stopped).rolling(10, 1).max() == 0
    assert table["alarm"][is_clear[2500:]].mean() < 0.03


def fleet(rng, names, n):
    machines = [plant(rng, n, 0.5).assign(machine=name) for name in names]
    return pd.concat(rows.assign(**(rows.iloc[:, :3] + rng.normal(0, 6, 3))) for rows in machines).reset_index(
        names="time"
    )


def test_each_machine_has_its_own_baseline_in_any_interleaving(rng, tmp_path):
    known = fleet(rng, [f"M{number}" for number in range(30)], 500)
    is_early = known["time"] < "2025-01-14"
    Monitor().fit(known[is_early]).save(tmp_path / "fleet", keep_levels=True)
    monitor = load(tmp_path / "fleet")
    stream = pd.concat([known[~is_early], fleet(rng, ["N1", "N2", "N3"], 200)], ignore_index=True)
    stream.loc[stream["machine"] == "M3", "heat"] += 3
    watched = monitor.run(stream)
    assert watched.table["alarm"][stream["machine"] != "M3"].mean() < 0.025
    mixed = stream.sort_values("time", kind="stable")
    assert_frame_equal(monitor.run(mixed, in_time_order=False).table.sort_index(), watched.table)
    assert monitor.update(stream.iloc[0])["score"] == pytest.approx(watched.table["score"][0])
    ranked = watched.by("machine")
    assert (
        ranked.index[ranked["probability"] > 0.9].tolist() == ["M3"] and "heat has shifted up" in ranked["reason"]["M3"]
    )
    with pytest.raises(InputError, match="--keep-levels"):
        Monitor(entity="patient").fit(known.rename(columns={"machine": "patient"})).save(tmp_path / "fleet")


def test_batches_are_judged_along_their_path(rng):
    stream = batches(rng, range(100, 120))
    is_odd = stream["batch"] == 107
    stream.loc[is_odd, "feed"] += np.linspace(0, 2, is_odd.sum())
    watched = Monitor().fit(batches(rng, range(25))).run(stream)
    assert (
        watched.table["alarm"][~is_odd].mean() < 0.03
        and watched.table["alarm"].groupby(stream["batch"]).first().sum() <= 1
    )
    assert watched.by("batch").index[0] == 107 and "feed" in watched.by("batch")["reason"][107]


def historian(rng, n, start):
    paces = {"flow": "60s", "heat": "97s", "load": "5min"}
    parts = [
        plant(rng, n, 0.8, start, pace)[tag].rename("value").to_frame().assign(tag=tag) for tag, pace in paces.items()
    ]
    return pd.concat(parts).reset_index(names="time").sort_values("time", ignore_index=True)


def test_a_historians_tags_come_at_their_own_times(rng, tmp_path):
    stream = historian(rng, 300, "2025-03-01")
    jump = stream.index[stream["tag"] == "heat"][200:210]
    stream.loc[jump, "value"] += 7
    watched = Monitor(0.002).fit(historian(rng, 800, "2025-01-01")).run(stream)
    assert watched.table["alarm"][jump].all() and watched.table["alarm"].drop(jump).mean() < 0.015
    assert watched.events.nlargest(1, "alarms")["sensors"].iloc[0] == ["heat"]
    watched.report(tmp_path / "page.html")
    assert "Event " in (tmp_path / "page.html").read_text()


def test_a_limit_in_false_events_holds(rng):
    reference = plant(rng, 5000, 0)
    events = Monitor(false_events="2/month").fit(reference).run(plant(rng, 36_500, 0)).events
    assert 50 <= len(events) <= 200
    with pytest.raises(InputError, match="needs a reference with dates"):
        Monitor(false_events="1/week").fit(reference.to_numpy())
    with pytest.raises(InputError, match="such as '1/month'"):
        Monitor(false_events="seldom").fit(reference)


def test_probabilities_are_reliable_where_faults_start_and_end():
    assert studies.reliability_gap(np.random.default_rng(0), 3, 0.0, 50, (1, 4)) < 0.1


def test_a_pipe_writes_events_as_they_open_and_close_across_a_restart(rng, tmp_path):
    rows = fleet(rng, "ABCDEFGH", 900).sort_values("time", ignore_index=True)
    rows.loc[(rows["machine"] == "B") & rows.index.isin(range(3400, 6600)), "load"] += 9
    good = tmp_path / "good.csv"
    rows[:3200].to_csv(good, index=False)
    options = "--reference", good, "--false-events", "1/year", "--state", tmp_path / "s", "--events", tmp_path / "e.csv"
    for part in rows[3200:4000], rows[3800:]:
        result = run(
            "monitor", "-", *options, "--keep-levels", "--out", tmp_path / "a.csv", stdin=part.to_csv(index=False)
        )
        assert result.exit_code == 0, result.stderr
    assert "Skipped 200 rows" in result.stdout
    lines = pd.read_csv(tmp_path / "e.csv").query("machine == 'B' and sensors == 'load' and peak_probability > 0.9")
    assert lines["status"].tolist() == ["open", "changed", "closed"] and lines["start"].nunique() == 1
    assert lines["size"].iloc[1] == pytest.approx(9, abs=1)


@pytest.mark.slow
def test_real_fleets_batches_and_a_turbine():
    shared_path("factory/turbofan.csv.gz")
    engines = studies.turbofan(SHARED)
    nylon = studies.nylon(SHARED)
    turbine = studies.turbine(SHARED)
    assert engines["false alarms"] <= 0.02 and engines["warned 60 to 30 cycles before"] >= 0.9
    assert nylon["first rows"] <= max(nylon["other rows"], 0.04) and nylon["planted drift is first"] >= 0.8
    assert turbine["stopped rows found"] >= 0.9 and turbine["alarms that differ with north turned by 180°"] < 0.001
