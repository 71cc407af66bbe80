"""Other scores that may suit a table better than the default: of one column, and of the whole row."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesad.scorers.mixtures import fit_coarse_and_fine
from bayesad.stats.cells import Cells
from bayesad.stats.mixture.mixture import Components
from bayesad.stats.normal_scores import NormalScores

MAX_COLUMNS = 200
MAX_LEVELS = 30
# A value is common if this many rows have it.
MIN_TIES = 5
# At most this many common values are kept for each column.
N_COMMON = 24


def _common_values(column: np.ndarray) -> np.ndarray:
    """Return (2, N_COMMON) common values and the log of how much commoner each is than the rest, padded with NaN."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    is_kept = (counts >= MIN_TIES) & (np.argsort(np.argsort(-counts, kind="stable")) < N_COMMON)
    usual = np.average(np.log(counts[~is_kept]), weights=counts[~is_kept]) if (~is_kept).any() else 0
    kept = np.array([values[is_kept], np.log(counts[is_kept]) - usual])
    return np.pad(kept, ((0, 0), (0, N_COMMON - kept.shape[1])), constant_values=np.nan)


def drawn_in(values: np.ndarray) -> np.ndarray:
    """Return scaled values with the far ones compressed by asinh, and 0 for an empty cell."""
    return 1.5 * np.arcsinh(np.clip(np.nan_to_num(values), -30, 30) / 1.5)


@dataclass(frozen=True)
class Candidates:
    """Standardised features of some `columns`, and of the levels of the categories.

    Attributes
    ----------
    common : (d, 2, k) each column's common values, and how common they are
    on_values, on_ranks : mixtures of the cells, and of their normal scores
    row_ranks : the normal scores of the whole row's scores
    centres, units : the mean and standard deviation by which each feature is standardised
    bands, band_width : the centres and width of Gaussian bumps along a column's normal scores
    """

    columns: np.ndarray
    n_levels: tuple[int, ...]
    normal_scores: NormalScores
    common: np.ndarray
    on_values: tuple[Components, ...]
    on_ranks: tuple[Components, ...]
    row_ranks: NormalScores | None = None
    centres: np.ndarray | None = None
    units: np.ndarray | None = None
    bands: tuple[float, ...] = (-1.0, -0.35, 0.35, 1.0)
    band_width: float = 0.55

    @staticmethod
    def _clipped_columns(cells: Cells, columns: np.ndarray) -> Cells:
        return Cells.of_numbers(np.clip(np.nan_to_num(cells.values[:, columns]), -30, 30), steps=cells.steps[columns])

    @classmethod
    def fit(cls, cells: Cells, scores: np.ndarray, rng: np.random.Generator) -> Self:
        columns = np.sort(rng.permutation(cells.n_numbers)[:MAX_COLUMNS])
        numbers = cls._clipped_columns(cells, columns)
        normal_scores = NormalScores.fit(numbers)
        common = np.reshape([_common_values(column) for column in numbers.values.T], (-1, 2, N_COMMON))
        on_values = fit_coarse_and_fine(numbers, rng) if len(columns) else ()
        on_ranks = fit_coarse_and_fine(normal_scores.apply(numbers), rng) if len(columns) else ()
        n_levels = tuple(min(size, MAX_LEVELS) for size in cells.n_levels[:MAX_COLUMNS])
        candidates = cls(columns, n_levels, normal_scores, common, on_values, on_ranks)
        row_scores = candidates.blocks(cells, scores)[-1]
        candidates = replace(candidates, row_ranks=NormalScores.fit(Cells.of_numbers(row_scores)))
        features = np.hstack(candidates.blocks(cells, scores))
        return replace(candidates, centres=features.mean(axis=0), units=np.maximum(features.std(axis=0), 0.2))

    def blocks(self, cells: Cells, scores: np.ndarray) -> list[np.ndarray]:
        """Return the unstandardised features, in a block for each kind of candidate.

        The kinds are a column's signed value or level, its distance from its centre, its rarity, its band, and scores
        of the whole row. The very last feature is the first score.
        """
        numbers = self._clipped_columns(cells, self.columns)
        ranks = self.normal_scores.apply(numbers)
        z = np.clip(ranks.values, -4, 4)
        compressed = drawn_in(numbers.values)
        levels = [cells.codes[:, [c]] == np.arange(size) for c, size in enumerate(self.n_levels)]
        rarity = -np.nansum((numbers.values[:, :, None] == self.common[:, 0]) * self.common[:, 1], axis=2)
        mixture_scores = [mixture.score(numbers) for mixture in self.on_values]
        mixture_scores += [mixture.score(ranks) for mixture in self.on_ranks]
        row_scores = np.column_stack([*mixture_scores, (z**2).sum(axis=1), np.abs(compressed).sum(axis=1), scores])
        return [
            np.hstack([z, compressed, *levels]),
            np.abs(z),
            rarity,
            np.hstack([np.exp(-(((z - centre) / self.band_width) ** 2)) for centre in self.bands]),
            np.clip(self.row_ranks.of(row_scores), -4, 4) if self.row_ranks else row_scores,
        ]

    def features(self, cells: Cells, scores: np.ndarray) -> np.ndarray:
        return np.clip((np.hstack(self.blocks(cells, scores)) - self.centres) / self.units, -6, 6)
