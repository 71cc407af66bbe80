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
    """`posterior` is given the table that was fitted. A batch adds anomalies only among p-values under `remarkable`."""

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
        """The null counts each row by its probability of being normal."""
        order = np.argsort(held_out)
        normal = 1 - np.where(np.isnan(labels), posterior.probability(held_out), labels)[order]
        return cls(
            NullDistribution.fit(held_out[order][systematic_sample(normal, max(round(normal.sum()), 2))], rng),
            posterior,
        )

    def given_batch(self, counts: np.ndarray, rng: np.random.Generator) -> TwoGroupsPosterior:
        """Each draw expects its own anomalies to recur, times a factor that the batch sets.

        More anomalies can show only as more remarkable rows, so a factor above 1 leaves the other rows' odds alone.
        """
        grid = self.posterior.scores
        rates = self.posterior.rates[:, None]
        chances = self.posterior.probability_draws()
        visible = 1 / (1 + (self.null.p_value(grid) / self.remarkable) ** 4)
        normal = -np.diff(np.r_[1, self.null.p_value((grid[1:] + grid[:-1]) / 2), 0])
        hidden = rates * np.exp(self.posterior.log_ratios) @ (normal * (1 - visible))[:, None]
        seen = np.maximum(rates - hidden, 0.1 * rates)

        def factors(log_factor: np.ndarray, which: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
            """On each point's odds, and the change in the mass of anomalies."""
            rise = np.expm1(log_factor)
            rises = log_factor > 0
            return 1 + rise * np.where(rises, visible[which], 1), rise * np.where(rises, seen, rates)

        power = self.null.size / (self.null.size + counts.sum())
        occupied = counts > 0
        # The candidates are evenly spaced in the log odds of the visible share.
        candidates, spacing = np.linspace(-12, 4, 81, retstep=True)
        shifts = candidates[:, None, None] - logit(seen)
        log_posterior = []
        for candidate, shift in zip(candidates, shifts, strict=True):
            by_point, gain = factors(shift, occupied)
            fit = np.log1p(chances[:, occupied] * (by_point - 1) * (1 - 1e-12)) @ counts[
                occupied
            ] - counts.sum() * np.log1p(gain[:, 0])
            # A logistic prior, whose long tails let a batch differ greatly from the table.
            away = candidate - np.maximum(logit(seen[:, 0]), -9)
            log_posterior.append(power * fit - 2 * np.logaddexp(away, -away))
        chosen = (log_posterior + rng.gumbel(size=np.shape(log_posterior))).argmax(axis=0)
        by_point, gain = factors(
            shifts[chosen, np.arange(len(rates))] + spacing * rng.uniform(-0.5, 0.5, rates.shape), slice(None)
        )
        new_rates = np.clip((rates + gain) / (1 + gain), NEARLY_ZERO, 1 - NEARLY_ZERO)
        curves = np.maximum.accumulate(self.posterior.log_ratios + logit(rates) + np.log(by_point), axis=1)
        return TwoGroupsPosterior(grid, curves - logit(new_rates), new_rates[:, 0], self.posterior.ess)
