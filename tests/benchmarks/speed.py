"""Speed as ratios to PyOD in the same run, and how time and memory grow.

uv run python -m tests.benchmarks.speed [start] [discords] [million] [peers] [growth] [wide] [cluster] [commands]

`start` needs --data DATA.
"""

import compileall
import csv
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from functools import partial
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import bayesad
from bayesad import Detector
from tests.benchmarks.running import run_studies
from tests.meaning import notes
from tests.support import autoregressive, simulated_results, simulated_visits


def table(n, d, seed=0):
    """Three correlated clusters with one skewed column, and 2% scattered anomalies."""
    shape = np.random.default_rng(0)
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n, d)) @ (np.eye(d) + shape.normal(size=(d, d)) / d**0.5 / 2)
    is_anomaly = rng.random(n) < 0.02
    rows[is_anomaly] *= 3
    rows += shape.normal(0, 2, (3, d))[rng.integers(3, size=n)]
    rows[:, 0] = np.exp(rows[:, 0] / 2)
    return rows, is_anomaly


def seconds(action, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return np.median(times)


def python(*arguments, stdin=None):
    """The seconds and peak memory in GiB of one process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdin=stdin, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def command(*arguments):
    return python("-m", "bayesad", *arguments)


def peers():
    from pyod.models.iforest import IForest
    from pyod.models.knn import KNN

    rows, is_anomaly = table(100_000, 10)
    rng = np.random.default_rng(0)
    forest = IForest().fit(rows)
    knn_fit = seconds(lambda: KNN().fit(rows))
    batch = seconds(lambda: forest.decision_function(rows), 5)
    single = seconds(lambda: forest.decision_function(rows[:1]), 50)
    figures = {"KNN fit s": knn_fit, "IForest rows/s": len(rows) / batch, "IForest row ms": 1000 * single}
    # A curve in four of the columns needs all 40 components.
    curved = rows[~is_anomaly]
    turn = rng.uniform(0, 6, np.sum(~is_anomaly))
    curved[:, 1:5] = 5 * np.c_[np.sin(turn), np.cos(turn), np.sin(2 * turn), turn] + rng.normal(0, 0.2, (len(turn), 4))
    for name, own in ("mixed", rows), ("clean", rows[~is_anomaly]), ("curved", curved):
        gapped = np.where(rng.random(own.shape) < 0.2, np.nan, own)
        times = []
        (detector := Detector(clean=name != "mixed")).fit(gapped[:500]).assess(gapped[:500]).table.head()
        for each in gapped, own:
            fit = seconds(partial(detector.fit, each))
            whole = fit + seconds(lambda detector=detector: detector.assess().table)
            times.append([fit, seconds(partial(detector.anomaly_probability, np.resize(each, rows.shape)), 9), whole])
        figures[f"{name}: fit, times faster"] = knn_fit / times[1][0]
        figures[f"{name}: batch, times faster"] = batch / times[1][1]
        figures[f"{name}: row, times faster"] = single / seconds(partial(detector.anomaly_probability, own[:1]), 200)
        for step, ratio in zip(["fit", "batch", "fit and assess"], np.divide(*times), strict=True):
            figures[f"{name}: {step} with 20% empty, times slower"] = ratio
    return figures


def growth():
    Detector().fit(table(500, 10)[0])
    tables = [table(n, 10)[0] for n in (10_000, 100_000, 1_000_000)]
    times = [seconds(lambda rows=rows: Detector().fit(rows).assess().table) for rows in tables]
    return {
        "10,000 rows s": times[0],
        "ratio to 100,000": times[1] / times[0],
        "ratio to a million": times[2] / times[1],
    }


def judge_wide(d, empty, n=100):
    """Twenty factors, and 2% of the rows with a twentieth of their cells shifted."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(n, 20)) @ rng.normal(size=(20, d)) / 4 + rng.normal(size=(n, d))
    rows[: n // 50, : d // 20] += 4 * rng.choice([-1, 1], (n // 50, d // 20))
    return Detector().fit(np.where(rng.random(rows.shape) < empty, np.nan, rows)).assess().table


def wide():
    judge_wide(20, 0.05)
    taken, memory = python("-c", "from tests.benchmarks.speed import judge_wide; judge_wide(5000, 0.05)")
    figures = {"5,000 columns, 5% empty, whole process": f"{taken:.0f} s, {memory:.2f} GiB"}
    for empty, d in product([0, 0.05], [20, 50, 200, 500]):
        narrow, broad = (seconds(partial(judge_wide, own, empty)) for own in (d, 10 * d))
        figures[f"{d} to {10 * d} columns, {empty:.0%} empty"] = f"{broad / narrow:.1f} times, to {broad:.1f} s"
    start = time.perf_counter()
    found = judge_wide(1500, 0, 2000)
    flags = f"{found['flag'][:40].sum()} of 40 found, {found['flag'][40:].sum()} false"
    return figures | {"2,000 × 1,500": f"{time.perf_counter() - start:.0f} s, {flags}"}


def million():
    with tempfile.TemporaryDirectory() as folder:
        source, out, report = (Path(folder) / name for name in ("in.csv", "out.csv", "report.html"))
        # A child process writes the file, since peak memory is inherited.
        program = (
            "import sys, pandas, pyarrow, pyarrow.csv; from tests.benchmarks.speed import table;"
            "rows = pandas.DataFrame(table(10**6, 20)[0]).add_prefix('x');"
            "pyarrow.csv.write_csv(pyarrow.table(rows), sys.argv[1])"
        )
        subprocess.run([sys.executable, "-c", program, source], check=True)
        pd.DataFrame(table(20_000, 20)[0]).add_prefix("x").to_csv(small := source.with_name("small.csv"), index=False)
        command("detect", small)
        taken, memory = command("detect", source, "--out", out, "--report", report)
        return {
            "file MB": source.stat().st_size / 1e6,
            "seconds": taken,
            "peak GiB": memory,
            "report MB": report.stat().st_size / 1e6,
        }


def start(data):
    """The bytecode is compiled first, as an installer does."""
    compileall.compile_dir(Path(bayesad.__file__).parent, quiet=1)
    source = data / "medical/hcvdat0.csv"
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=folder):
        figures = {"--help s": command("--help")[0], "first run s": command("detect", source)[0]}
        pairs = [
            (command("detect", source)[0], python("-c", "import pandas, numba, sklearn.base")[0]) for _ in range(9)
        ]
    ours, imports = np.median(pairs, axis=0)
    return figures | {"warm run s": ours, "times the imports": ours / imports}


def discords():
    """A whole process, after one that has filled the cache."""
    program = "import numpy, bayesad; bayesad.monitoring.find_discords(numpy.random.default_rng(0).normal(size={}))"
    python("-c", program.format(100))
    return {f"{n:,} points s": python("-c", program.format(n))[0] for n in (10_000, 300_000)}


def write_inputs(folder, n):
    """Simulate a file of about n rows for each feature."""
    rng = np.random.default_rng(1)
    wide = pd.DataFrame(table(n, 6, 1)[0]).add_prefix("x").round(3)
    stream = pd.DataFrame(autoregressive(rng, n, 4, 0.8)).add_prefix("s").round(3)
    wards = rng.integers(50, size=n)
    tables = {
        "mixed": wide.assign(id=np.arange(n) * 7, ward=[f"ward {k}" for k in wards], age=rng.integers(20, 90, n)),
        "labelled": wide.assign(ill=table(n, 6, 1)[1]),
        "visits": simulated_visits(rng, n // 6),
        "results": simulated_results(rng, n // 30),
        "notes": pd.DataFrame({"note": notes(rng, n)}),
        "edges": pd.DataFrame(rng.integers(n // 5, size=(n, 3)), columns=["from", "to", "amount"]),
        "stream": stream.assign(time=pd.date_range("2020-01-01", periods=n, freq="min")),
        "rain": pd.DataFrame({"hour": pd.date_range("1990-01-01", periods=n, freq="h"), "mm": rng.exponential(6, n)}),
        "parts": pd.DataFrame({"mm": rng.normal(50, 5, n).round(2)}),
        "stays": pd.DataFrame({"ward": wards, "age": rng.integers(20, 90, n), "died": rng.random(n) < 0.1}),
    }
    tables["good"] = tables["stream"][:2000]
    for name, rows in tables.items():
        rows.to_csv(Path(folder) / name, index=False, quoting=csv.QUOTE_NONNUMERIC)


# Each feature's command, and any file that is piped to it.
COMMANDS = {
    "detect": ("detect mixed --context age --out out --report report", None),
    "detect, by a pipe": ("detect - --context age --out -", "mixed"),
    "detect, visits": ("detect visits --out out --report report", None),
    "detect, long": ("detect results --out out --report report", None),
    "detect, text": ("detect notes --out out", None),
    "detect, graph": ("detect --edges edges --out out", None),
    "evaluate": ("evaluate labelled --labels ill", None),
    "monitor": ("monitor stream --reference good --out out --report report", None),
    "monitor, by a pipe": ("monitor - --reference good --out out", "stream"),
    "chart": ("chart parts --out out --report report", None),
    "rates": ("rates stays --outcome died --by ward --context age", None),
    "intervals": ("intervals parts", None),
    "extremes": ("extremes rain", None),
    "select": ("select parts", None),
}


def commands():
    """Every command on 20,000 rows and on ten times as many, after a run that fills the cache."""
    figures = dict.fromkeys(COMMANDS, "")
    root = str(Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as folder, chdir(folder), mock.patch.dict(os.environ, PYTHONPATH=root):
        for n, is_timed in (3000, False), (20_000, True), (200_000, True):
            # A child process writes the files, since peak memory is inherited.
            python("-c", f"from tests.benchmarks.speed import write_inputs; write_inputs('.', {n})")
            for name, (arguments, piped) in COMMANDS.items():
                with Path(piped or os.devnull).open("rb") as stdin:
                    taken, memory = python("-m", "bayesad", *arguments.split(), stdin=stdin)
                figures[name] += f"{taken:.1f} s, {memory:.2f} GiB | " * is_timed
    return figures


def _on_cluster(n_workers, *arguments):
    from dask.distributed import Client, LocalCluster

    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=n_workers, **settings) as workers, Client(workers) as client:
        taken, _ = command(*arguments, "--scheduler", workers.scheduler_address)
        peaks = client.run(lambda: int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20)
    return taken, max(peaks.values())


def cluster(n_files=32, rows_each=250_000):
    """From a folder to an FDR list and a report."""
    figures = {}
    times = []
    with tempfile.TemporaryDirectory() as name:
        (source := Path(name) / "in").mkdir()
        for number in range(n_files):
            rows = pd.DataFrame(table(rows_each, 10, number)[0], dtype="float32").add_prefix("x")
            rows.to_parquet(source / f"{number:03}.parquet", use_dictionary=False)
        for count in 1, 2:
            out = source.with_name(f"out{count}")
            taken, memory = _on_cluster(count, "detect", source, "--fdr", 0.1, "--out", out, "--report", f"{out}.html")
            figures[f"{count} workers"] = f"{taken:.0f} s, {memory:.2f} GiB each at the peak"
            times.append(taken)
        size = sum(own.stat().st_size for own in out.iterdir()) / n_files / rows_each
    return figures | {"speed-up": times[0] / times[1], "bytes of output a row": size}


if __name__ == "__main__":
    run_studies(start, discords, million, peers, growth, wide, cluster, commands)
