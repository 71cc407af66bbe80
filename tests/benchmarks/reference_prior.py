"""Fit the prior of F1 that batches are given after a clean reference, and write it to posterior/alternative.json.

    uv run python -m tests.benchmarks.reference_prior DATA [--cache FOLDER]

Run it after training, whose network shapes the scores. It minimises the log loss of the batches' labels, and never
reads the held-out third of OddBench.
"""

import argparse
import json
import warnings

import numpy as np
from joblib import Memory, Parallel, delayed
from scipy.optimize import minimize
from scipy.special import softmax

from bayesad import Detector
from bayesad.posterior.amortised.simulator import draw_simulated
from bayesad.posterior.constants import fitted_constants
from bayesad.posterior.probabilities import count_on_grid
from bayesad.posterior.reference import Alternative
from bayesad.stats.two_groups import RatePrior
from tests.benchmarks.running import data_folder
from tests.benchmarks.trials import Trial, tables_in, trials_of
from tests.support import ROOT

N_SIMULATED = 300
N_PARTICLES = 1500
WEIGHTS = {"oddbench": 1, "tabular": 4, "simulated": 1}


def _trial(source):
    if not isinstance(source, int):
        return source.parent.name, trials_of(source, 0)["reference"]
    drawn = draw_simulated(np.random.default_rng([3, source]))
    has_cells = drawn.table.notna().any(axis=1).to_numpy()
    rows = drawn.table[has_cells]
    truth = drawn.is_anomaly[has_cells]
    is_known = ~truth & (np.arange(len(rows)) % 2 == 0)
    return "simulated", Trial(rows[~is_known], truth[~is_known], rows[is_known])


def counted_batch(source):
    """A trial's weight, its reference's P(plain) and size, and its normal rows and anomalies at each p-value."""
    kind, trial = _trial(source)
    if len(trial.reference) < 50:
        return None
    with warnings.catch_warnings(action="ignore"):
        detector = Detector(clean=True, n_jobs=1).fit(trial.reference)
    calibration = detector.fitted_.calibration
    scores = -detector.score_samples(trial.rows)
    grid = calibration.posterior.scores
    counts = np.array([count_on_grid(grid, scores[trial.truth == label]) for label in (0, 1)])
    return (
        WEIGHTS[kind],
        detector.fitted_.summary.plain,
        calibration.null.size,
        calibration.null.p_value(grid)[counts.any(0)],
        counts[:, counts.any(0)],
    )


def log_loss(batches, prior):
    """Each batch's posterior is found by weighting the same draws from the prior, so that the loss is smooth."""
    particles = np.random.default_rng(0).standard_normal((N_PARTICLES, 6))
    rates = RatePrior.of_mean(0.05).from_normal(particles[:, -1:])
    losses = []
    for _, plain, size, p_values, counts in batches:
        alternative = Alternative.of(prior, plain)
        anomalous = rates * (alternative.weights(particles) @ alternative.ratios(p_values))
        density = 1 - rates + anomalous
        power = size / (size + counts.sum())
        stated = np.clip(softmax(power * np.log(density) @ counts.sum(0)) @ (anomalous / density), 1e-5, 1 - 1e-5)
        losses.append(-(counts * np.log([1 - stated, stated])).sum() / counts.sum())
    return np.average(losses, weights=[batch[0] for batch in batches])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=data_folder)
    parser.add_argument("--cache", help="a folder that keeps the scores between runs")
    given = parser.parse_args()
    start = fitted_constants("alternative")
    sources = [*tables_in(given.data / "oddbench", "fitting"), *tables_in(given.data / "tabular"), *range(N_SIMULATED)]
    count = Memory(given.cache, verbose=0).cache(counted_batch)
    batches = [batch for batch in Parallel(-1)(delayed(count)(source) for source in sources) if batch]
    # The widths hardly move the loss. A plain table's edges stay close together, so that its anomalies are outlying,
    # as the model without a reference takes them to be.
    names = [("alternative", "edge_mean"), ("alternative", "edge_sd"), ("plain_alternative", "edge_mean")]

    def prior_at(vector):
        values = dict(zip(names, vector.round(2).tolist(), strict=True))
        return {
            part: {name: values.get((part, name), initial) for name, initial in weights.items()}
            for part, weights in start.items()
        }

    origin = np.array([start[part][name] for part, name in names])
    result = minimize(
        lambda vector: log_loss(batches, prior_at(vector)),
        origin,
        method="Nelder-Mead",
        options={"initial_simplex": origin + 0.5 * np.eye(len(origin) + 1, len(origin), -1), "maxfev": 30},
    )
    (ROOT / "bayesad/posterior/alternative.json").write_text(json.dumps(prior_at(result.x), indent=1) + "\n")
    print(f"Log loss: {log_loss(batches, start):.5f} before, and {result.fun:.5f} after")
