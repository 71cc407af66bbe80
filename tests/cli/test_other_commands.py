import io
import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesad import Monitor, load
from tests.support import autoregressive, contaminated, run, shared_path


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def labelled(rng):
    rows, is_anomaly = contaminated(rng, 300, 2, 0.08, spread=6)
    table = pd.DataFrame(rows, columns=["a", "b"]).assign(
        id=[f"{i:04}" for i in range(300)], outcome=np.where(is_anomaly, "ill", "well")
    )
    table.to_csv("labs.csv", index=False)
    return table


@pytest.mark.slow
def test_the_review_loop_and_evaluation(labelled):
    assert "To review" in run("detect", "labs.csv", "--ignore", "outcome", "--review", 8, "--out", "first.csv").stdout
    picked = pd.read_csv("first.csv").query("review")
    picked[["id"]].assign(Label=np.where(picked["outcome"] == "ill", "Yes", "no")).to_csv(
        "labels.csv", sep=";", index=False
    )
    run("detect", "labs.csv", "--ignore", "outcome", "--labels", "labels.csv", "--out", "second.csv")
    assert (pd.read_csv("second.csv")["probability"][picked.index] == (picked["outcome"] == "ill")).all()

    from_results, from_data = (
        run("evaluate", name, "--labels", "outcome", "--normal", "well", "--out", "-")
        for name in ("first.csv", "labs.csv")
    )
    measures = [
        pd.read_csv(io.StringIO(result.stdout)).set_index(["method", "measure"]) for result in (from_results, from_data)
    ]
    pd.testing.assert_frame_equal(*measures)
    assert measures[0].loc[("probability", "AUROC"), "value"] > 0.9 and "T² test" in from_data.stderr
    assert "--normal" in run("evaluate", "labs.csv", "--labels", "outcome").stderr


@pytest.mark.slow
def test_select_writes_latex_or_compares_methods(labelled):
    chosen = run("select", "labs.csv", "--ignore", "outcome,b", "--max-components", 1, "--out", "table.tex")
    assert chosen.stdout.startswith("Chose") and "(chosen) &" in Path("table.tex").read_text()
    run(
        "select", "labs.csv", "--methods", "auto,knn", "--labels", "outcome", "--normal", "well", "--out", "methods.csv"
    )
    assert (pd.read_csv("methods.csv").set_index("method")["AUROC"] > 0.9).to_dict() == {"auto": True, "knn": True}


@pytest.mark.parametrize(
    ("name", "options", "level"), [("rain", ["--threshold", 30, "--per-year", 365], 106.33), ("portpirie", [], 4.688)]
)
def test_extremes_gives_the_hundred_year_level(name, options, level):
    result = run("extremes", shared_path(f"extremes/{name}.csv"), *options, "--periods", 100, "--out", "-")
    assert pd.read_csv(io.StringIO(result.stdout)).set_index("period in years")["level"][100] == pytest.approx(
        level, rel=0.04
    )


def test_extremes_by_calendar_block_in_any_row_order(rng):
    days = pd.date_range("1960-12-20", "2020-12-31")
    pd.DataFrame({"day": days, "low": -rng.exponential(size=len(days))})[::-1].to_csv("cold.csv", index=False)
    result = run("extremes", "cold.csv", "--tail", "lower", "--block", "year", "--periods", 10, "--out", "-")
    assert "60 block minima" in result.stderr
    assert pd.read_csv(io.StringIO(result.stdout))["level"][0] == pytest.approx(-np.log(365.25 / -np.log(0.9)), abs=0.6)


@pytest.fixture
def plant(rng):
    table = pd.DataFrame(autoregressive(rng, 700, 2, 0.7).round(2), columns=["flow", "heat"])
    table.insert(0, "time", pd.date_range("2025-01-01", periods=700, freq="min"))
    table.loc[650:, "heat"] += 9
    table[:500].to_csv("good.csv", index=False)
    return table


def test_monitor_gives_the_same_alarms_from_a_file_and_a_pipe(plant):
    plant.to_csv("all.csv", index=False)
    from_file = pd.read_csv(
        io.StringIO(run("monitor", "all.csv", "--train-rows", 500, "--events", "events.csv").stdout)
    )
    text = "Line 3\n\n" + plant[500:].to_csv(index=False, sep=";", decimal=",")
    from_pipe = [
        json.loads(line)
        for line in run("monitor", "-", "--reference", "good.csv", "--format", "jsonl", stdin=text).stdout.splitlines()
    ]
    expected = Monitor().fit(plant[:500]).run(plant[500:]).table.query("alarm")
    assert from_file["row"].tolist() == list(expected.index + 1) == [line["row"] + 500 for line in from_pipe]
    np.testing.assert_allclose([line["probability"] for line in from_pipe], expected["probability"])
    assert pd.read_csv("events.csv")["sensors"].iloc[-1] == "heat"


def test_monitor_answers_while_the_pipe_is_open_and_saves_when_stopped(plant):
    command = [
        sys.executable,
        "-m",
        "bayesad",
        "monitor",
        "-",
        "--reference",
        "good.csv",
        "--state",
        "state",
        "--format",
        "jsonl",
        "--all-rows",
    ]
    header, *lines = plant[500:503].to_csv(index=False).splitlines(keepends=True)
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdin.write(header)
        for number, line in enumerate(lines, 1):
            process.stdin.write(line)
            process.stdin.flush()
            assert json.loads(process.stdout.readline())["row"] == number
        process.send_signal(signal.SIGTERM)
        process.wait()
    assert load("state").state_.rows_seen == 3
    resumed = run("monitor", "-", "--state", "state", "--all-rows", stdin=plant[503:].to_csv(index=False))
    expected = Monitor().fit(plant[:500]).run(plant[500:]).table["score"][3:]
    np.testing.assert_allclose(pd.read_csv(io.StringIO(resumed.stdout))["score"], expected)


def test_help_does_not_load_the_numerical_libraries():
    program = "import sys, bayesad.cli; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert "typer" in modules and not {"numpy", "pandas", "numba"} & set(modules)
