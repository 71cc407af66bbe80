"""How probable it is that a machine is out of control now, or that a batch is anomalous as a whole."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtr

from bayesad.monitoring.running import Answers
from bayesad.stats.student import student_log_kernel

# A row's surprise is minus the log of its p-value. It counts up to this, so that one spike does not decide.
MAX_SURPRISE = 20.0
# An ordinary group's log mean surprise is Student-t, with these degrees of freedom.
DOF = 5.0
MIN_GROUPS = 6
MIN_SPREAD = 0.1
# An anomalous group's lies EXCESS above the usual, with the standard deviation EXCESS_SPREAD.
EXCESS = 1.0
EXCESS_SPREAD = 0.8


def present_states(
    answers: Answers, machine: np.ndarray, p_values: np.ndarray, n_rows: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return each machine's median `probability` and `p_value` over its last `n_rows`, and a mask of those rows.

    A machine of a long table is in the state of its worst tag, with a Bonferroni correction of the p-value.
    """
    is_latest = np.zeros(len(machine), bool)
    lines = []
    for lane in answers.lanes:
        is_latest[lane.rows[-n_rows:]] = True
        rows = lane.rows[~np.isnan(p_values[lane.rows])][-n_rows:]
        if len(rows):
            lines.append((machine[rows[0]], np.median(answers.columns["probability"][rows]), np.median(p_values[rows])))
    by_lane = pd.DataFrame(lines, columns=["machine", "probability", "p_value"]).groupby("machine")
    corrected = (by_lane["p_value"].min() * by_lane.size()).clip(upper=1)
    return pd.DataFrame({"probability": by_lane["probability"].max(), "p_value": corrected}, dtype=float), is_latest


def log_mean_surprise(p_values: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """Return each group's log mean surprise as `value`, and the `count` of rows that it rests on."""
    surprises = pd.Series(np.minimum(-np.log(np.maximum(p_values, 1e-300)), MAX_SURPRISE)).groupby(groups)
    return pd.DataFrame({"value": np.log(surprises.mean() + 0.3), "count": surprises.count()})


def usual_surprise(references: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float, float]:
    """Return the centre and spread of ordinary groups' log mean surprise, and their median number of rows.

    `references` has each process's held-out p-values and their entities. With few entities, blocks of the reference
    stand in for them.
    """
    parts = []
    for p_values, groups in references:
        if groups.max() + 1 < MIN_GROUPS:
            groups = np.arange(len(p_values)) * 2 * MIN_GROUPS // len(p_values)
        parts.append(log_mean_surprise(p_values, groups))
    table = pd.concat(parts).dropna()
    middle, high = table["value"].quantile([0.5, 0.84])
    return float(middle), float(max(high - middle, MIN_SPREAD)), float(table["count"].median())


def verdicts(surprise: pd.DataFrame, usual: tuple[float, float, float], prior_rate: float) -> pd.DataFrame:
    """Return each group's `probability` by a two-groups model, and its `p_value` by the null of `usual_surprise`.

    A short group varies more than the reference's did, and a long one no less.
    """
    centre, spread, length = usual
    scale = spread * np.sqrt(np.maximum(length / surprise["count"], 1))
    excess = surprise["value"] - centre
    t = excess / scale
    wider = np.hypot(scale, EXCESS_SPREAD)
    # Both densities are held flat on their far sides, so that the probability rises with the surprise.
    log_null = student_log_kernel(t.clip(lower=0) ** 2, DOF)
    log_anomalous = -(((excess - EXCESS).clip(upper=0) / wider) ** 2) / 2
    log_odds = log_anomalous - log_null + np.log(scale / wider) + logit(prior_rate)
    return pd.DataFrame({"probability": expit(log_odds), "p_value": stdtr(DOF, -t)})
