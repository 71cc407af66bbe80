"""A model that is saved by default holds no text from a cell, no entity and no identifier."""

import hashlib
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesad import Detector, InputError, Monitor, load
from bayesad.models import Regression
from tests.support import measurements, run

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
FIRST = ["Alice", "Bob", "Carol", "Priya", "Chen", "Olga", "Mark", "Rose", "Ann", "Zorblat", "Şeyma", "Ivan"]
LAST = ["Smith", "Baker", "Okafor", "Müller", "Quennell", "Li", "Garcia"]
SPELLINGS = {
    "first name": lambda first, last, key: first,
    "full name": lambda first, last, key: f"{first} {last}",
    "upper case": lambda first, last, key: f"{last}, {first}".upper(),
    "lower case": lambda first, last, key: f"{first}.{last}".lower(),
    "title": lambda first, last, key: f"Dr {last}",
    "e-mail": lambda first, last, key: f"{first}{key}@example.org".lower(),
    "telephone": lambda first, last, key: f"+44 7700 {key}",
    "key": lambda first, last, key: f"MRN-{key}",
}


def content(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(archive.read(name) for name in archive.namelist())


def people(rng, count, spelling):
    parts = zip(rng.choice(FIRST, count), rng.choice(LAST, count), rng.integers(10**5, 10**6, count), strict=True)
    return [SPELLINGS[spelling](*person) for person in parts]


@given(
    st.sampled_from(list(SPELLINGS)),
    st.sampled_from(["x7", "mode", "seen by", "Patient"]),
    st.sampled_from([1, 3, 12, 60]),
    st.sampled_from([(Detector, False), (Detector, True), (Monitor, False), (Monitor, True)]),
    st.integers(0, 100),
)
def test_no_name_is_saved_without_consent(tmp_path_factory, spelling, column, count, use, seed):
    rng = np.random.default_rng(seed)
    path = tmp_path_factory.mktemp("privacy") / "a"
    kind, is_context = use
    names = people(rng, count, spelling)
    model = kind(context=[column] * is_context).fit(measurements(rng, 180, 2).assign(**{column: np.resize(names, 180)}))
    try:
        model.save(path)
    except InputError as error:
        assert kind is Monitor and model.fitted_.entity and "--keep-levels" in str(error) and not path.exists()
        return
    saved = content(path).lower()
    assert not any(f'"{name}"'.lower().encode("unicode_escape") in saved for name in names)


@pytest.mark.parametrize("kind", [Detector, Monitor])
def test_keys_that_pass_for_measurements_cannot_be_read_back(kind, rng, tmp_path):
    keys = rng.integers(10**6, 10**7, 60)
    kind().fit(measurements(rng, 180, 2).assign(c=np.tile(keys, 3))).save(tmp_path / "a")
    scaling = load(tmp_path / "a").fitted_.layout.judged.scaling
    with np.load(tmp_path / "a") as archive:
        numbers = np.concatenate(
            [array.ravel() for array in archive.values() if array.dtype.kind == "f" and array.size < 1000]
        )
    numbers = numbers[np.abs(numbers) < 1e8]
    restored = np.r_[np.abs(numbers), scaling.backward(np.tile(numbers[:, None], 3))[:, 2]]
    assert not np.isclose(restored[:, None], keys, rtol=0, atol=1e-3).any()


def test_a_table_of_visits_is_fitted_and_the_command_says_what_the_file_holds(rng, tmp_path):
    who = {
        name: np.repeat(people(rng, 60, spelling), 3)
        for name, spelling in [("p", "full name"), ("q", "e-mail"), ("r", "telephone")]
    }
    visits = measurements(rng, 180).assign(**who, ward=rng.choice(["Cardiology", "night shift", "ICU"], 180))
    visits.to_csv(tmp_path / "visits.csv", index=False)
    printed = run("fit", tmp_path / "visits.csv", "--out", tmp_path / "a").stdout
    assert "the levels of ward as salted fingerprints" in printed and "no value of p, q, r" in printed
    saved = content(tmp_path / "a")
    for value in map(str.encode, np.ravel(list(who.values()))):
        assert value not in saved and hashlib.sha256(value).hexdigest()[:12].encode() not in saved


def holds(path, *texts):
    saved = content(path).lower()
    return [text for text in texts if text.lower().encode() in saved]


SURNAMES = ["Thatcher", "Carpenter", "Gardener"]


@pytest.mark.parametrize("context", [[], ["GP"]])
def test_levels_are_known_again_but_are_text_only_with_consent(context, rng, tmp_path):
    table = measurements(rng).assign(GP=rng.choice(SURNAMES, 200, p=[0.6, 0.3, 0.1]))
    batch = table.assign(GP=table["GP"].mask(table.index == 3, "Fletcher"))
    detector = Detector(context=context).fit(table)
    assert "confirm a guess" in detector.save(tmp_path / "a") and not holds(tmp_path / "a", *SURNAMES)
    assert (
        "GP as text" in detector.save(tmp_path / "b", keep_levels=True) and holds(tmp_path / "b", *SURNAMES) == SURNAMES
    )
    for name in "ab":
        loaded = load(tmp_path / name).assess(batch)
        original = detector.assess(batch)
        pd.testing.assert_frame_equal(loaded.table, original.table)
        pd.testing.assert_frame_equal(loaded.explain(5), original.explain(5))


def test_two_files_share_no_fingerprint_and_use_teaches_a_file_no_name(rng, tmp_path):
    table = measurements(rng).assign(GP=rng.choice(SURNAMES, 200))
    for name in "ab":
        Detector().fit(table).save(tmp_path / name)
    first, second = (load(tmp_path / name) for name in "ab")
    digests = [detector.fitted_.layout.judged.kinds[-1].levels[0].fingerprints.digests for detector in (first, second)]
    assert not np.isin(*digests).any()
    first.assess(table)
    first.save(tmp_path / "a")
    assert not holds(tmp_path / "a", *SURNAMES)


def long_table(rng, n=600):
    tests = np.resize(SURNAMES, n)
    values = rng.normal(size=n) + 20 * np.resize([1, 2, 3], n)
    times = pd.date_range("2025-01-01", periods=n // 3, freq="h").repeat(3)
    return pd.DataFrame({"time": times, "test": tests, "value": values, "unit": "Furlong"})


def test_a_long_tables_tests_units_and_words_are_fingerprints(rng, tmp_path):
    table = long_table(rng).astype({"value": object})
    table.loc[[3, 6, 9], "value"] = "Haemolysed"
    table.loc[10, "value"] = 400
    detector = Detector(long=("test", "value", "unit")).fit(table)
    detector.save(tmp_path / "a")
    assert not holds(tmp_path / "a", *SURNAMES, "Furlong", "Haemolysed")
    pd.testing.assert_frame_equal(load(tmp_path / "a").assess(table).table, detector.assess(table).table)


def test_a_monitors_tags_stay_out_of_its_state_and_its_open_events(rng, tmp_path):
    table = long_table(rng, 1200)
    state = tmp_path / "state"
    table.loc[[1195, 1198], "value"] += 50
    table.loc[30:120:3, "value"] = -999
    table[:900].to_csv(tmp_path / "good.csv", index=False)
    options = "--reference", tmp_path / "good.csv", "--long", "test,value", "--state", state, "--events", tmp_path / "e"
    for rows in table[900:1197], table[1197:]:
        printed = run("monitor", "-", *options, stdin=rows.to_csv(index=False)).stdout
        assert "Carpenter 9" in printed or "Carpenter 8" in printed
        assert any(log.event for log in load(state).state_.logs.values()) and not holds(state, *SURNAMES)


@pytest.mark.parametrize("column", ["machine", "who"])
def test_a_state_takes_in_entities_only_with_consent(column, rng, tmp_path):
    good = measurements(rng, 600, 2).assign(**{column: np.repeat(["m1", "m2", "m3"], 200)})
    good.to_csv(tmp_path / "good.csv", index=False)
    arriving = good[:5].assign(**{column: "ann@example.org"}).to_csv(index=False)
    options = "--reference", tmp_path / "good.csv", "--entity", column, "--state", tmp_path / "state"
    refused = run("monitor", "-", *options, stdin=arriving)
    assert refused.exit_code == 2 and "--keep-levels" in refused.stderr and not refused.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["good.csv"]
    assert f"every name in {column} as text" in run("monitor", "-", *options, "--keep-levels", stdin=arriving).stderr
    assert run("monitor", "-", *options, stdin=arriving).exit_code == 0


def test_a_regression_keeps_its_terms_in_order_without_their_names(rng, tmp_path):
    X = pd.DataFrame({"GP": rng.choice(SURNAMES, 90), "dose": rng.normal(size=90)})
    model = Regression().fit(X, X["dose"] + 3 * (X["GP"] == "Thatcher") + rng.normal(size=90))
    # Any term may be the one that mixed worst.
    model.fitted_ = replace(model.fitted_, convergence=replace(model.fitted_.convergence, slowest="GP=Thatcher"))
    model.save(tmp_path / "a")
    loaded = load(tmp_path / "a")
    assert not holds(tmp_path / "a", *SURNAMES) and list(loaded.coef_.index) == ["dose", "GP=level 2", "GP=level 3"]
    np.testing.assert_allclose(loaded.predict(X), model.predict(X))
