import numpy as np
import pandas as pd
import pytest

from tests.support import run, shared_path

HOSTILE = "=<script>alert(1)</script> $\\frac$"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(tmp_path):
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page
    assert not any(line.startswith("=") for line in (tmp_path / "out.csv").read_text("utf-8").splitlines())
    return pd.read_csv("out.csv", dtype=str)


def test_rates_names_the_unit_first_and_keeps_its_spelling(rng, tmp_path):
    wards = [HOSTILE, *(f"{number:03}" for number in range(12))]
    pd.DataFrame({"ward": wards, "falls": [60, *range(10, 22)], "days": 900}).to_csv("in.csv", index=False, sep=";")
    options = "--outcome", "Falls", "--by", "ward", "--exposure", "days", "--out", "out.csv", "--report", "page.html"
    assert run("rates", "in.csv", *options).stdout.startswith("By ward: 1 of 13 is probably out of line")
    assert "007" in written(tmp_path)["ward"].tolist()
    refused = run("rates", "in.csv", "--outcome", "falls", "--by", "ward")
    assert refused.exit_code == 2 and "--exposure" in refused.stderr


def test_intervals_gives_a_row_for_each_stratum(rng, tmp_path):
    sex = rng.choice(["f", "m"], 1500)
    pd.DataFrame({"Sex": sex, HOSTILE: rng.normal(np.where(sex == "m", 15, 13), 1).round(1)}).to_csv(
        "in.csv", index=False
    )
    result = run("intervals", "in.csv", "--context", "sex", "--out", "out.csv", "--report", "page.html")
    assert "depends on Sex" in result.stdout.splitlines()[0]
    np.testing.assert_allclose(written(tmp_path)["upper"].astype(float), [14.96, 16.96], atol=0.3)


def test_a_column_of_codes_that_groups_the_rows_is_a_category(rng):
    pd.DataFrame({"k": rng.choice([101, 102, 340, 9000], 200), "x": rng.normal(size=200)}).to_csv("in.csv", index=False)
    assert "category (4 levels): k" in run("detect", "in.csv", "--by", "k").stdout
    assert "category (54 levels): provnum" in run("detect", shared_path("medical/medpar.csv")).stdout
