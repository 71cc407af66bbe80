"""How probable it is that a machine is out of control now, or that a batch is anomalous as a whole."""

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtr

from bayesad.monitoring.running import Answers

# A row's surprise is minus the log of its p-value. It counts up to this, so that one spike does not decide.
MAX_SURPRISE = 20.0
DOF = 5.0
MIN_GROUPS = 6
MIN_SPREAD = 0.1
# An anomalous one's log mean surprise lies this far above the usual, give or take the second figure.
EXCESS = 1.0
EXCESS_SPREAD = 0.8


def present_states(
    answers: Answers, machine: np.ndarray, p_values: np.ndarray, n_rows: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """By machine, the median `probability` and `p_value` of its last rows, and for each row whether it is among those.

    A machine of a long table is in the state of its worst tag.
    """
    is_latest = np.zeros(len(machine), bool)
    lines = []
    for lane in answers.lanes:
        is_latest[lane.rows[-n_rows:]] = True
        if len(rows := lane.rows[~np.isnan(p_values[lane.rows])][-n_rows:]):
            lines.append((machine[rows[0]], np.median(answers.columns["probability"][rows]), np.median(p_values[rows])))
    by_lane = pd.DataFrame(lines, columns=["machine", "probability", "p_value"]).groupby("machine")
    least = (by_lane["p_value"].min() * by_lane.size()).clip(upper=1)
    return pd.DataFrame({"probability": by_lane["probability"].max(), "p_value": least}, dtype=float), is_latest


def log_mean_surprise(p_values: np.ndarray, groups: np.ndarray) -> pd.DataFrame:
    """By group: that `value`, and the `count` of rows that it rests on."""
    own = pd.Series(np.minimum(-np.log(np.maximum(p_values, 1e-300)), MAX_SURPRISE)).groupby(groups)
    return pd.DataFrame({"value": np.log(own.mean() + 0.3), "count": own.count()})


def usual_surprise(references: list[tuple[np.ndarray, np.ndarray]]) -> tuple[float, float, float]:
    """The centre, spread and length of ordinary groups, from each process's held-out p-values and entities.

    With few entities, stretches of the reference stand in for them.
    """
    parts = [
        log_mean_surprise(p, entity if entity.max() + 1 >= MIN_GROUPS else np.arange(len(p)) * 2 * MIN_GROUPS // len(p))
        for p, entity in references
    ]
    table = pd.concat(parts).dropna()
    middle, high = table["value"].quantile([0.5, 0.84])
    return float(middle), float(max(high - middle, MIN_SPREAD)), float(table["count"].median())


def verdicts(surprise: pd.DataFrame, usual: tuple[float, float, float], prior_rate: float) -> pd.DataFrame:
    """`probability` and `p_value`. A short group varies more than the reference's did, and a long one no less."""
    centre, spread, length = usual
    scale = spread * np.sqrt(np.maximum(length / surprise["count"], 1))
    excess = surprise["value"] - centre
    t = excess / scale
    wider = np.hypot(scale, EXCESS_SPREAD)
    log_ratio = (DOF + 1) / 2 * np.log1p(t.clip(lower=0) ** 2 / DOF) - (
        (excess - EXCESS).clip(upper=0) / wider
    ) ** 2 / 2
    return pd.DataFrame(
        {"probability": expit(log_ratio + np.log(scale / wider) + logit(prior_rate)), "p_value": stdtr(DOF, -t)}
    )
