import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from bayesad import Detector, InputError, load
from tests import clinic
from tests.support import shared_path, simulated_visits

pytestmark = pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
RESULTS = list("abcdef")


@pytest.fixture(scope="module")
def visits():
    return simulated_visits(np.random.default_rng(0))


@pytest.fixture(scope="module")
def reference(visits):
    return Detector(clean=True, entity="patient").fit(visits)


def with_jump(visits, row=15):
    """One value moves to the other side of the population, where it is ordinary."""
    jumped = visits.copy()
    column = (visits.loc[row, RESULTS] - 50).abs().astype(float).idxmax()
    jumped.loc[row, column] -= 16 * np.sign(visits.loc[row, column] - 50)
    return jumped, column


def test_a_value_that_only_the_history_denies_is_flagged_and_its_neighbours_are_not(visits):
    jumped, column = with_jump(visits)
    found = Detector().fit(jumped).assess()
    assert found.table.index[found.table["flag"]].tolist() == [15]
    assert found.table.loc[15, "reason"].startswith(f"{column} {jumped.loc[15, column]:g}, this patient's usual ")
    assert found.cells.stack().idxmax() == (15, column)
    assert found.by("patient").index[0] == "P002"
    usual = found.explain(15).loc[column]
    assert usual["usual_low"] < visits.loc[15, column] < usual["usual_high"]
    assert any("others with its patient, in order of date" in line for line in found.findings)


def test_without_its_history_that_value_passes(visits):
    jumped, _ = with_jump(visits)
    assert not Detector(entity=False).fit(jumped).assess().table["flag"].any()


def test_an_entity_that_is_always_odd_is_judged_against_the_population(visits, reference):
    batch = visits.assign(a=lambda rows: rows["a"] + 60 * (rows["patient"] == "P001"))
    table = reference.assess(batch).table
    assert table["flag"].equals((batch["patient"] == "P001").rename("flag"))
    assert table["reason"][6:12].str.match("against the population: a |a .* in the population").all()


def test_false_alarms_hold_for_new_entities_with_any_length_of_history(reference, rng):
    for n_visits in 1, 2, 10:
        batch = simulated_visits(rng, 4000 // n_visits, n_visits)
        assert 0.003 < (reference.assess(batch).table["p_value"] <= 0.01).mean() < 0.025


def test_history_comes_in_the_batch_or_beside_it_and_never_from_the_model(visits, reference, tmp_path):
    jumped, _ = with_jump(visits)
    reference.save(path := tmp_path / "model")
    assert b"P002" not in b"".join(array.tobytes().replace(b"\0", b"") for array in np.load(path).values())
    together = reference.assess(jumped).table.loc[15, "score"]
    for detector in reference, load(path):
        assert detector.assess(jumped.loc[[15]]).table.loc[15, "score"] < together - 2
        # The history may hold the row itself.
        for history in jumped, jumped.drop(15):
            assert detector.assess(jumped.loc[[15]], history=history).table.loc[15, "score"] == pytest.approx(together)


def test_the_order_and_spelling_of_rows_do_not_matter(visits, reference, rng):
    shuffled = visits.sample(frac=1, random_state=0)
    shuffled["patient"] = shuffled["patient"].mask(rng.random(len(visits)) < 0.5, shuffled["patient"].str.lower() + " ")
    expected = reference.assess(visits).table["score"]
    assert reference.assess(shuffled).table["score"].sort_index().to_numpy() == pytest.approx(expected, abs=1e-4)


def test_nearer_times_count_for_more(rng):
    walks = 50 + 5 * rng.normal(size=(60, 1)) + rng.normal(size=(60, 20)).cumsum(axis=1)
    table = pd.DataFrame({"engine": np.arange(1200) // 20, "cycle": np.arange(1200) % 20, "x": walks.ravel()})
    detector = Detector(clean=True).fit(table)
    rising = pd.DataFrame({"engine": 0, "cycle": range(20), "x": np.linspace(42, 58, 20)})
    assert detector.assess(rising).table["p_value"].min() > 0.05
    rising.loc[19, "x"] = 50
    assert detector.assess(rising).table.loc[19, "p_value"] < 0.01


def test_a_key_whose_rows_are_not_alike_is_only_named(visits, rng):
    found = Detector().fit(visits.assign(patient=rng.permutation(visits["patient"]))).assess()
    assert found.settings["entity"] is False
    assert any("entity='patient'" in note for note in found.notes)


def test_a_spike_in_a_column_is_no_error_of_history(visits, rng):
    events = visits.assign(fever=1 * (rng.random(len(visits)) < 0.08), falls=rng.poisson(0.2, len(visits)))
    assert Detector().fit(events).assess().table["flag"].sum() <= 1


def test_bad_settings_are_refused_with_their_cause(visits, reference):
    with pytest.raises(InputError, match="Did you mean 'patient'"):
        Detector(entity="pateint").fit(visits)
    with pytest.raises(InputError, match="lacks 'patient'"):
        reference.assess(visits.drop(columns="patient"))
    with pytest.raises(InputError, match="history goes with a batch"):
        reference.assess(history=visits)


@pytest.mark.slow
def test_a_real_study_keeps_its_false_alarm_rate_and_shows_its_swaps(rng):
    study = clinic.read_visits(shared_path("medical/cdisc_wide.csv.gz"))
    early, later = clinic.later_visits(study)
    found = Detector(clean=True).fit(early).assess(later)
    assert 0.005 <= (found.table["p_value"] <= 0.01).mean() <= 0.02 and found.table["flag"].mean() < 0.01
    known, others = clinic.new_patients(study, rng)
    batch, truth = clinic.with_swaps(others, rng)
    table = Detector(clean=True).fit(known).assess(batch).table
    is_last = ~np.isnan(truth)
    assert roc_auc_score(truth[is_last], table["score"][is_last]) >= 0.995
    assert table["reason"][truth == 1].str.contains("another subject's sample").mean() > 0.8


def test_a_guessed_entity_is_dropped_if_it_does_not_describe_many_rows(rng):
    visits = simulated_visits(rng)
    strays = rng.random(len(visits)) < 0.2
    visits.loc[strays, "patient"] = rng.permutation(visits["patient"][strays])
    assert Detector(entity="patient").fit(visits).assess().table["flag"].mean() > 0.05
    assert Detector().fit(visits).assess().table["flag"].mean() < 0.01
