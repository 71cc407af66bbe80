"""What went unjudged is said first, with its share, and an option that cannot act is named."""

import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, Monitor
from tests.support import measurements, run, simulated_visits


def test_a_batchs_empty_cells_and_rows_come_first_with_their_shares(rng):
    detector = Detector(clean=True, context=["age"]).fit(measurements(rng).assign(age=rng.uniform(20, 80, 200)))
    batch = measurements(rng, 40).assign(c=np.nan, age=[np.nan] * 4 + [50] * 36)
    batch.loc[:9, "a"] = np.nan
    batch.loc[0, "b"] = np.nan
    assert detector.assess(batch).findings[:4] == [
        "Not judged: c (empty).",
        "Cells that are empty or unreadable, and so not judged: c (40 rows, 100%), a (10 rows, 25%), b (1 row, 2.5%).",
        "Rows that are judged without their context, since it is empty: age (4 rows, 10%).",
        "Rows with nothing to judge, which get no probability: 1 row, 2.5%.",
    ]
    assert not detector.assess(measurements(rng, 40).assign(age=50)).unjudged


def test_a_batch_without_its_entities_or_their_history_says_so(rng):
    visits = simulated_visits(rng)
    detector = Detector(clean=True).fit(visits)
    assert "lacks patient, which the model had" in " ".join(detector.assess(visits.drop(columns="patient")).unjudged)
    assert "lacks date, which the model had" in " ".join(detector.assess(visits.drop(columns="date")).unjudged)
    last = visits.groupby("patient").tail(1)
    assert f"population alone: {len(last)} rows, 100%." in " ".join(detector.assess(last).unjudged)
    assert "history" not in " ".join(detector.assess(last, history=visits.drop(last.index)).unjudged)


@pytest.mark.parametrize("kind", [Detector, Monitor])
def test_tests_that_a_long_batch_lacks_or_brings_are_named(kind, rng):
    lines = pd.DataFrame({"test": ["Na", "K", "Cl", "Ca"] * 100, "value": rng.normal(50, 2, 400)})
    model = kind(long=("test", "value")).fit(lines)
    batch = lines[:40].replace({"Ca": "Mg"})
    said = " ".join((model.assess(batch) if kind is Detector else model.run(batch)).unjudged)
    assert "in fitting: Mg (10 rows, 25%)" in said and "(25%): Ca." in said and "1 of the model's 4 t" in said


def test_a_stream_without_its_times_and_a_code_that_no_cell_has_are_named(rng):
    table = measurements(rng).assign(time=pd.date_range("2025-01-01", periods=200, freq="h"))
    assert "lacks the times" in Monitor().fit(table).run(table.drop(columns="time")).findings[0]
    table.loc[:5, "a"] = -999
    said = Detector(missing={"a": [-999, -99]}).fit(table).assess().unjudged
    assert said[-1].endswith("they changed nothing: -99 in a.")


def test_an_option_that_a_saved_model_cannot_use_is_refused_by_name(rng, tmp_path):
    measurements(rng).assign(outcome=0).to_csv(rows := tmp_path / "rows.csv", index=False)
    run("fit", rows, "--out", model := tmp_path / "m.bayesad", "--ignore", "outcome", "--seed", 3)
    assert (
        run("detect", rows, "--model", model, "--ignore", "outcome", "--seed", 3, "--prior-rate", 0.05).exit_code == 0
    )
    for option in ("--ignore", "a"), ("--prior-rate", 0.2), ("--seed", 0), ("--context", "a"), ("--rule", "a > 0"):
        result = run("detect", rows, "--model", model, *option)
        assert result.exit_code == 2 and f"{option[0]} cannot change" in result.stderr
