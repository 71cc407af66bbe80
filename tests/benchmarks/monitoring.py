"""Monitor on public and simulated streams, with one set of defaults.

uv run python -m tests.benchmarks.monitoring --data DATA [STUDY ...]

`tsb` needs the benchmark's own metric code: uv pip install --no-deps TSB-AD, and statsmodels
"""

import re
import resource
import timeit
from functools import partial

import numpy as np
import pandas as pd

from bayesad import Monitor, read_table
from tests.benchmarks import streamcard
from tests.benchmarks.running import run_studies
from tests.benchmarks.stream_corpus import labels_of
from tests.support import autoregressive, batches

SKAB_ALPHA = 2e-4


def detected(watched):
    """Rows that alarm, or that lie in a change which has been reported."""
    return watched.table["alarm"] | watched.table["change"]


def tep_file(data, name):
    return pd.read_csv(next((data / "factory/tep").glob(f"{name}.csv*")))


def tep(data):
    monitor = Monitor().fit(tep_file(data, "d00"))
    alarms = [detected(monitor.run(tep_file(data, f"d{fault:02}_te"))) for fault in range(22)]
    return {
        "false alarms": alarms[0].mean(),
        "missed": np.mean([1 - is_detected[160:].mean() for is_detected in alarms[1:]]),
    }


def skab(data, alpha=SKAB_ALPHA):
    alarms = []
    truth = []
    for path in sorted((data / "factory/skab").glob("[vo]*/*.csv")):
        table = pd.read_csv(path, sep=";", parse_dates=["datetime"])
        monitor = Monitor(alpha, ignore=["anomaly", "changepoint"]).fit(table[:400])
        alarms = np.r_[alarms, detected(monitor.run(table[400:]))]
        truth = np.r_[truth, table["anomaly"][400:]]
    return {"F1": 2 * (alarms * truth).sum() / (alarms + truth).sum(), "false alarms": alarms[truth == 0].mean()}


def simulated(seeds=20):
    rates = {}
    for d in 1, 5:
        for correlation in 0, 0.9, 0.98:
            streams = (autoregressive(np.random.default_rng(seed), 6000, d, correlation) for seed in range(seeds))
            alarms = [Monitor().fit(rows[:1000]).run(rows[1000:]).table["alarm"].mean() for rows in streams]
            rates[f"{d} sensors at {correlation}"] = np.mean(alarms)
    return rates


def noise_rates(seeds):
    tables = (np.random.default_rng(seed).normal(size=(3000, 2)) for seed in seeds)
    return np.array([detected(Monitor().fit(rows[:1000]).run(rows[1000:])).mean() for rows in tables])


def noise():
    rates = noise_rates(range(200))
    return {"mean share of false alarms": rates.mean(), "largest": rates.max()}


def streams(data):
    """Score the shipped model, which learnt from these streams. `stream_training` gives held-out figures."""
    return streamcard.summary(streamcard.by_stream(data)).to_dict()


def river(data):
    """The same streams, judged by River's HalfSpaceTrees."""
    return streamcard.summary(streamcard.by_stream(data, judge=streamcard.by_half_space_trees)).to_dict()


def water(data):
    """Fitted on the first quarter as it is, and scored as in `streamcard`."""
    figures = {}
    counts = np.zeros(2)
    for path in sorted((data / "series/water").glob("*.csv*")):
        table = read_table(path)
        split = len(table) // 4
        labels = labels_of(table.pop("anomaly").to_numpy() > 0)[split:]
        answers = Monitor().fit(table[:split]).run(table[split:]).table
        is_raised = streamcard.raised(answers)
        found = streamcard.events_found(is_raised, labels)
        rates = f"{is_raised[labels == 0].mean():.4f} false, {answers['change'][labels == 0].mean():.3f} in a change"
        figures[path.name.split(".")[0]] = f"{rates}, {found.sum()} of {len(found)} events"
        counts += found.sum(), len(found)
    return figures | {"events found": counts[0] / counts[1]}


def occupancy(data):
    """Fitted on the first week."""
    table = read_table(data / "factory/occupancy.csv.gz")
    good = table[:10_080]
    stream = table[10_080:]
    answers = Monitor().fit(good).run(stream).table
    rare = Monitor(false_events="1/week").fit(good).run(stream)
    return {
        "alarms": answers["alarm"].mean(),
        "rows in a change": answers["change"].mean(),
        "events a week at 1/week": len(rare.events) * 10_080 / len(stream),
    }


def dryer(data):
    """Fitted on every other batch, both ways round. One batch at a time is then made 25° too hot."""
    table = pd.read_csv(data / "factory/dryer.csv.gz")
    rates = []
    ranks = []
    chances = []
    for is_known in table["batch_id"] % 2 == 0, table["batch_id"] % 2 == 1:
        monitor = Monitor().fit(table[is_known])
        stream = table[~is_known]
        rates += monitor.run(stream).table["alarm"].groupby(stream["batch_id"]).mean().tolist()
        for batch in stream["batch_id"].unique()[::6]:
            hot = stream.assign(DryerTemp=stream["DryerTemp"] + 25 * (stream["batch_id"] == batch))
            ranked = monitor.run(hot).by("batch_id")
            ranks.append(ranked.index.get_loc(batch) + 1)
            chances.append(ranked["probability"][batch])
    return {
        "alarms in the mean batch": np.mean(rates),
        "in the median batch": np.median(rates),
        "median rank of the hot batch": np.median(ranks),
        "its median probability": np.median(chances),
    }


def clean_batches(seeds=10):
    rates = [
        Monitor().fit(batches(rng, range(25))).run(batches(rng, range(40))).table["alarm"].mean()
        for rng in map(np.random.default_rng, range(seeds))
    ]
    return {"mean share of alarms": np.mean(rates), "largest": np.max(rates)}


def shift_accounts(size, seeds):
    """One of four sensors moves at row 300 of 600."""
    checks = []
    for rng in map(np.random.default_rng, seeds):
        rows = rng.normal(size=(2600, 4))
        rows[2300:, 2] += size
        event = Monitor().fit(rows[:2000]).run(rows[2000:]).events.nlargest(1, "alarms").iloc[0]
        named = {"sensor": event["sensors"][0] == 2, "kind": event["fault"] == "shift"}
        covered = {
            f"{name} covered": event[f"{name}_lower"] <= truth <= event[f"{name}_upper"]
            for name, truth in [("start", 300), ("size", size)]
        }
        checks.append(named | covered | {"rows by which the start is off": abs(event["start"] - 300)})
    return pd.DataFrame(checks).mean().to_dict()


def accounts():
    return {
        f"{size}: {name}": figure
        for size in (0.75, 1.5)
        for name, figure in shift_accounts(size, range(100, 300)).items()
    }


def turbofan(data):
    table = pd.read_csv(data / "factory/turbofan.csv.gz")
    stream = table[table["unit"] > 50]
    alarms = Monitor().fit(table.query("unit <= 50 and cycle <= 50")).run(stream).table["alarm"]
    left = stream.groupby("unit")["cycle"].transform("max") - stream["cycle"]
    warned = alarms[left.between(30, 60)].groupby(stream["unit"]).any()
    return {"false alarms": alarms[stream["cycle"] <= 50].mean(), "warned 60 to 30 cycles before": warned.mean()}


def turbine(data):
    """Fitted on February to April, and run on the months after."""
    table = read_table(data / "factory/turbine.csv.gz").drop(columns="Theoretical power (kW)")
    month = table["Date/Time"].dt.month
    stream = table[month > 4]
    turned = table.assign(**{table.columns[3]: (table.iloc[:, 3] + 180) % 360})
    answers = Monitor().fit(table[month.between(2, 4)]).run(stream).table
    turned_answers = Monitor().fit(turned[month.between(2, 4)]).run(turned[month > 4]).table
    power = stream.iloc[:, 1]
    wind = stream.iloc[:, 2]
    direction = stream.iloc[:, 3]
    is_stopped = (power <= 0) & (wind > 6)
    crosses = (direction.diff().abs() > 330) & (power > 0)
    return {
        "stopped rows found": answers["alarm"][is_stopped].mean(),
        "alarms on crossing north": answers["alarm"][crosses].mean(),
        "alarms that differ with north turned by 180°": (answers["alarm"] != turned_answers["alarm"]).mean(),
        "on other running rows": answers["alarm"][~crosses & (power > 0)].mean(),
    }


def nylon(data):
    """Fitted on the odd batches. Each tag but the stage then drifts by one of its deviations in an even batch."""
    table = pd.read_csv(data / "factory/nylon.csv.gz").astype(float).astype({"batch_id": int})
    monitor = Monitor().fit(table[table["batch_id"] % 2 == 1])
    stream = table[table["batch_id"] % 2 == 0]
    alarms = monitor.run(stream).table["alarm"]
    is_first = ~stream["batch_id"].duplicated()
    firsts = []
    for batch, tag in zip(range(4, 40, 4), table.columns[2:], strict=True):
        planted = stream.copy()
        rows = stream["batch_id"] == batch
        planted.loc[rows, tag] += np.linspace(0, table[tag].std(), rows.sum())
        firsts.append(monitor.run(planted).by("batch_id").index[0] == batch)
    return {
        "first rows": alarms[is_first].mean(),
        "other rows": alarms[~is_first].mean(),
        "planted drift is first": np.mean(firsts),
    }


def small_shift():
    """Half a deviation in one independent sensor, after a reference of 2,000 rows."""
    delays = []
    gaps = []
    for rng in map(np.random.default_rng, range(100, 120)):
        monitor = Monitor(false_events="1/370 rows").fit(rng.normal(size=2000))
        gaps.append(len(monitor.run(rng.normal(size=20_000)).events) / 20_000)
        for side in [1, -1] * 10:
            stream = rng.normal(size=600) + 0.5 * side * (np.arange(600) >= 100)
            delays.append(np.r_[monitor.run(stream).table["alarm"][100:], True].argmax() + 1)
    return {"rows between false events": 1 / np.mean(gaps), "rows to find the shift": np.mean(delays)}


def reliability_gap(rng, d, correlation, length, sizes, n=60_000):
    """The largest gap in five bins of probability, where shifts of one sensor fill 5% of the time."""
    monitor = Monitor().fit(autoregressive(rng, 3000, d, correlation))
    stream = autoregressive(rng, n, d, correlation)
    truth = np.zeros(n)
    start = 0
    while start < n:
        start += rng.geometric(1 / (19 * length))
        rows = slice(start, start + rng.geometric(1 / length))
        start = rows.stop
        truth[rows] = 1
        stream[rows, rng.integers(d)] += rng.choice([-1, 1]) * rng.uniform(*sizes)
    stated = monitor.run(stream).table["probability"]
    return (stated - truth).groupby(np.minimum(5 * stated // 1, 4)).mean().abs().max()


def reliability():
    cases = [(1, 0, 50, (1, 3)), (3, 0, 50, (1, 4)), (3, 0, 25, (0.5, 3)), (3, 0.5, 100, (1, 5)), (5, 0.8, 50, (2, 6))]
    return {
        "{} sensors at {}, {} rows, shifts {}".format(*case): reliability_gap(
            np.random.default_rng(100), *case, 200_000
        )
        for case in cases
    }


def nab(data, alpha=1e-4):
    """Fitted on the first 15% of each series, which is NAB's probationary period."""
    windows = read_table(data / "series/nab/windows.csv")
    counts = np.zeros(3, int)
    for name, labelled in windows.groupby("series"):
        series = read_table(next((data / "series/nab").glob(f"{name}.csv*")))
        split = int(0.15 * len(series))
        events = Monitor(alpha).fit(series[:split]).run(series[split:]).events
        overlaps = (events[["start"]].to_numpy() <= labelled["end"].to_numpy()) & (
            events[["end"]].to_numpy() >= labelled["start"].to_numpy()
        )
        counts += len(labelled), overlaps.any(axis=0).sum(), (~overlaps.any(axis=1)).sum()
    return dict(zip(["windows", "found", "false events"], counts, strict=True))


def tsb(data):
    """As in the benchmark, the whole series is scored, and the metric's window comes from its own period finder."""
    from TSB_AD.evaluation.basic_metrics import generate_curve
    from TSB_AD.utils.slidingWindows import find_length_rank

    volumes = {}
    for path in sorted((data / "series/tsb_ad_u").glob("*.csv*")):
        table = pd.read_csv(path)
        values = table.iloc[:, 0].to_numpy(float)
        training = int(re.search(r"_tr_(\d+)", path.name)[1])
        watched = Monitor().fit(values[:training]).run(values)
        window = find_length_rank(values[:, None], rank=1)
        volumes[path.name] = [
            generate_curve(table["Label"].to_numpy(), scores.fillna(0).to_numpy(), window)[-1]
            for scores in (watched.table["score"], watched.stretch_scores(causal=True), watched.stretch_scores())
        ]
    return dict(
        zip(
            ["VUS-PR of score", "of causal stretch_scores", "of stretch_scores"],
            np.mean(list(volumes.values()), axis=0),
            strict=True,
        )
    )


def _best_time(function, *arguments):
    return min(timeit.repeat(partial(function, *arguments), number=1, repeat=5))


def _update_all(monitor, records):
    return [monitor.update(record) for record in records]


def _score_and_learn(trees, records):
    for record in records:
        trees.score_one(record)
        trees.learn_one(record)


def _run_in_groups(monitor, rows):
    for start in range(0, len(rows), 500):
        monitor.run(rows[start : start + 500], resume=True)


def speed():
    """The time of a row, beside that of River's HalfSpaceTrees in the same run."""
    figures = {}
    for d in 1, 5, 50:
        rows = pd.DataFrame(autoregressive(np.random.default_rng(0), 42_000, d, 0.8)).add_prefix("sensor ")
        monitor = Monitor().fit(rows[:2000])
        records = rows[2000:4000].to_dict("records")
        peer = _best_time(_score_and_learn, streamcard.half_space_trees(), records) / len(records)
        by_row = {
            "run": _best_time(monitor.run, rows[2000:]) / 40_000,
            "run in groups of 500": _best_time(_run_in_groups, monitor, rows[2000:12_000]) / 10_000,
            "update": _best_time(_update_all, monitor, records) / len(records),
        }
        for name, ours in by_row.items():
            figures[f"{d} sensors, {name}"] = f"{1e6 * ours:.1f} µs, {peer / ours:.2f} times River's speed"
    return figures


def memory():
    """Ten million rows of three sensors, in pieces."""
    rng = np.random.default_rng(0)
    peaks = []
    monitor = Monitor().fit(autoregressive(rng, 2000, 3, 0.8))
    for _ in range(100):
        monitor.run(autoregressive(rng, 100_000, 3, 0.8), resume=True)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    return {"MiB after one million rows": peaks[9], "after ten million": peaks[-1]}


if __name__ == "__main__":
    run_studies(
        streams,
        river,
        tep,
        skab,
        water,
        occupancy,
        turbofan,
        turbine,
        nylon,
        dryer,
        clean_batches,
        noise,
        simulated,
        accounts,
        small_shift,
        reliability,
        nab,
        tsb,
        speed,
        memory,
    )
