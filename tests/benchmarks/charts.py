"""Control charts and capability, by simulation.

uv run python -m tests.benchmarks.charts [run_lengths] [delays] [calibration] [overdispersion] [rare_events] [coverage]
    [speed]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from bayesad.classical.shewhart import cumulative_sums
from bayesad.monitoring import ControlChart, capability
from tests.benchmarks.running import run_studies

SEED = 2
SHIFTS = (0.5, 1.0, 1.5, 2.0, 2.5, 3.0)
IN_CONTROL_RUN = 370.4
# The average run lengths at shifts of 0, 1 and 2 deviations: from the normal distribution, from Champ and Woodall's
# table for the four Western Electric rules, and from Montgomery's for the CUSUM with k = 0.5 and h = 5.
TABULATED = {
    ("individuals", "limits"): (370.4, 43.9, 6.30),
    ("individuals", "western electric"): (91.75, 9.22, 3.13),
    ("cusum", "limits"): (465, 10.4, 4.01),
}


def known_chart(kind="individuals", rules="limits"):
    """A chart whose history is so long that its mean is 0 and its deviation 1, to a fraction of a per cent."""
    history = np.random.default_rng(0).permutation(stats.norm.ppf((np.arange(400_000) + 0.5) / 400_000))
    return ControlChart(kind, rules=rules).fit(history)


def run_length(signals):
    assert signals.any(), "The run was too short for a signal."
    return signals.argmax() + 1


def run_lengths(n_runs=1500):
    rng = np.random.default_rng(SEED)
    figures = {}
    for (kind, rules), tabulated in TABULATED.items():
        chart = known_chart(kind, rules)
        for shift, expected in enumerate(tabulated):
            runs = (chart.assess(rng.normal(shift, 1, int(15 * expected))).judged.rules != "" for _ in range(n_runs))
            figures[f"{kind}, {rules}, shift {shift}, over the table's {expected}"] = (
                np.mean([*map(run_length, runs)]) / expected
            )
    return figures


def _threshold(in_control):
    """The threshold at which these (runs, points) statistics have Shewhart's average run length."""
    records = np.maximum.accumulate(in_control, axis=1)
    candidates = np.quantile(records[:, int(IN_CONTROL_RUN)], np.linspace(0.1, 0.8, 200))
    lengths = [(records < candidate).sum(axis=1).mean() + 1 for candidate in candidates]
    return np.interp(IN_CONTROL_RUN, lengths, candidates)


def _delay(statistic, threshold, shift, n_runs, lead, rng):
    """The mean run length after a shift, which follows `lead` points in control that gave no alarm."""
    shifts = shift * (-1) ** np.arange(n_runs)
    runs = (statistic(np.r_[rng.normal(size=lead), rng.normal(either, 1, 700)]) >= threshold for either in shifts)
    return np.mean([run_length(signals[lead:]) for signals in runs if not signals[:lead].any()])


def delays(n_runs=1500, leads=(0, 30), shifts=SHIFTS):
    rng = np.random.default_rng(SEED)
    chart = known_chart()
    in_control = rng.normal(size=(n_runs, 3000))

    def posterior(values):
        return chart.assess(values).judged.probabilities.overall

    def cusum_for(shift):
        """The two-sided CUSUM with k at half of the shift, which is the optimal one."""
        return lambda values: np.abs(cumulative_sums(values / shift)).max(axis=0)

    statistics = {"posterior": posterior} | {shift: cusum_for(shift) for shift in shifts}
    thresholds = {name: _threshold(np.array([*map(statistic, in_control)])) for name, statistic in statistics.items()}
    shewhart = 1 / (stats.norm.sf(3 - np.array(shifts)) + stats.norm.cdf(-3 - np.array(shifts)))
    figures = {"threshold": thresholds["posterior"]}
    for lead in leads:
        ours = np.array([_delay(posterior, thresholds["posterior"], shift, n_runs, lead, rng) for shift in shifts])
        best = np.array([_delay(statistics[shift], thresholds[shift], shift, n_runs, lead, rng) for shift in shifts])
        figures[f"after {lead}, delays"] = " ".join(f"{delay:.1f}" for delay in ours)
        figures[f"after {lead}, over the best CUSUM's"] = " ".join(f"{ratio:.2f}" for ratio in ours / best)
        figures[f"after {lead}, mean over Shewhart's"] = ours.mean() / shewhart.mean()
        figures[f"after {lead}, worst over the best CUSUM's"] = (ours / best).max()
    return figures


def special_causes(n, rng):
    """Each point's departure in deviations. These are not the prior's shapes: sizes are uniform, and so are lengths."""
    departures = np.zeros(n)
    for start in np.flatnonzero(rng.random(n) < 0.002):
        departures[start : start + rng.integers(3, 40)] = rng.choice([-1, 1]) * rng.uniform(0.5, 4)
    return np.where(rng.random(n) < 0.01, rng.choice([-1, 1], n) * rng.uniform(2, 8, n), departures)


def _simulated(kind, departures, rng):
    match kind:
        case "individuals":
            return 50 + 2 * rng.normal(departures)
        case "xbar":
            return 50 + rng.normal(departures[:, None] / 2, 1, (len(departures), 4))
    return rng.poisson(30 * np.exp(departures / np.sqrt(30)))


def reliability(stated, truth, edges=(0.05, 0.2, 0.5, 0.8, 1.0)):
    """The stated and the observed probability in each bin, and their mean gap."""
    bins = pd.DataFrame({"stated": stated, "observed": truth}).groupby(pd.cut(stated, edges), observed=True)
    means = bins.mean()
    return means, np.average((means["stated"] - means["observed"]).abs(), weights=bins.size())


def calibration(n_points=60_000, kinds=("individuals", "xbar", "c"), lengths=(10, 20, 50, 100)):
    rng = np.random.default_rng(SEED)
    figures = {}
    for kind in kinds:
        for length in lengths:
            answers = []
            for _ in range(n_points // (length + 40)):
                # The process has been running for some time before its history begins.
                departures = special_causes(length + 80, rng)[40:]
                # In control means at the level of most of the history, so a history must have such a level.
                if np.mean(departures[:length] != 0) >= 0.5:
                    continue
                values = _simulated(kind, departures, rng)
                chart = ControlChart(kind).fit(values[:length])
                stated = [chart.assess(new).judged.probabilities.overall for new in (None, values[length:])]
                answers.append(np.c_[np.concatenate(stated), departures != 0])
            stated, truth = np.vstack(answers).T
            means, gap = reliability(stated, truth)
            name = f"{kind}, {length} points"
            figures[f"{name}, gap"] = gap
            figures[f"{name}, skill"] = 1 - np.mean((stated - truth) ** 2) / truth.var()
            figures[f"{name}, stated and observed"] = "  ".join(f"{a:.2f}/{b:.2f}" for a, b in means.to_numpy())
    return figures


def overdispersion(n_charts=100):
    """In-control counts with sizes of about 10,000, whose rate varies by 5% or 20% between points."""
    rng = np.random.default_rng(SEED)
    figures = {}
    for kind in "p", "u":
        for variation in 0.05, 0.2:
            flagged = []
            for _ in range(n_charts):
                sizes = rng.integers(9000, 11_000, 75)
                rates = 0.1 * rng.lognormal(0, variation, 75)
                counts = rng.binomial(sizes, rates) if kind == "p" else rng.poisson(sizes * rates)
                table = pd.DataFrame({"events": counts, "size": sizes})
                chart = ControlChart(kind, rules="limits").fit(table[:25])
                both = [chart.assess().judged, chart.assess(table[25:]).judged]
                flagged += [np.c_[judged.probabilities.overall >= 0.5, judged.rules != ""] for judged in both]
            posterior, classical = np.vstack(flagged).mean(axis=0)
            figures[f"{kind}, {variation:.0%}, flagged"] = posterior
            figures[f"{kind}, {variation:.0%}, beyond the classical limits"] = classical
    return figures


def rare_events(n_charts=300):
    """Whole days between incidents, with a mean of 30 that falls to 6 after a history of 50 and 10 more."""
    rng = np.random.default_rng(SEED)
    lengths = []
    false_flags = []
    for _ in range(n_charts):
        chart = ControlChart("t").fit(np.floor(rng.exponential(30, 50)))
        flags = chart.assess(np.floor(rng.exponential(np.repeat([30, 6], [10, 200])))).table["probability"] >= 0.5
        false_flags.append(flags[:10].mean())
        lengths.append(run_length(flags.to_numpy()[10:]))
    return {
        "median events": np.median(lengths),
        "mean events": np.mean(lengths),
        "flagged before": np.mean(false_flags),
    }


def coverage(n_studies=400):
    """How often the 90% intervals hold the true Cpk and parts per million, and how often a process is called stable."""
    rng = np.random.default_rng(SEED)
    cases = {
        "normal, 25 subgroups of 5": (stats.norm(10, 1), 125, 5, 5.5, 14),
        "normal, 30 single values": (stats.norm(10, 1), 30, None, 5.5, 14),
        "lognormal, 125 single values": (stats.lognorm(0.5), 125, None, None, 4),
        "Gamma, 25 subgroups of 5": (stats.gamma(3), 125, 5, None, 11),
        "Weibull, 125 single values": (stats.weibull_min(1.5), 125, None, None, 3.6),
    }
    figures = {}
    for name, (law, n, subgroup, lower, upper) in cases.items():
        median, high = law.ppf([0.5, stats.norm.cdf(3)])
        truth = pd.Series(
            {"cpk": (upper - median) / (high - median), "ppm": 1e6 * (law.sf(upper) + law.cdf(lower or 0))}
        )
        found = []
        for _ in range(n_studies):
            study = capability(law.rvs(n, random_state=rng), lower, upper, subgroup=subgroup)
            table = study.table.loc[truth.index]
            found.append([*truth.between(table["lower"], table["upper"]), study.stable])
        figures |= {
            f"{name}, {what}": share
            for what, share in zip(["cpk", "ppm", "stable"], np.mean(found, axis=0), strict=True)
        }
    return figures


_TIMED = """
import resource, sys, time
start = time.perf_counter()
import bayesad.cli, bayesad.files.reading, bayesad.files.writing, bayesad.reports.control_chart, bayesad.cli.terminal
imported = time.perf_counter()
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
bayesad.cli.app(["chart", sys.argv[1]], standalone_mode=False)
after = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
print((time.perf_counter() - imported) / (imported - start), (after - before) / 1024)
"""


def speed(n=100_000):
    """The command on 100,000 points, from reading the file to printing, beside its imports in the same process."""
    rng = np.random.default_rng(SEED)
    sizes = rng.integers(5000, 10_000, n)
    tables = {
        "individuals": pd.DataFrame({"width": rng.normal(10, 1, n).round(3)}),
        "xbar": pd.DataFrame(rng.normal(10, 1, (n, 5)).round(3)).add_prefix("x"),
        "c": pd.DataFrame({"defects": rng.poisson(20, n)}),
        "p": pd.DataFrame({"defective": rng.binomial(sizes, rng.beta(50, 450, n)), "size": sizes}),
    }
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for kind, table in tables.items():
            table.to_csv(path := Path(folder, f"{kind}.csv"), index=False)
            outputs = [subprocess.check_output([sys.executable, "-c", _TIMED, path], text=True) for _ in range(4)]
            ratio, megabytes = np.median([np.array(output.split()[-2:], float) for output in outputs[1:]], axis=0)
            figures |= {f"{kind}, time over the imports'": ratio, f"{kind}, more MB": megabytes}
    return figures


if __name__ == "__main__":
    run_studies(run_lengths, delays, calibration, overdispersion, rare_events, coverage, speed)
