"""Photographs, judged as a whole for an odd object, and patch by patch for a small defect."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.errors import InputError, counted, listing, warn
from bayesad.files.photographs import pixels_of, white_of
from bayesad.records import saved_as
from bayesad.tables.kinds.base import Learning
from bayesad.tables.kinds.embedding import Embedding
from bayesad.tables.kinds.oddness import TRIMMED, Oddness, Standard, folds_of, require_cells, unit_length

MAX_PHOTOGRAPHS = 1000
MAX_PATCHES = 40_000
PATCH_DIMENSIONS = 128
THUMBNAIL = 112
CHUNK_PHOTOGRAPHS = 64
MAX_REMEMBERED = 20_000
# This share of the patches, the farthest by Mahalanobis distance, has no say in the principal axes.
ODD_PATCHES = 0.1
_PLACES = [["top left", "top", "top right"], ["left", "centre", "right"], ["bottom left", "bottom", "bottom right"]]


class Likeness(NamedTuple):
    """A photograph, how odd each of its patches is, and the nearest normal photograph with its name."""

    input: np.ndarray
    heat: np.ndarray
    nearest: np.ndarray
    nearest_name: str


class _Seen(NamedTuple):
    """The raw scores of the whole and of its worst patches; each patch's distance; and the nearest photograph."""

    scores: np.ndarray
    heat: np.ndarray
    nearest: int


def _chunks(cells: Sequence[Any], size: int, white: float | None) -> Iterator[tuple[list[int], list[np.ndarray]]]:
    """The positions and pixels of those that can be read."""
    for start in range(0, len(cells), CHUNK_PHOTOGRAPHS):
        read = {
            place: pixels_of(cells[place], size, white)
            for place in range(start, min(start + CHUNK_PHOTOGRAPHS, len(cells)))
        }
        if kept := {place: own for place, own in read.items() if own is not None}:
            yield list(kept), list(kept.values())


def _name_of(cell: Any, place: int) -> str:
    return Path(cell).name if isinstance(cell, str | os.PathLike) else f"image {place + 1}"


def _trimmed_axes(patches: np.ndarray) -> np.ndarray:
    """The principal axes of the ordinary patches.

    All folds share the axes. If those leant towards a fitted photograph's oddest patches, which decide its score, it
    would score lower than a new one, and p-values would be too small.
    """
    variances, axes = np.linalg.eigh(np.cov(patches.T, dtype=np.float32))
    coordinates = (patches - patches.mean(axis=0)) @ axes
    distances = (coordinates**2 / np.maximum(variances, 1e-6 * variances[-1] + 1e-12)).sum(axis=1)
    ordinary = patches[distances <= np.quantile(distances, 1 - ODD_PATCHES)]
    return np.linalg.eigh(np.cov(ordinary.T, dtype=np.float32))[1][:, ::-1][:, :PATCH_DIMENSIONS]


@saved_as("photograph_model")
@dataclass(frozen=True)
class PhotographModel:
    """A model of some normal photographs, with their `names`, `thumbnails` and `folds`.

    Attributes
    ----------
    wholes : (n, d) their vectors
    projection : (1 + d, k) the patches' mean, and their principal axes
    patches, owners : (m, k) some projected patches, and the photograph of each
    spacings : (m,) each one's distance from the nearest patch of another fold
    leniency : this share of its spacing is forgiven to whatever matches a patch, since some places vary more
    same_kind : a whole within this distance shows the same kind of thing, however alike the normal ones are
    worst_share : of a photograph's patches, whose mean distance is its score
    handicap : patches count only once they are this much odder than the whole
    """

    embedding: Embedding
    names: tuple[str, ...]
    thumbnails: np.ndarray
    folds: np.ndarray
    wholes: np.ndarray
    projection: np.ndarray
    patches: np.ndarray
    owners: np.ndarray
    spacings: np.ndarray
    standard: Standard
    white: float | None
    n_folds: int = 10
    neighbours: int = 5
    worst_share: float = 0.02
    handicap: float = 1.0
    leniency: float = 0.4
    same_kind: float = 0.6

    @classmethod
    def fit(cls, name: object, cells: Sequence[Any], embedding: Embedding, clean: bool) -> Self:
        rng = np.random.default_rng(0)
        picks = np.sort(rng.permutation(len(cells))[:MAX_PHOTOGRAPHS])
        cells = [cells[own] for own in picks]
        each = MAX_PATCHES // max(len(picks), 1)
        names = []
        thumbnails = []
        folds = []
        wholes = []
        patches = []
        white = white_of(cells)
        for places, images in _chunks(cells, embedding.image_size, white):
            vectors = unit_length(embedding.of_images(images))
            names += [_name_of(cells[own], picks[own]) for own in places]
            thumbnails += [pixels_of(own, THUMBNAIL) for own in images]
            folds += list(folds_of([own.tobytes() for own in images], cls.n_folds))
            wholes += list(vectors[:, 0])
            patches += [rng.permutation(own[1:])[:each] for own in vectors]
        require_cells(len(names), name, "readable photographs")
        stacked = np.vstack(patches)
        owners = np.repeat(np.arange(len(names)), len(patches[0]))
        axes = _trimmed_axes(stacked)
        projection = np.r_[[stacked.mean(axis=0) @ axes], axes]
        parts = (
            np.array(thumbnails),
            np.array(folds),
            np.array(wholes),
            projection,
            (stacked @ axes - projection[0]).astype(np.float16),
        )
        own = cls(embedding, tuple(names), *parts, owners, 0.0 * owners, Standard(np.zeros(2), np.ones(2)), white)
        by_owner = zip(patches, folds, strict=True)
        own = replace(own, spacings=np.concatenate([own._match(*each)[0] for each in by_owner]))._scaled(cells, clean)
        if clean:
            return own
        oddness = (oddness := own.oddness(cells))[~np.isnan(oddness)]
        return own._only(np.flatnonzero(oddness <= np.quantile(oddness, 1 - TRIMMED)))._scaled(cells, clean)

    def _only(self, kept: np.ndarray) -> Self:
        arrays: dict[str, Any] = {name: getattr(self, name)[kept] for name in ("thumbnails", "folds", "wholes")}
        is_kept = np.isin(self.owners, kept)
        names = tuple(self.names[own] for own in kept)
        return replace(
            self,
            names=names,
            patches=self.patches[is_kept],
            spacings=self.spacings[is_kept],
            owners=np.searchsorted(kept, self.owners[is_kept]),
            **arrays,
        )

    def _scaled(self, cells: Sequence[Any], clean: bool) -> Self:
        centres, units = Standard.fit(np.array([each.scores for each in self._see(cells).values()]).T, clean)
        own = replace(self, standard=Standard(np.maximum(centres, [self.same_kind, -np.inf]), units))
        own._remembered.update(self._remembered)
        return own

    @cached_property
    def _remembered(self) -> dict[bytes, _Seen]:
        """A table is read several times on its way to a report."""
        return {}

    @cached_property
    def _bank(self) -> tuple[np.ndarray, np.ndarray]:
        return (patches := self.patches.astype(np.float32)), (patches**2).sum(axis=1) / 2

    def _left_out(self, fold: int) -> np.ndarray:
        return (self.folds == fold) & (self.folds != fold).any()

    def _match(self, patches: np.ndarray, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Each patch's distance from the nearest normal one, and which that is. What the axes leave out counts too."""
        bank, halves = self._bank
        centre = self.projection[1:] @ self.projection[0]
        gaps = (patches @ self.projection[1:] - self.projection[0]) @ bank.T
        gaps -= np.where(self._left_out(fold)[self.owners], np.inf, halves)
        nearest = gaps.argmax(axis=1)
        squares = ((patches - centre) ** 2).sum(axis=1) - 2 * gaps[np.arange(len(gaps)), nearest]
        return np.sqrt(np.maximum(squares, 0)), nearest

    def _compare(self, vectors: np.ndarray, fold: int) -> _Seen:
        distances = np.where(is_left_out := self._left_out(fold), np.inf, 1 - self.wholes @ vectors[0])
        whole = np.sort(distances)[: min(self.neighbours, np.count_nonzero(~is_left_out))].mean()
        heat, nearest = self._match(vectors[1:], fold)
        heat = heat - self.leniency * self.spacings[nearest]
        worst = np.sort(heat)[-max(round(self.worst_share * len(heat)), 1) :].mean()
        side = round(len(heat) ** 0.5)
        return _Seen(np.array([np.sqrt(max(whole, 0)), worst]), heat.reshape(side, -1), int(distances.argmin()))

    def _see(self, cells: Sequence[Any]) -> dict[int, _Seen]:
        """By position, those that can be read."""
        seen: dict[int, _Seen] = {}
        remembered = self._remembered
        for places, images in _chunks(cells, self.embedding.image_size, self.white):
            keys = [hashlib.sha256(own).digest() for own in images]
            if len(remembered) > MAX_REMEMBERED:
                remembered.clear()
            if new := {key: own for key, own in zip(keys, images, strict=True) if key not in remembered}:
                vectors = unit_length(self.embedding.of_images(list(new.values())))
                remembered |= zip(
                    new,
                    map(self._compare, vectors, folds_of([own.tobytes() for own in new.values()], self.n_folds)),
                    strict=True,
                )
            seen |= {place: remembered[key] for place, key in zip(places, keys, strict=True)}
        return seen

    def oddness(self, cells: Sequence[Any]) -> np.ndarray:
        seen = self._see(cells)
        out = np.full(len(cells), np.nan)
        whole, patch = self.standard.of(np.array([own.scores for own in seen.values()]).reshape(-1, 2).T)
        out[list(seen)] = np.logaddexp(whole, patch - self.handicap) + self.handicap
        return out

    def likeness(self, cell: Any) -> Likeness:
        if not (seen := self._see([cell])):
            raise InputError("This row has no photograph that can be read.")
        heat = (seen[0].heat - self.standard.centres[1]) / self.standard.units[1]
        image = np.asarray(pixels_of(cell, self.embedding.image_size, self.white))
        return Likeness(image, heat, self.thumbnails[seen[0].nearest], self.names[seen[0].nearest])

    def reason(self, cell: Any) -> str:
        seen = self._see([cell])[0]
        (whole,), (patch,) = self.standard.of(seen.scores[:, None])
        down, across = np.array(np.unravel_index(seen.heat.argmax(), seen.heat.shape)) * 3 // len(seen.heat)
        words = (
            "is unlike the normal ones as a whole"
            if whole > patch - self.handicap
            else f"has an odd spot at the {_PLACES[down][across]}"
        )
        return f"{words} (the nearest is {self.names[seen.nearest]})"


@saved_as("photograph_columns")
@dataclass(frozen=True)
class Photographs(Oddness):
    """A cell is a path, an array or a Pillow image."""

    role = "image"
    noun = "photographs"
    models: tuple[PhotographModel, ...] = ()

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        if not (learning.embedding and learning.embedding.takes_images):
            raise InputError(
                "Photographs need an embedding of images, such as facebook/dinov2-small. Name it with embedding "
                "(--embedding)."
            )
        models = (
            PhotographModel.fit(name, table[name].tolist(), learning.embedding, learning.clean) for name in self.names
        )
        return replace(self, models=tuple(models))

    def note(self, place: int) -> str:
        embedding = self.models[place].embedding
        return f"judged by {embedding.name} at {embedding.revision[:12]}"

    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        column = table[self.names[place]]
        oddness = self.models[place].oddness(column.tolist())
        if not quietly and len(failed := np.flatnonzero(np.isnan(oddness) & column.notna().to_numpy())):
            named = listing(_name_of(column.iloc[own], own) for own in failed.tolist())
            warn(f"Skipped {counted(len(failed), 'photograph')} that could not be read: {named}. Use JPEG or PNG.")
        return oddness

    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        return lambda row: self.models[place].reason(table[self.names[place]].iloc[row])
