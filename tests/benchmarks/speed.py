"""Speed as ratios to PyOD in the same run, and how time and memory grow.

uv run python -m tests.benchmarks.speed [peers] [growth] [wide] [million] [start] [cluster]
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from bayesad import Detector
from tests.benchmarks.running import run_studies


def table(n, d, seed=0):
    """Three correlated clusters with one skewed column, and 2% scattered anomalies."""
    shape, rng = np.random.default_rng(0), np.random.default_rng(seed)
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


def command(*arguments):
    """The seconds and peak memory in GB of one run of bayesad."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "bayesad", *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def peers():
    from pyod.models.iforest import IForest
    from pyod.models.knn import KNN

    rows, is_anomaly = table(100_000, 10)
    forest, knn_fit = IForest().fit(rows), seconds(lambda: KNN().fit(rows))
    batch, single = (
        seconds(lambda: forest.decision_function(rows), 3),
        seconds(lambda: forest.decision_function(rows[:1]), 50),
    )
    figures = {"KNN fit s": knn_fit, "IForest rows/s": len(rows) / batch, "IForest row ms": 1000 * single}
    for name, clean in ("mixed", False), ("clean", True):
        Detector(clean=clean).fit(rows[:500]).anomaly_probability(rows[:9])
        detector = Detector(clean=clean)
        figures[f"{name}: fit, times faster"] = knn_fit / seconds(partial(detector.fit, rows[~(is_anomaly & clean)]))
        figures[f"{name}: batch, times faster"] = batch / seconds(partial(detector.anomaly_probability, rows), 3)
        figures[f"{name}: row, times faster"] = single / seconds(partial(detector.anomaly_probability, rows[:1]), 200)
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


def wide():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(2000, 20)) @ rng.normal(size=(20, 1500)) / 4 + rng.normal(size=(2000, 1500))
    rows[:20, :100] += 3 * rng.choice([-1, 1], (20, 100))
    start = time.perf_counter()
    found = Detector().fit(rows).assess().table
    return {
        "seconds": time.perf_counter() - start,
        "AUROC": roc_auc_score(np.arange(2000) < 20, found["score"]),
        "found of 20": found["flag"][:20].sum(),
        "false alarms": found["flag"][20:].sum(),
    }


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
        taken, memory = command("detect", source, "--out", out, "--report", report)
        return {
            "file MB": source.stat().st_size / 1e6,
            "seconds": taken,
            "peak GB": memory,
            "report MB": report.stat().st_size / 1e6,
        }


def start():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "in.csv"
        pd.DataFrame(table(600, 10)[0]).add_prefix("x").mask(lambda rows: rows > 9).to_csv(source, index=False)
        os.environ["NUMBA_CACHE_DIR"] = folder
        figures = {
            "--help s": command("--help")[0],
            "first run s": command("detect", source)[0],
            "warm run s": command("detect", source)[0],
        }
        del os.environ["NUMBA_CACHE_DIR"]
        return figures


def cluster(n_files=80, rows_each=250_000):
    from dask.distributed import Client, LocalCluster

    settings = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "memory_limit": "2GB",
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with tempfile.TemporaryDirectory() as folder, LocalCluster(**settings) as workers, Client(workers) as client:
        (source := Path(folder) / "in").mkdir()
        for number in range(n_files):
            pd.DataFrame(table(rows_each, 10, number)[0], dtype="float32").add_prefix("x").to_parquet(
                source / f"{number:03}.parquet", use_dictionary=False
            )
        before = client.run(os.getpid)
        taken, _ = command(
            "detect", source, "--scheduler", workers.scheduler_address, "--fdr", 0.1, "--out", Path(folder) / "out"
        )
        peaks = client.run(lambda: int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20)
        return {
            "rows": n_files * rows_each,
            "seconds": taken,
            "peak GB of a worker": max(peaks.values()),
            "restarted": client.run(os.getpid) != before,
        }


if __name__ == "__main__":
    run_studies(start, million, peers, growth, wide, cluster)
