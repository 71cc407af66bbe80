import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from bayesad import DataWarning, Detector, InputError, load
from tests.support import contaminated, correlated


def test_a_shifted_column_is_named_first(rng):
    batch = correlated(rng, 400, 10, r=0.7)
    shifted = rng.integers(10, size=400)
    batch += 4 * np.eye(10)[shifted] * rng.choice([-1, 1], (400, 1))
    table = Detector(clean=True).fit(correlated(rng, 1000, 10, r=0.7)).assess(batch, rate=0.05).table
    is_right = table["reason"].str[0] == batch.columns[shifted]
    assert table["flag"].mean() > 0.8 and is_right[table["flag"]].mean() >= 0.95


def test_expected_ranges_hold_95_percent_in_the_users_units(rng):
    def patients(n):
        return pd.DataFrame({"AST": rng.lognormal(3.2, 0.35, n), "ALB": rng.normal(42, 4, n)})

    found = Detector(clean=True).fit(patients(3000)).assess(pd.DataFrame({"AST": [187], "ALB": [41]}, ["Ann"]))
    ast = found.explain("Ann").loc["AST"]
    assert (ast["low"], ast["high"]) == pytest.approx(np.exp(3.2 + 0.35 * np.array([-1.96, 1.96])), rel=0.06)
    assert found.table["reason"]["Ann"].split(";")[0] == f"AST 187, expected {ast['low']:.0f}-{ast['high']:.0f}"
    assert ast["t2_contribution"] == pytest.approx(found.table["t2"]["Ann"], rel=0.01)


def test_cells_that_are_far_out_together_do_not_vouch_for_each_other(rng):
    found = Detector(clean=True).fit(correlated(rng, 1000, 2, r=0.95)).assess(pd.DataFrame({"a": [9], "b": [7]}))
    np.testing.assert_allclose(found.explain(0)[["low", "high"]].to_numpy(float), [[-1.96, 1.96]] * 2, atol=0.2)


def test_labels_of_odd_rows_do_not_bias_p(rng):
    errors = []
    for _ in range(5):
        rows, is_anomaly = contaminated(rng, 1000, 3, 0.04, spread=4)
        picked = Detector().fit(rows).assess().table["score"].nlargest(20).index
        errors.append(
            Detector().fit(rows, labels=pd.Series(is_anomaly)[picked]).assess().contamination.mean() - is_anomaly.mean()
        )
    assert abs(np.mean(errors)) < 0.012


def test_a_few_labels_tell_a_harmless_group_from_a_harmful_one(rng, tmp_path):
    rows = np.r_[rng.normal(size=(900, 3)), rng.normal([7, 0, 0], 1, (40, 3)), rng.normal([0, 7, 0], 1, (40, 3))]
    truth = pd.Series(np.arange(980) >= 940)
    picked = Detector().fit(rows).assess().to_review(20)
    detector = Detector().fit(rows, labels=truth[picked])
    found = detector.assess()
    others = found.table["probability"].drop(picked)
    assert picked.is_unique and len(picked) == 20 and not set(found.to_review(20)) & set(picked)
    assert (found.table["probability"][picked] == truth[picked]).all()
    assert others.loc[900:939].mean() < 0.5 < others.loc[940:].mean()
    detector.save(tmp_path / "a")
    np.testing.assert_array_equal(load(tmp_path / "a").anomaly_probability(rows), detector.anomaly_probability(rows))


@pytest.mark.parametrize("clean", [False, True])
def test_many_labels_match_a_classifier_and_still_catch_a_new_kind(clean, rng):
    def table(n):
        is_anomaly = rng.random(n) < 0.08
        return rng.normal(size=(n, 6)) + np.outer(is_anomaly, [1.2, -1.2, 0, 0, 0, 0]), is_anomaly

    rows, labels = table(2500)
    new, truth = table(4000)
    detector = Detector(clean=clean).fit(rows, labels=labels)
    classifier = LogisticRegression(class_weight="balanced").fit(rows, labels)
    assert (
        roc_auc_score(truth, -detector.score_samples(new))
        > roc_auc_score(truth, classifier.decision_function(new)) - 0.01
    )
    assert detector.anomaly_probability([[-9, 9, 0, 0, 9, 0]]).item() > 0.5


def test_labels_of_a_batch_move_its_probabilities_and_not_its_scores(rng):
    detector = Detector(clean=True).fit(rng.normal(size=(500, 2)))
    batch = 1.6 * rng.normal(size=(400, 2))
    before = detector.assess(batch)
    after = detector.assess(batch, labels=pd.Series(0, before.to_review(30)))
    assert after.contamination.mean() < 0.6 * before.contamination.mean()
    assert after.table["score"].equals(before.table["score"])


def test_an_empty_list_says_why(rng):
    rows = rng.normal(size=(100, 2))
    assert "most suspect row has a probability of 0.0" in Detector().fit(rows).assess().flag(fdr=0.1).attrs["why_empty"]
    with pytest.warns(DataWarning, match="every row has a label"):
        assert Detector().fit(rows, labels=np.zeros(100)).assess().to_review(5).empty


@pytest.mark.parametrize(
    ("labels", "cause"), [({500: 1}, "lacks: 500"), ({3: "maybe"}, "'maybe'"), ([0, 1], "one per row")]
)
def test_bad_labels_get_their_cause(labels, cause, rng):
    with pytest.raises(InputError, match=cause):
        Detector().fit(rng.normal(size=(20, 2)), labels=labels)
