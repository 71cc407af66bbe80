import numpy as np
import pandas as pd
import pytest

from tests.support import run

HOSTILE = "<script>alert(1)</script> $\\frac$"


@pytest.fixture
def parts(rng, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = rng.normal(np.repeat([10, 12], [100, 40]), 1).round(2)
    pd.DataFrame({"sample": np.repeat([f"={n}" for n in range(35)], 4), HOSTILE: values}).to_csv(
        "parts.csv", index=False
    )
    return tmp_path


def test_a_chart_is_fitted_saved_reported_and_used_again(parts):
    outputs = "--save", "chart", "--out", "first.csv", "--report", "page.html"
    first = run("chart", "parts.csv", "--train-rows", 100, "--lower", 4, "--upper", 16, *outputs)
    assert first.stdout.startswith("The process has probably changed") and "not stable" in first.stdout
    page = (parts / "page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page and "Cpk" in page
    assert not any(line.startswith("=") for line in (parts / "first.csv").read_text().splitlines())

    pd.read_csv("parts.csv")[100:].to_csv("new.csv", index=False)
    again = run("chart", "new.csv", "--model", "chart", "--subgroup", "Sample", "--out", "second.csv")
    assert again.exit_code == 0
    pd.testing.assert_frame_equal(pd.read_csv("first.csv"), pd.read_csv("second.csv"))
    assert "--kind cannot change" in run("chart", "new.csv", "--model", "chart", "--kind", "ewma").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--lower", 9, "--upper", 1], "not below the upper"),
        (["--train-rows", 500], "--train-rows must leave"),
        (["--train-rows", 100, "--reference", "parts.csv"], "one source"),
        (["--value", "depth"], "depth"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(arguments, message, parts):
    result = run("chart", "parts.csv", "--out", "out.csv", *arguments)
    assert result.exit_code == 2 and message in result.stderr and not (parts / "out.csv").exists()
