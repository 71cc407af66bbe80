import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from bayesad import InputError
from bayesad.checks.metrics import Outcomes
from bayesad.diagnostics import evaluate


def honest(rng, n):
    stated = rng.beta(0.4, 2, n).clip(1e-4, 1 - 1e-4)
    return (rng.random(n) < stated).astype(int), stated


@given(st.integers(0, 1000), st.integers(1, 4))
def test_measures_equal_those_of_scikit_learn(seed, decimals):
    labels, stated = honest(np.random.default_rng(seed), 300)
    stated = stated.round(decimals).clip(1e-4, 1 - 1e-4)
    ours = Outcomes(labels, stated, stated >= 0.3, stated).measure(np.ones(300))
    theirs = {
        "AUROC": metrics.roc_auc_score(labels, stated),
        "average precision": metrics.average_precision_score(labels, stated),
        "precision": metrics.precision_score(labels, stated >= 0.3),
        "recall": metrics.recall_score(labels, stated >= 0.3),
        "F1": metrics.f1_score(labels, stated >= 0.3),
        "Brier score": metrics.brier_score_loss(labels, stated),
        "Brier skill": metrics.d2_brier_score(labels, stated),
        "log loss": metrics.log_loss(labels, stated),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)
    slope = LogisticRegression(alpha=1e-9).fit(logit(stated)[:, None], labels).coef_.item()
    assert ours["calibration slope"] == pytest.approx(slope, abs=0.01)


@pytest.mark.parametrize("n", [2000, 30_000])
@pytest.mark.slow
def test_the_brier_interval_has_its_closed_form_width(n, rng):
    labels, stated = honest(rng, n)
    brier = evaluate(labels, stated).metrics.loc["probability", "Brier score"]
    assert brier["upper"] - brier["lower"] == pytest.approx(
        2 * 1.645 * np.std((labels - stated) ** 2) / np.sqrt(n), rel=0.2
    )


def test_overconfidence_fails_calibration_and_honesty_seldom_does(rng):
    cases = [honest(rng, 1000) for _ in range(40)]
    assert sum(evaluate(*case).calibration.failed for case in cases) <= 3
    assert all(evaluate(labels, expit(2.5 * logit(stated))).calibration.failed for labels, stated in cases)


def test_costs_net_benefit_and_disagreements_by_hand():
    stated = pd.Series([0.9, 0.6, 0.3, 0.1, 0.5], list("abcde"))
    labels = pd.Series({"a": 1, "b": 0, "c": 1, "d": 0})
    result = evaluate(labels, stated, t2_p_values=[0.001, 0.5, 0.5, 0.001, 0.5], costs=(4, 1))
    assert result.confusion.to_numpy().tolist() == [[2, 0, 1, 1], [1, 1, 1, 1]]
    assert result.by_threshold.iloc[49][["cost", "net_benefit"]].tolist() == pytest.approx([5 / 4, 0])
    assert list(result.disagreements.index) == ["b", "c", "d"]


@pytest.mark.parametrize(
    ("labels", "stated", "cause"),
    [
        ([0, 0], [0.1, 0.2], "Both kinds"),
        ([1, -1], [0.1, 0.2], "'-1'"),
        ([0, 1], [0.1, 7], "between 0 and 1"),
        ([0], [0.1, 0.2], "shape"),
    ],
)
def test_bad_input_gets_its_cause(labels, stated, cause):
    with pytest.raises(InputError, match=cause):
        evaluate(labels, stated)
