"""Small inputs that break other detectors."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from bayesad import DataWarning, Detector, InputError
from bayesad.models import GaussianMixture
from tests.support import contaminated, correlated, false_alarms


def test_there_is_no_quota(rng):
    found = Detector().fit(rng.normal(size=(200, 2))).assess()
    assert found.table["flag"].sum() <= 1
    assert np.quantile(found.contamination, 0.05) < 0.002


@pytest.mark.parametrize("clean", [False, True])
def test_a_score_does_not_depend_on_the_batch(clean):
    detector = Detector(clean=clean).fit(np.arange(30)[:, None])
    alone, among = (detector.assess(np.full((n, 1), 40)).table[["score", "p_value"]] for n in (1, 51))
    assert_frame_equal(alone, among[:1], check_exact=True)


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
@pytest.mark.parametrize("clean", [False, True])
def test_a_far_row_stands_out_when_the_fitted_rows_are_passed_again(clean, rng):
    rows = np.r_[rng.normal(size=(100, 3)), [[12, -12, 12]]]
    table = Detector(clean=clean).fit(rows).assess(rows).table
    assert np.flatnonzero(table["flag"]).tolist() == [100]


@pytest.mark.filterwarnings("ignore::bayesad.ConvergenceWarning")
@pytest.mark.parametrize("model", ["auto", GaussianMixture(2)])
def test_a_lone_value_is_not_a_component(model, rng):
    table = Detector(model).fit(np.r_[rng.normal(size=50), 25][:, None]).assess().table
    assert np.flatnonzero(table["flag"]).tolist() == [50]


def test_a_small_tight_group_is_flagged(rng):
    rows = np.r_[rng.normal(size=(500, 3)), rng.normal([8, 0, 0], 0.1, (15, 3))]
    assert np.flatnonzero(Detector().fit(rows).assess().table["flag"]).tolist() == list(range(500, 515))


@pytest.mark.parametrize("clean", [False, True])
def test_a_constant_column_is_named_and_a_change_in_it_flagged(clean, rng):
    detector = Detector(clean=clean).fit(correlated(rng, 200, 2).assign(gain=7))
    table = detector.assess(pd.DataFrame({"a": 0, "b": 0, "gain": [7, 700]})).table
    assert detector.columns_.loc["gain", "role"] == "constant"
    assert table["flag"].tolist() == [False, True] and table["reason"][1].startswith("gain 700, expected 7")


@pytest.mark.parametrize("clean", [False, True])
def test_a_copied_column_that_later_differs_is_flagged(clean, rng):
    rows = correlated(rng, 300, 2)
    detector = Detector(clean=clean).fit(rows.assign(copy=rows["a"]))
    assert detector.assess(pd.DataFrame({"a": 0.5, "b": 0, "copy": [0.5, -0.7]})).table["flag"].tolist() == [
        False,
        True,
    ]


def rounded(rng, n):
    return np.round(rng.normal(size=(n, 3)) / 2.5) * 2.5


def duplicated(rng, n):
    return np.where(rng.random((n, 1)) < 0.6, 0.3, rng.normal(size=(n, 3)))


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize("draw", [rounded, duplicated])
def test_ties_keep_the_false_alarm_rate(draw, clean, rng):
    detector = Detector(clean=clean).fit(draw(rng, 1500))
    assert false_alarms(detector, draw(rng, 10_000)).mean() <= 0.02
    assert detector.assess().table["flag"].mean() <= 0.01
    assert false_alarms(detector, [[15, 0, 0]]).all()


def test_counts_flags_and_spikes_at_zero_give_finite_scores(rng):
    n = 1000
    spike = np.where(rng.random(n) < 0.7, 0, rng.lognormal(size=n))
    table = Detector().fit(np.c_[rng.poisson(0.5, n), rng.random(n) < 0.2, spike]).assess().table
    assert table["score"].between(-10, 200).all() and table["flag"].mean() <= 0.01


@pytest.mark.parametrize(("factor", "shift"), [(1e12, 0), (1e-4, 0), (1, 1e9)])
def test_units_change_neither_k_nor_ranking_nor_flags(factor, shift, rng):
    rows = contaminated(rng, 300, 2, 0.04)[0] + 7 * (rng.random((300, 1)) < 0.5)
    other = rows * [factor, 1] + [shift, 0]
    first, second = (Detector().fit(table).assess().table for table in (rows, other))
    assert first["flag"].equals(second["flag"]) and first["score"].rank().equals(second["score"].rank())
    assert (
        len({GaussianMixture(max_components=3).fit(table[~first["flag"]]).n_components_ for table in (rows, other)})
        == 1
    )


@pytest.mark.parametrize("clean", [False, True])
def test_more_columns_than_rows(clean, rng):
    found = Detector(clean=clean).fit(rng.normal(size=(30, 50))).assess(rng.normal(size=(200, 50)))
    assert not found.table["flag"].any() and found.table["t2"].isna().all()
    assert found.notes == ["T² is undefined: T² needs at least 52 rows for 50 columns, and there are 30."]


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
@pytest.mark.slow
def test_a_small_reference(rng):
    detectors = [Detector(clean=True).fit(rng.normal(size=(40, 5))) for _ in range(25)]
    assert 0.004 < np.mean([false_alarms(detector, rng.normal(size=(2000, 5))) for detector in detectors]) < 0.02
    assert all(detector.assess([[1000, 0, 0, 0, 0]]).flag(alpha=0.0027).item() for detector in detectors)


def test_the_fdr_list_is_not_empty(rng):
    batch = rng.normal(size=(500, 4))
    batch[:15, 0] += 6
    listed = Detector(clean=True).fit(rng.normal(size=(240, 4))).assess(batch).flag(fdr=0.1)
    assert listed[:15].sum() >= 10 and listed[15:].sum() <= 3


def far_rows(rng, n):
    directions = rng.normal(size=(n, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * rng.uniform(8, 20, (n, 1))


def test_a_dirty_reference_is_pointed_out_and_keeps_its_power(rng):
    with pytest.warns(DataWarning, match="reference is not clean: 6[01] rows"):
        detector = Detector(clean=True).fit(np.r_[far_rows(rng, 60), rng.normal(size=(1940, 3))])
    assert set(range(60)) <= set(detector.suspects_)
    assert false_alarms(detector, far_rows(rng, 200)).all()
    # The few far rows that have company stay in the null, which errs on the safe side.
    assert 0.002 < false_alarms(detector, rng.normal(size=(10_000, 3))).mean() < 0.02


def test_a_cluster_in_a_reference_is_named_and_left_out_once_it_is_labelled(rng):
    reference = rng.normal(size=(2000, 3))
    reference[:60, 0] += 9
    with pytest.warns(DataWarning, match="6[01] rows .* kept as normal"):
        suspects = Detector(clean=True).fit(reference).suspects_
    detector = Detector(clean=True).fit(reference, labels=pd.Series(1, suspects))
    assert set(range(60)) <= set(suspects) and false_alarms(detector, rng.normal([9, 0, 0], 1, (200, 3))).all()


@pytest.mark.filterwarnings("ignore::bayesad.DataWarning")
def test_rare_modes_of_a_reference_are_normal(rng):
    def modes(times):
        centres = np.repeat([[0, 0, 0], [8, 0, 0], [0, 10, 0]], np.multiply([600, 80, 25], times), axis=0)
        return centres + rng.normal(size=centres.shape)

    detectors = [Detector(clean=True).fit(modes(1)) for _ in range(4)]
    assert 0.005 < np.mean([false_alarms(detector, modes(10)) for detector in detectors]) < 0.02
    assert np.mean([detector.assess(modes(1)).table["flag"][600:] for detector in detectors]) < 0.02


def test_new_rows_are_matched_by_name(rng):
    detector = Detector().fit(correlated(rng, 100, 3))
    new = correlated(rng, 10, 3)
    changed = new[["c", "a", "b"]].assign(extra="x").rename(columns={"a": " A"})
    assert_frame_equal(detector.assess(changed).table, detector.assess(new).table)
    with pytest.raises(InputError, match="lacks 'b'"):
        detector.assess(new[["a", "c"]])


def test_rows_are_judged_on_the_cells_that_they_have(rng):
    detector = Detector(clean=True).fit(correlated(rng, 300, 3))
    table = detector.assess(pd.DataFrame({"a": [0.1, 9, None], "b": [None, None, None], "c": [0.2, None, None]})).table
    assert table["flag"].tolist() == [False, True, False]
    assert np.isnan(table["probability"][2]) and "every judged cell is empty" in table["reason"][2]


def test_a_limit_is_evidence_only_on_its_surprising_side(rng):
    detector = Detector(clean=True).fit(correlated(rng, 300, 2))
    table = detector.assess(pd.DataFrame({"a": [">1000", "<1000"], "b": 0})).table
    assert table["flag"].tolist() == [True, False] and table["reason"][0].startswith("a >1000, expected")


@pytest.mark.parametrize("context", [(), ["mode"]])
def test_an_unseen_level_is_reported(context, rng):
    detector = Detector(clean=True, context=context).fit(
        correlated(rng, 500, 2).assign(mode=rng.choice(["A", "B"], 500))
    )
    table = detector.assess(pd.DataFrame({"a": 0, "b": 0, "mode": ["a", "C"]})).table
    assert table["reason"].tolist() == ["", "mode C, an unseen level"]
    assert (table["p_value"][1] < 0.01) == (not context)


def test_categories_alone_can_be_judged(rng):
    line = rng.choice(["A", "B"], 600)
    table = pd.DataFrame(
        {"line": line, "product": np.where(line == "A", "x", "y"), "crew": np.where(line == "A", "p", "q")}
    )
    scores = (
        Detector(clean=True).fit(table).score_samples(pd.DataFrame({"line": "A", "product": ["x", "y"], "crew": "p"}))
    )
    assert scores[1] < scores[0] - 3


@pytest.mark.parametrize("clean", [False, True])
def test_a_broken_relation_names_its_pair(clean, rng):
    rows = correlated(rng, 1000, 2, r=0.95).assign(other=rng.normal(size=1000))
    found = Detector(clean=clean).fit(rows).assess(pd.DataFrame({"a": [1.5], "b": [-1.5], "other": [1.0]}))
    first = found.explain(0).iloc[0]
    assert found.table["flag"].item()
    assert (
        found.table["reason"].str.fullmatch(r"a 1.5, expected .* given b -1.5|b -1.5, expected .* given a 1.5").item()
    )
    # The true conditional is normal with mean 0.95 times the other value, and deviation 0.312.
    assert (first["expected"], first["high"] - first["low"]) == pytest.approx((-0.95 * first["seen"], 1.22), abs=0.12)
