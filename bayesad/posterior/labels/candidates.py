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
# A value is common if this many rows have it, and so many are kept for each column.
MIN_TIES = 5
N_COMMON = 24


def _common_values(column: np.ndarray) -> np.ndarray:
    """The (2, N_COMMON) values, padded with NaN, and the log of how much commoner each is than the rest."""
    values, counts = np.unique(column[~np.isnan(column)], return_counts=True)
    is_kept = (counts >= MIN_TIES) & (np.argsort(np.argsort(-counts, kind="stable")) < N_COMMON)
    usual = np.average(np.log(counts[~is_kept]), weights=counts[~is_kept]) if (~is_kept).any() else 0
    kept = np.array([values[is_kept], np.log(counts[is_kept]) - usual])
    return np.pad(kept, ((0, 0), (0, N_COMMON - kept.shape[1])), constant_values=np.nan)


def drawn_in(values: np.ndarray) -> np.ndarray:
    """Scaled values with the far ones brought nearer, and 0 for an empty cell."""
    return 1.5 * np.arcsinh(np.clip(np.nan_to_num(values), -30, 30) / 1.5)


@dataclass(frozen=True)
class Candidates:
    """Standardised features of some `columns`, and of the levels of the categories.

    Attributes
    ----------
    common : (d, 2, k) each column's common values, and how common they are
    on_values, on_ranks : mixtures of the cells, and of their normal scores
    row_ranks : the normal scores of the whole row's scores
    bands, band_width : bumps along a column's normal scores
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
    def _view(cells: Cells, columns: np.ndarray) -> Cells:
        return Cells.of_numbers(np.clip(np.nan_to_num(cells.values[:, columns]), -30, 30), steps=cells.steps[columns])

    @classmethod
    def fit(cls, cells: Cells, scores: np.ndarray, rng: np.random.Generator) -> Self:
        columns = np.sort(rng.permutation(cells.n_numbers)[:MAX_COLUMNS])
        view = cls._view(cells, columns)
        normal_scores = NormalScores.fit(view)
        common = np.reshape([_common_values(own) for own in view.values.T], (-1, 2, N_COMMON))
        mixtures = [fit_coarse_and_fine(own, rng) if len(columns) else () for own in (view, normal_scores.apply(view))]
        n_levels = tuple(min(size, MAX_LEVELS) for size in cells.n_levels[:MAX_COLUMNS])
        own = cls(columns, n_levels, normal_scores, common, mixtures[0], mixtures[1])
        own = replace(own, row_ranks=NormalScores.fit(Cells.of_numbers(own.blocks(cells, scores)[-1])))
        features = np.hstack(own.blocks(cells, scores))
        return replace(own, centres=features.mean(axis=0), units=np.maximum(features.std(axis=0), 0.2))

    def blocks(self, cells: Cells, scores: np.ndarray) -> list[np.ndarray]:
        """By kind: signed, far, rare, in a band, and of the whole row. The very last is the first score's own."""
        view = self._view(cells, self.columns)
        ranks = self.normal_scores.apply(view)
        z = np.clip(ranks.values, -4, 4)
        near = drawn_in(view.values)
        levels = [cells.codes[:, [c]] == np.arange(size) for c, size in enumerate(self.n_levels)]
        rarity = -np.nansum((view.values[:, :, None] == self.common[:, 0]) * self.common[:, 1], axis=2)
        by_row = [own.score(view) for own in self.on_values] + [own.score(ranks) for own in self.on_ranks]
        rows = np.column_stack([*by_row, (z**2).sum(axis=1), np.abs(near).sum(axis=1), scores])
        return [
            np.hstack([z, near, *levels]),
            np.abs(z),
            rarity,
            np.hstack([np.exp(-(((z - centre) / self.band_width) ** 2)) for centre in self.bands]),
            np.clip(self.row_ranks.of(rows), -4, 4) if self.row_ranks else rows,
        ]

    def features(self, cells: Cells, scores: np.ndarray) -> np.ndarray:
        return np.clip((np.hstack(self.blocks(cells, scores)) - self.centres) / self.units, -6, 6)
