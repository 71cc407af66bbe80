import numpy as np
import pandas as pd
import pytest

from bayesad import Detector, InputError, load
from tests import clinic
from tests.support import shared_table, simulated_results

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")


@pytest.fixture(scope="module")
def results():
    return simulated_results(np.random.default_rng(0))


def line_of(results, test, count=7):
    return results.index[results["test"] == test][count]


def test_each_kind_of_error_is_found_on_its_own_line(results):
    spoilt = results.set_axis(results.index + 100)
    slip, label, word = (line_of(spoilt, test, count) for test, count in [("GLUC", 7), ("ALB", 40), ("KETONES", 90)])
    spoilt.loc[slip, "value"] = f"{float(spoilt.loc[slip, 'value']) * 10:g}"
    spoilt.loc[label, "unit"] = "mmol/L"
    spoilt.loc[word, "value"] = "NEGATVIE"
    found = Detector().fit(spoilt.sample(frac=1, random_state=0)).assess()
    table = found.table.sort_index()
    assert set(table.index[table["flag"]]) == {slip, label, word}
    assert table.loc[slip, "reason"].startswith(f"GLUC {spoilt.loc[slip, 'value']} mg/dL, this patient's usual")
    assert "10 times too large" in table.loc[slip, "reason"] and "unit may be wrong" in table.loc[label, "reason"]
    assert table["probability"].notna().all() and found.cells["value"].equals(found.table["probability"])
    assert found.explain(slip).index[0] == "GLUC" and len(found.explain(slip)) == results["test"].nunique()
    assert any("by specimen (patient, date)" in line for line in found.findings)


def test_a_second_unit_has_its_own_scale_and_other_spellings_are_one(results):
    mixed = results.copy()
    is_glucose = results["test"] == "GLUC"
    converted = is_glucose & results["site"].isin(["A", "B"])
    mixed.loc[converted, "value"] = (results["value"][converted].astype(float) / 18).round(2).astype(str)
    mixed.loc[converted, "unit"] = "mmol/L"
    mixed.loc[mixed.index[mixed["test"] == "SODIUM"][:5], "unit"] = "mEq/l"
    mixed.loc[wrong := mixed.index[is_glucose & ~converted][3], "unit"] = "mmol/L"
    table = Detector().fit(mixed).assess().table
    assert table.index[table["flag"]].tolist() == [wrong]
    assert "ordinary in mg/dL" in table.loc[wrong, "reason"]


def test_a_saved_model_judges_new_lines_with_their_context_rules_and_codes(results, tmp_path):
    rules = ["SODIUM > 10 * ALB"]
    missing = {"GLUC": [0]}
    detector = Detector(clean=True, context=["site"], long=("test", "value"), rules=rules, missing=missing).fit(results)
    assert "test, value, unit as salted fingerprints" in detector.save(tmp_path / "model")
    batch = simulated_results(np.random.default_rng(1), 10)
    low, zero, new = (line_of(batch, test) for test in ("SODIUM", "GLUC", "K"))
    batch.loc[[low, zero], "value"] = ["14", "0"]
    batch.loc[new, "test"] = "TSH"
    table = load(tmp_path / "model").assess(batch).table
    pd.testing.assert_frame_equal(table, detector.assess(batch).table)
    assert set(table.index[table["probability"] == 1]) == {low, line_of(batch, "ALB")}
    assert table.loc[low, "reason"] == "breaks the rule SODIUM > 10 * ALB (SODIUM 14 mmol/L)"
    assert table["probability"].isna().sum() == 2 and "TSH had too few results" in table.loc[new, "reason"]


def test_many_numbered_tests_of_which_each_specimen_has_a_few(rng):
    panels = rng.integers(100, size=4000)
    test = (3 * panels[:, None] + np.arange(3)).ravel()
    specimen = np.repeat(np.arange(len(panels)), 3)
    z = 0.9 * rng.normal(size=len(panels))[specimen] + 0.3 * rng.normal(size=len(test))
    values = rng.lognormal(2, 2, 300)[test] * (1 + 0.1 * z)
    wrong = rng.choice(len(test), 20, replace=False)
    values[wrong] *= 10
    found = (
        Detector().fit(pd.DataFrame({"SPECIMEN_ID": specimen, "ITEMID": 50_000 + test, "VALUENUM": values})).assess()
    )
    assert found.table["flag"][wrong].all() and found.table["flag"].sum() <= 23
    assert found.table["reason"][wrong[0]].startswith(f"{50_000 + test[wrong[0]]} ")


def test_a_table_that_is_not_evidently_long_gets_a_note(rng):
    table = pd.DataFrame({"test": list("ab") * 50, "value": rng.normal(size=100), "other": rng.normal(size=100)})
    found = Detector().fit(table).assess()
    assert found.settings["long"] is False and any("--long test,value" in note for note in found.notes)
    with pytest.raises(InputError, match="column of tests comes first"):
        Detector(long=("value", "test")).fit(table)
    with pytest.raises(InputError, match="long names the column of tests"):
        Detector(long="test").fit(table)


@pytest.mark.slow
def test_tenfold_slips_are_found_in_a_real_study(rng):
    spoilt, lines = clinic.with_slips(shared_table("medical/cdisc_long.csv.gz"), rng)
    found = Detector().fit(spoilt).assess()
    assert found.table["flag"][lines].mean() >= 0.9 and found.table["flag"].drop(lines).mean() < 0.003
    assert found.by("SITEID")["rows"].to_dict() == spoilt["SITEID"].value_counts().to_dict()
