import io

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector
from tests.support import correlated, run


@pytest.fixture
def table(rng):
    rows = correlated(rng, 150, 3).round(3)
    rows.loc[41, "b"] = 25
    rows.loc[5, "a"] = np.nan
    return rows.assign(
        sample=[f"{900 - i:05}" for i in range(150)], taken=pd.date_range("2025-01-01", periods=150), score="ok"
    )


@pytest.fixture
def file(table, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table.to_csv("labs.csv", index=False)
    return tmp_path / "labs.csv"


def test_detect_prints_a_summary_and_writes_every_row_in_order(file, table):
    result = run("detect", file, "--ignore", "score", "--out", "found.csv")
    found = pd.read_csv("found.csv", dtype={"sample": str})
    assert list(found.columns[:5]) == ["row", "sample", "taken", "input_score", "probability"]
    assert found["sample"].tolist() == table["sample"].tolist()
    assert found["row"][found["flag"]].tolist() == [42]
    np.testing.assert_allclose(found["probability"], Detector(ignore="score").fit(table).assess().table["probability"])
    for words in (
        "90% interval",
        "00859",
        "b 25, expected",
        "T²",
        "number: a, b, c",
        "timestamp: taken",
        "ignored: score",
    ):
        assert words in result.stdout


def test_standard_input_and_output_carry_only_the_table(file):
    result = run("detect", "-", "--out", "-", "--alpha", "0.1", stdin=file.read_bytes())
    found = pd.read_csv(io.StringIO(result.stdout), converters={"p_value": float})
    assert found["flag"].equals(found["p_value"] <= 0.1) and found["reason"][found["flag"]].notna().all()
    assert "false alarm rate of 10%" in result.stderr


def test_a_saved_model_gives_the_answers_of_its_reference(file, table):
    table.drop(index=41, columns="score").to_excel("good.xlsx", index=False)
    assert run("fit", "good.xlsx", "--clean", "--out", "line.bayesad").exit_code == 0
    direct = run("detect", file, "--reference", "good.xlsx", "--ignore", "score", "--costs", "20,1", "--out", "-")
    saved = run("detect", file, "--model", "line.bayesad", "--costs", "20,1", "--out", "-")
    assert direct.stdout == saved.stdout and len(saved.stdout.splitlines()) == 151


def test_control_codes_and_markup_in_names_stay_text(file, table):
    table.rename(columns={"b": "[red]b\x1b[2J"}).to_csv(file, index=False)
    printed = run("detect", file).stdout
    assert "[red]b" in printed and "\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "labs.csv"], "would be overwritten"),
        (["--out", "link.csv"], "would be overwritten"),
        (["--out", "absent/found.csv"], "does not exist"),
        (["--out", "found.csv", "--ignore", "nope"], "the table lacks"),
        (["--out", "found.csv", "--costs", "high"], "numbers with commas"),
        (["--out", "found.csv", "--fdr", "10"], "between 0 and 1"),
        (["--out", "found.csv", "--role", "a=numbr"], "Did you mean 'number'"),
        (["--out", "found.csv", "--model", "labs.csv"], "not a bayesad model"),
        (["--out", "found.csv", "--reference", "absent.csv"], "absent.csv does not exist"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(file, arguments, cause):
    file.with_name("link.csv").symlink_to(file)
    before = file.read_bytes()
    result = run("detect", file, *arguments)
    assert (result.exit_code, result.stdout, len(result.stderr.splitlines())) == (2, "", 1)
    assert cause in result.stderr
    assert file.read_bytes() == before and sorted(path.name for path in file.parent.iterdir()) == [
        "labs.csv",
        "link.csv",
    ]
