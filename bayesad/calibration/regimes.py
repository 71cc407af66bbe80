"""The posterior over the scores of a table that holds its own anomalies.

A table is plain or irregular, and its bulk says which is likelier. In a plain one F0 has a light tail, and what lies
beyond is F1. In an irregular one F0 may be anything, so F1 is known only as a tilt towards high scores, and by the rows
that lie beyond an empty stretch. docs/probabilities.md has the equations.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.special import expit, logit

from bayesad.calibration.gaps import Gaps, axis_gaps
from bayesad.calibration.gaussian_tail import TailPrior, fit_upper_half
from bayesad.calibration.hyperparameters import Features, Hyperparameters, linear
from bayesad.calibration.posterior import (
    N_DRAWS,
    NEARLY_ZERO,
    RatePrior,
    TwoGroupsPosterior,
    count_on_grid,
    log_odds,
    log_rank,
    shares_below,
    with_mean,
)
from bayesad.calibration.shape import Shape
from bayesad.inference.prior_rate import PRIOR_RATE

LOG_EXCESSES = np.r_[np.arange(-1.5, 6, 0.1), np.arange(6, 20, 0.5)]
# Below this probability the plain regime is not worth sampling.
NEGLIGIBLE = 0.002


def plain_probability(prior: Hyperparameters, features: Features) -> Any:
    return expit(linear(prior["regular"], features)) * expit(linear(prior["gaussian"], features))


def score_gap_odds(prior: Hyperparameters, features: Features, regular: Any) -> np.ndarray:
    """Many rows beyond a gap may be a rare mode of an irregular table, but are not the tail of smooth clusters."""
    in_regular, in_other = (expit(linear(prior[part], features)) for part in ("regular_gap", "score_gap"))
    return log_odds(regular * in_regular + (1 - regular) * in_other)


@dataclass(frozen=True)
class ScoreEvidence:
    """What a table's scores say, along a grid of them, before the prior across tables is applied.

    Attributes
    ----------
    shares : (G,) of the rows that are nearest to each point
    outlying, rates, ess : if the table is plain, (draws, G) probabilities, (draws,) shares of anomalies and their ESS
    table_features, tilt_features : of the table's shape, and of each point for the tilt of F1
    beyond, gap_features : (G, gaps) how far each point is across each gap in the scores, and those gaps' features
    """

    grid: np.ndarray
    shares: np.ndarray
    outlying: np.ndarray
    rates: np.ndarray
    ess: float
    table_features: Features
    tilt_features: Features
    beyond: np.ndarray
    gap_features: Features

    @classmethod
    def of(
        cls,
        scores: np.ndarray,
        shape: Shape,
        rate_prior: RatePrior,
        tail_prior: TailPrior,
        rng: np.random.Generator,
        prior: Hyperparameters | None = None,
    ) -> Self:
        """`prior`, if given, only spares the sampling of a regime that it rules out."""
        median = np.median(scores)
        excesses = scores[scores > median] - median
        # The lower quartile keeps the unit small where anomalies are most of the upper half.
        usual = (np.quantile(excesses, [0.25, 0.5]) * [8, 1]).min() if len(excesses) else 0
        unit = max(usual, 0.75 * tail_prior.min_scale, 1e-12 * abs(median), 1e-100)
        below = np.unique(np.quantile(scores, np.linspace(0, 0.5, 11)))
        grid, features = np.r_[below, median + unit * np.exp(LOG_EXCESSES)], shape.regularity()
        outlying, rates, ess = np.zeros((N_DRAWS, len(grid))), np.zeros(N_DRAWS), float(N_DRAWS)
        if prior is None or expit(linear(prior["regular"], features)) > NEGLIGIBLE:
            tail_prior = replace(tail_prior, min_scale=tail_prior.min_scale / unit)
            upper, ess = fit_upper_half(np.log(excesses / unit), rate_prior, tail_prior, rng)
            outlying[:, len(below) :], rates = upper.probabilities(LOG_EXCESSES), upper.rates
        # Only sure anomalies are left out, since a heavy tail that was cut short would pass for a light one.
        is_inlier = np.interp(scores, grid, outlying.mean(axis=0)) < 0.99
        features |= shape.peakedness(is_inlier) | shape.dispersion(is_inlier)

        sizes, places = np.arcsinh((scores - median) / unit), np.arcsinh((grid - median) / unit)
        ranks = log_rank(shares_below(scores, grid))
        columns = np.log(max(shape.residuals.shape[1], 1))
        tilt = {
            "rank": ranks,
            "rank_by_columns": (ranks - 1) * min(columns, np.log(100)),
            "excess": np.clip(places, 0, 5),
        }
        gaps = axis_gaps(sizes, 0, (1,), min_spacing=0.02, outer_share=0.35)[0]
        # The open end counts as a gap of its own for each point past it.
        ends = gaps[np.zeros(np.count_nonzero(places > gaps.inner[0]), int)]
        ends, gaps = replace(ends, outer=places[places > gaps.inner[0]]), gaps[gaps.count > 0]
        crossed = np.clip((places[:, None] - gaps.inner) / (gaps.outer - gaps.inner), 0, 1)
        both = Gaps.joined([gaps, ends])
        # A row's probability is read between two points, so the first one past the highest row stays as that row is.
        beyond = np.hstack([crossed, (places[:, None] == ends.outer) & (np.arange(len(ends)) > 0)])
        gap_features = {"width": np.arcsinh(both.log_width), "count": np.log(np.maximum(both.count, 1))}
        # The more rows lie beyond a wide gap, the less a smooth tail can have left it empty.
        gap_features["wide_count"] = gap_features["count"] * np.clip(both.log_width, 0, 1.5)
        return cls(
            grid, count_on_grid(grid, scores) / len(scores), outlying, rates, ess, features, tilt, beyond, gap_features
        )

    def posterior(self, prior: Hyperparameters, rate_prior: RatePrior, rng: np.random.Generator) -> TwoGroupsPosterior:
        plain = plain_probability(prior, self.table_features) * self.outlying.any()
        is_plain = (rng.permutation(N_DRAWS) + 0.5) / N_DRAWS < plain
        tilt = linear(prior["hidden"], self.tilt_features) + logit(rate_prior.mean) - logit(PRIOR_RATE)
        # The scores of an irregular table cannot tell its p, which keeps the spread of its prior.
        spread = logit(rate_prior.from_normal(rng.standard_normal((N_DRAWS, 1))))
        hidden = with_mean(np.broadcast_to(spread, self.outlying.shape), expit(tilt))
        within = np.where(is_plain[:, None], self.outlying, expit(hidden))
        rates = np.where(is_plain, self.rates, within @ self.shares)

        odds = score_gap_odds(prior, self.gap_features, expit(linear(prior["regular"], self.table_features)))
        clear = np.exp(-self.beyond @ np.logaddexp(0, odds))
        mean = 1 - (1 - plain * self.outlying.mean(axis=0) - (1 - plain) * expit(tilt)) * clear
        rates = np.clip(rates + (1 - within) * (1 - clear) @ self.shares, NEARLY_ZERO, 1 - NEARLY_ZERO)
        curves = with_mean(log_odds(1 - (1 - within) * clear), np.maximum.accumulate(mean))
        return TwoGroupsPosterior(self.grid, curves - logit(rates)[:, None], rates, self.ess)
