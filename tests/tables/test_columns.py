import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import trapezoid

from bayesad import DataWarning, InputError
from bayesad.detection.detector import Detector
from bayesad.files.reading import read_table
from bayesad.models import Gaussian
from bayesad.tables.layout import Layout


def test_roles_are_guessed_from_names_and_values(rng):
    n = 200
    columns = {
        "Unnamed: 0": ("identifier", np.arange(1, n + 1)),
        "shuffled": ("identifier", rng.permutation(n) + 5000),
        "PatientID": ("identifier", rng.integers(100, 130, n)),
        "name": ("identifier", [f"person {i}" for i in range(n)]),
        "taken": ("timestamp", pd.date_range("2025-01-01", periods=n).strftime("%d/%m/%Y")),
        "timestamp": ("timestamp", 1.7e9 + rng.exponential(60, n).cumsum()),
        "cycle time": ("number", rng.normal(30, 1, n)),
        "platelets": ("number", rng.normal(250_000, 50_000, n).round()),
        "uric acid": ("number", rng.integers(200, 400, n)),
        "smoker": ("number", rng.integers(0, 2, n)),
        "ward": ("category", rng.choice(["A", "a ", "B"], n)),
        "fasted": ("category", rng.random(n) < 0.5),
        "gain": ("constant", np.full(n, 7)),
        "remarks": ("empty", np.full(n, np.nan)),
    }
    described = Layout.fit(pd.DataFrame({name: cells for name, (_, cells) in columns.items()})).describe()
    assert described["role"].to_dict() == {name: role for name, (role, _) in columns.items()}
    assert described.loc["ward", "note"] == "2 levels"


def test_roles_can_be_overridden(rng):
    table = pd.DataFrame({"dose": np.arange(50), "ward": rng.integers(1, 4, 50), "x": rng.normal(size=50)})
    roles = Layout.fit(table, roles={"dose": "number", "WARD": "category"}).describe()["role"]
    assert roles.tolist() == ["number", "category", "number"]


def test_a_stray_word_is_named_and_the_column_stays_numeric(rng):
    table = pd.DataFrame({"crp": rng.normal(size=30).astype(object)})
    table.loc[11, "crp"] = "clotted"
    layout = Layout.fit(table)
    with pytest.warns(DataWarning, match="'crp'.*'clotted' in row 12"):
        cells, _ = layout.encode(table)
    assert np.flatnonzero(np.isnan(cells.values)).tolist() == [11]


def test_too_many_levels_are_refused():
    with pytest.raises(InputError, match="10,001 different levels"):
        Layout.fit(pd.DataFrame({"part": [f"p{i % 10_001}" for i in range(30_000)]}))


def test_only_skew_earns_a_transform(rng):
    n = 1000
    normal = rng.normal(5, 1, n)
    table = pd.DataFrame(
        {
            "skewed": rng.lognormal(size=n),
            "skewed and censored": [value if value > 0.7 else "<0.7" for value in rng.lognormal(size=n)],
            "normal": normal,
            "censored": [value if value > 4.75 else "<4.75" for value in normal],
            "with outliers": np.r_[normal[:-30], rng.normal(15, 1, 30)],
            "two modes": normal + 8 * (rng.random(n) < 0.25),
        }
    )
    notes = Layout.fit(table).describe()["note"]
    assert list(notes.index[notes.str.contains("log scale")]) == ["skewed", "skewed and censored"]


def test_a_transformed_density_integrates_to_one_and_wins_on_waic(rng):
    values = rng.lognormal(size=(500, 1))
    plain = Gaussian().fit(values)
    unskewed = Gaussian(unskew=True).fit(values)
    grid = np.r_[np.linspace(-3, 1, 4000), np.geomspace(1.001, 2000, 4000)]
    assert trapezoid(np.exp(unskewed.score_samples(grid[:, None])), grid) == pytest.approx(1, abs=2e-3)
    # The true density, whose entropy is that of a standard normal, bounds what any fit can do.
    truth = -2 * (-0.5 * np.log(values) ** 2 - np.log(values * np.sqrt(2 * np.pi))).sum()
    assert truth - 10 < unskewed.comparison_["waic"].item() < truth + 40 < plain.comparison_["waic"].item()


@given(st.integers(0, 1000), st.sampled_from(["normal", "lognormal", "exponential"]))
def test_scaling_is_increasing_and_can_be_undone(seed, law):
    values = np.sort(getattr(np.random.default_rng(seed), law)(size=(200, 1)), axis=0)
    scaling = Layout.fit(pd.DataFrame(values)).judged.scaling
    assert (np.diff(scaling.forward(values), axis=0) > 0).all()
    np.testing.assert_allclose(scaling.backward(scaling.forward(values)), values, atol=1e-9)


@pytest.mark.parametrize("name", ["count", "Cycle time", "Sample weight", "Reynolds number", "time", "pressure index"])
@pytest.mark.parametrize("spelling", ["{}", "{:03}", "{:05}"])
def test_a_measurement_is_judged_whatever_its_order_zeros_or_name(name, spelling, rng):
    values = np.sort(np.r_[95, rng.normal(275, 45, 198).round(), 7500]).astype(int)
    table = pd.DataFrame({name: map(spelling.format, values), "b": rng.normal(size=200).round(2)})
    found = Detector().fit(read_table(io.StringIO(table.to_csv(index=False)))).assess()
    assert found.columns["role"][name] == "number" and found.table["flag"].iloc[-1]


def test_whole_number_codes_are_categories(rng):
    codes = {name: rng.choice([701, 702, 718], 100) for name in ("SITEID", "ITEMID", "diagnosis code", "batch_id")}
    table = pd.DataFrame(codes).assign(LIPID=rng.integers(100, 200, 100))
    layout = Layout.fit(table, context=["ITEMID"])
    assert layout.roles == ("category", "context", "category", "identifier", "number") and not layout.context.continuous
