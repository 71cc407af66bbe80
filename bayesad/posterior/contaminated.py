"""Calibration from a table that holds its own anomalies, and how a new batch updates it."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import logit

from bayesad.posterior.p_values import NullDistribution
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.records import saved_as
from bayesad.stats.sampling.smc import systematic_sample
from bayesad.stats.two_groups import NEARLY_ZERO


@saved_as("calibration/contaminated")
@dataclass(frozen=True)
class ContaminatedCalibration:
    """The null distribution and the two-groups posterior, given a fitted table that holds its own anomalies.

    A batch can show more anomalies than that table only among rows whose p-values are below about `remarkable`.
    """

    null: NullDistribution
    posterior: TwoGroupsPosterior
    remarkable: float = 0.015

    @classmethod
    def given(
        cls,
        posterior: TwoGroupsPosterior,
        held_out: np.ndarray,
        rng: np.random.Generator,
        labels: np.ndarray | float = np.nan,
    ) -> Self:
        """Fit the null to `held_out` scores, resampled by their probability of being normal. A label overrides it."""
        order = np.argsort(held_out)
        normal_weights = 1 - np.where(np.isnan(labels), posterior.probability(held_out), labels)[order]
        n_normal = max(round(normal_weights.sum()), 2)
        normal_scores = held_out[order][systematic_sample(normal_weights, n_normal)]
        return cls(NullDistribution.fit(normal_scores, rng), posterior)

    def given_batch(self, counts: np.ndarray, rng: np.random.Generator) -> TwoGroupsPosterior:
        """Return the posterior for a batch that has these `counts` of rows along the grid of scores.

        In each posterior draw the table's odds are multiplied by one unknown factor, which is sampled on a grid given
        the batch. More anomalies can show only as more remarkable rows, so a factor above 1 leaves the other rows'
        odds alone.
        """
        grid = self.posterior.scores
        rates = self.posterior.rates[:, None]
        probabilities = self.posterior.probability_draws()
        # The visibility of a score falls smoothly from 1 to 0 as its p-value passes `remarkable`.
        visibility = 1 / (1 + (self.null.p_value(grid) / self.remarkable) ** 4)
        null_masses = -np.diff(np.r_[1, self.null.p_value((grid[1:] + grid[:-1]) / 2), 0])
        hidden_rates = rates * np.exp(self.posterior.log_ratios) @ (null_masses * (1 - visibility))[:, None]
        visible_rates = np.maximum(rates - hidden_rates, 0.1 * rates)

        def factors(log_factor: np.ndarray, which: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
            """Return the factor on the odds at the grid points `which`, and the change in the mass of anomalies."""
            rise = np.expm1(log_factor)
            is_rise = log_factor > 0
            return 1 + rise * np.where(is_rise, visibility[which], 1), rise * np.where(is_rise, visible_rates, rates)

        # The likelihood is tempered, so that a batch cannot count for more rows than the table has.
        power = self.null.size / (self.null.size + counts.sum())
        is_occupied = counts > 0
        # The candidates are evenly spaced in the log odds of the visible share.
        candidates, spacing = np.linspace(-12, 4, 81, retstep=True)
        shifts = candidates[:, None, None] - logit(visible_rates)
        log_posterior = []
        for candidate, shift in zip(candidates, shifts, strict=True):
            by_point, gain = factors(shift, is_occupied)
            log_density_ratios = np.log1p(probabilities[:, is_occupied] * (by_point - 1) * (1 - 1e-12))
            log_likelihood = log_density_ratios @ counts[is_occupied] - counts.sum() * np.log1p(gain[:, 0])
            # The prior is logistic, and its long tails let a batch differ greatly from the table.
            offset = candidate - np.maximum(logit(visible_rates[:, 0]), -9)
            log_posterior.append(power * log_likelihood - 2 * np.logaddexp(offset, -offset))
        # The Gumbel-max trick samples a candidate for each draw, which is then jittered within its step.
        chosen = (log_posterior + rng.gumbel(size=np.shape(log_posterior))).argmax(axis=0)
        log_factors = shifts[chosen, np.arange(len(rates))] + spacing * rng.uniform(-0.5, 0.5, rates.shape)
        by_point, gain = factors(log_factors, slice(None))
        new_rates = np.clip((rates + gain) / (1 + gain), NEARLY_ZERO, 1 - NEARLY_ZERO)
        curves = np.maximum.accumulate(self.posterior.log_ratios + logit(rates) + np.log(by_point), axis=1)
        return TwoGroupsPosterior(grid, curves - logit(new_rates), new_rates[:, 0], self.posterior.ess)
