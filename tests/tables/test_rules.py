import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesad import Detector, InputError, Monitor, load
from bayesad.tables.rules import Condition, rule_texts
from tests.support import measurements, shared_table

TABLE = pd.DataFrame(
    {
        "age": [30, 130, np.nan, 0],
        "Blood Pressure": [120, 70, 110, 0.1 + 0.2],
        "low": [80, 80, 60, 0.3],
        "sex": ["F", " m", None, "X"],
        "pregnant": ["yes", "yes", "no", "no"],
        "lead": ["<0.2", "5", "ND", ">90"],
        "in_at": pd.to_datetime(["2024-01-01", "2024-01-05", "2024-01-01", None]),
        "out_at": ["2024-01-03", "2024-01-04", "2024-03-01", "2024-01-01"],
    }
)


@pytest.mark.parametrize(
    ("rule", "broken"),
    [
        ("age > 0", [3]),
        ("0 <= AGE < 120", [1]),
        ("age between 1 and 120 and low ≥ 61", [1, 2, 3]),
        ("`Blood Pressure` > low", [1, 3]),
        ("abs(low - blood_pressure) / 2 <= 10 or age is empty", [0]),
        ("sex in {F, M}", [3]),
        ("sex not in ['x']", [3]),
        ("age in (30, -1, 0)", [1]),
        ("IF pregnant = yes THEN sex == 'f'", [1]),
        ("if age > 100, then not (sex != F)", [1]),
        ("sex is not missing", [2]),
        ("lead > 0.1", []),
        ("lead > 1", [0]),
        ("lead < 50", [3]),
        ("0 <= out_at - in_at <= 30", [1, 2]),
        ("out_at < '2024-02-01'", [2]),
    ],
)
def test_a_rule_is_broken_only_where_the_cells_show_it(rule, broken):
    assert np.flatnonzero(Condition.of(rule, TABLE).is_broken(TABLE)).tolist() == broken


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        ("agee > 0", "Did you mean 'age'"),
        ("age >", "cannot be read"),
        ("age + 1", "where a condition belongs"),
        ("1 < 2", "names no column"),
        ("sex > 0", "it is text"),
        ("__import__('os').getcwd() > age", "cannot be read"),
        ("-" * 500 + "age > 0", "too deeply nested"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, words):
    with pytest.raises(InputError, match=words):
        Condition.of(rule, TABLE).is_broken(pd.concat([TABLE] * 3))


@given(
    st.lists(
        st.sampled_from(
            [
                "age",
                "sex",
                "out_at",
                "0",
                "'a'",
                ">",
                "=",
                "-",
                "*",
                "(",
                ")",
                "{",
                "}",
                ",",
                "in",
                "not",
                "and",
                "or",
                "if",
                "then",
                "is",
                "empty",
            ]
        ),
        max_size=8,
    )
)
def test_any_text_is_a_rule_or_is_refused_clearly(words):
    try:
        assert Condition.of(" ".join(words), TABLE).is_broken(TABLE).shape == (4,)
    except InputError as error:
        assert "The rule" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_rules_come_from_a_file(encoding, tmp_path):
    (path := tmp_path / "limits.txt").write_text("# Limits\r\nage ≥ 0\r\n\r\n  low > 1\r\n", encoding)
    assert rule_texts([path, "age < 9"]) == (*rule_texts(str(path)), "age < 9") == ("age ≥ 0", "low > 1", "age < 9")
    with pytest.raises(InputError, match="no file of rules"):
        rule_texts("absent.txt")


@pytest.mark.parametrize("clean", [False, True])
def test_a_row_that_breaks_a_rule_is_flagged_and_shapes_nothing(clean, rng, tmp_path):
    table = measurements(rng)
    is_valid = table["a"] - table["b"] < 2
    detector = Detector(clean=clean, rules=["a - b < 2"]).fit(table)
    found = detector.assess()
    without = Detector(clean=clean).fit(table[is_valid]).assess()
    assert found.table["score"][is_valid].equals(without.table["score"])
    broken = found.table[~is_valid]
    assert (broken["lower"] == 1).all() and broken["reason"].str.startswith("breaks the rule a - b < 2 (a ").all()
    assert found.flag(alpha=1e-6).equals(~is_valid.rename("flag")) and found.contamination.min() >= (~is_valid).mean()
    assert found.cells[~is_valid][["a", "b"]].sum(axis=1).min() >= 0.999
    detector.save(tmp_path / "model")
    assert (load(tmp_path / "model").predict(table.to_numpy())[~is_valid] == -1).all()
    with pytest.raises(InputError, match="what every valid row meets"):
        Detector(rules="a < 0").fit(table)


def test_declared_codes_are_empty_cells(rng):
    table = measurements(rng)
    coded = table.astype({"b": object})
    coded.loc[:20, "a"] = 0
    coded.loc[30:35, "b"] = "nd"
    table.loc[:20, "a"] = table.loc[30:35, "b"] = np.nan
    expected = Detector().fit(table).assess().table["score"]
    for missing in {"A": [0], "b": "ND"}, [0, "ND"]:
        assert Detector(missing=missing, rules="a > 0").fit(coded).assess().table["score"].to_numpy() == pytest.approx(
            expected
        )


def test_zeros_in_pima_are_either_missing_or_wrong():
    table = shared_table("medical/pima.csv")
    found = Detector(rules=["glucose > 0"], missing={"insulin": [0]}, ignore=["outcome"]).fit(table).assess()
    assert "The rule glucose > 0 is broken in 5 rows." in found.findings and found.cells["insulin"].isna().sum() == 374


def test_a_monitor_takes_rules_and_codes(rng, tmp_path):
    good = measurements(rng, 400)
    stream = measurements(rng, 100)
    good.loc[5, "a"] = stream.loc[10, "a"] = -5000
    good.loc[9, "b"] = stream.loc[20, "b"] = -999
    Monitor(alpha=1e-4, rules=["a > 0"], missing=[-999]).fit(good).save(tmp_path / "model")
    monitor = load(tmp_path / "model")
    table = monitor.run(stream).table
    assert table.index[table["alarm"]].tolist() == [10]
    assert table.loc[10, "reason"] == monitor.update(stream.loc[10])["reason"] == "breaks the rule a > 0 (a -5000)"
