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
# This share of the patches, the farthest by Mahalanobis distance, is left out of the principal axes.
ODD_PATCHES = 0.1
_PLACES = [["top left", "top", "top right"], ["left", "centre", "right"], ["bottom left", "bottom", "bottom right"]]


class Likeness(NamedTuple):
    """A photograph, how odd each of its patches is, and the nearest normal photograph with its name."""

    input: np.ndarray
    heat: np.ndarray
    nearest: np.ndarray
    nearest_name: str


class _Comparison(NamedTuple):
    """A photograph's raw scores (whole, worst patches), each patch's distance, and the nearest normal photograph."""

    scores: np.ndarray
    heat: np.ndarray
    nearest: int


def _chunks(cells: Sequence[Any], size: int, white: float | None) -> Iterator[tuple[list[int], list[np.ndarray]]]:
    """Yield, chunk by chunk, the positions and pixels of the photographs that can be read."""
    for start in range(0, len(cells), CHUNK_PHOTOGRAPHS):
        read = {
            place: pixels_of(cells[place], size, white)
            for place in range(start, min(start + CHUNK_PHOTOGRAPHS, len(cells)))
        }
        if kept := {place: pixels for place, pixels in read.items() if pixels is not None}:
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


@dataclass(frozen=True)
class PhotographModel:
    """A nearest-neighbour model of some normal photographs, with their `names`, `thumbnails` and `folds`.

    Attributes
    ----------
    wholes : (n, d) the embeddings of the whole photographs
    projection : (1 + d, k) the patches' mean, and their principal axes
    patches, owners : (m, k) some projected patches, and the photograph of each
    spacings : (m,) each patch's distance from the nearest patch of another fold
    leniency : the share of the matched patch's spacing that is taken off a distance, since some regions vary more
    same_kind : the least centre of the whole's score. Nearer photographs show the same kind of object, however alike
        the normal ones are.
    worst_share : the share of a photograph's patches, the farthest, whose mean distance is its patch score
    handicap : the margin by which the standardised patch score must exceed the whole's to count as much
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
        """Fit the model to a sample of the photographs. Unless they are `clean`, the oddest are then left out."""
        rng = np.random.default_rng(0)
        picks = np.sort(rng.permutation(len(cells))[:MAX_PHOTOGRAPHS])
        cells = [cells[pick] for pick in picks]
        patches_per_photograph = MAX_PATCHES // max(len(picks), 1)
        names = []
        thumbnails = []
        folds = []
        wholes = []
        patches = []
        white = white_of(cells)
        for places, images in _chunks(cells, embedding.image_size, white):
            vectors = unit_length(embedding.of_images(images))
            names += [_name_of(cells[place], picks[place]) for place in places]
            thumbnails += [pixels_of(image, THUMBNAIL) for image in images]
            folds += list(folds_of([image.tobytes() for image in images], cls.n_folds))
            wholes += list(vectors[:, 0])
            patches += [rng.permutation(of_image)[:patches_per_photograph] for of_image in vectors[:, 1:]]
        require_cells(len(names), name, "readable photographs")
        stacked = np.vstack(patches)
        owners = np.repeat(np.arange(len(names)), len(patches[0]))
        axes = _trimmed_axes(stacked)
        projection = np.r_[[stacked.mean(axis=0) @ axes], axes]
        # The spacings and the standard are placeholders, since it takes a model to compute them.
        model = cls(
            embedding=embedding,
            names=tuple(names),
            thumbnails=np.array(thumbnails),
            folds=np.array(folds),
            wholes=np.array(wholes),
            projection=projection,
            patches=(stacked @ axes - projection[0]).astype(np.float16),
            owners=owners,
            spacings=np.zeros(len(owners)),
            standard=Standard(np.zeros(2), np.ones(2)),
            white=white,
        )
        spacings = [model._match(of_image, fold)[0] for of_image, fold in zip(patches, folds, strict=True)]
        model = replace(model, spacings=np.concatenate(spacings))._standardised(cells, clean)
        if clean:
            return model
        oddness = model.oddness(cells)
        oddness = oddness[~np.isnan(oddness)]
        kept = np.flatnonzero(oddness <= np.quantile(oddness, 1 - TRIMMED))
        return model._only(kept)._standardised(cells, clean)

    def _only(self, kept: np.ndarray) -> Self:
        """Return the model of only the photographs at these sorted positions."""
        is_kept = np.isin(self.owners, kept)
        return replace(
            self,
            names=tuple(self.names[place] for place in kept),
            thumbnails=self.thumbnails[kept],
            folds=self.folds[kept],
            wholes=self.wholes[kept],
            patches=self.patches[is_kept],
            spacings=self.spacings[is_kept],
            owners=np.searchsorted(kept, self.owners[is_kept]),
        )

    def _standardised(self, cells: Sequence[Any], clean: bool) -> Self:
        """Return the model with its `standard` fitted to the held-out scores of these photographs."""
        scores = np.array([comparison.scores for comparison in self._compare_all(cells).values()]).T
        centres, units = Standard.fit(scores, clean)
        model = replace(self, standard=Standard(np.maximum(centres, [self.same_kind, -np.inf]), units))
        model._remembered.update(self._remembered)
        return model

    @cached_property
    def _remembered(self) -> dict[bytes, _Comparison]:
        """A cache of comparisons by the digest of the pixels, since a report reads a table several times."""
        return {}

    @cached_property
    def _bank(self) -> tuple[np.ndarray, np.ndarray]:
        """The normal patches in single precision, and half the squared norm of each."""
        patches = self.patches.astype(np.float32)
        return patches, (patches**2).sum(axis=1) / 2

    def _left_out(self, fold: int) -> np.ndarray:
        """Return which normal photographs are in this fold, or none if that would leave no others."""
        return (self.folds == fold) & (self.folds != fold).any()

    def _match(self, patches: np.ndarray, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each patch's distance from the nearest normal patch of another fold, and that patch's position.

        The distance includes the part of the patch that lies outside the principal axes.
        """
        bank, half_square_norms = self._bank
        centre = self.projection[1:] @ self.projection[0]
        closeness = (patches @ self.projection[1:] - self.projection[0]) @ bank.T
        closeness -= np.where(self._left_out(fold)[self.owners], np.inf, half_square_norms)
        nearest = closeness.argmax(axis=1)
        square_distances = ((patches - centre) ** 2).sum(axis=1) - 2 * closeness[np.arange(len(closeness)), nearest]
        return np.sqrt(np.maximum(square_distances, 0)), nearest

    def _compare(self, vectors: np.ndarray, fold: int) -> _Comparison:
        """Compare one photograph's (1 + patches, d) vectors with the normal photographs outside its fold."""
        is_left_out = self._left_out(fold)
        distances = np.where(is_left_out, np.inf, 1 - self.wholes @ vectors[0])
        whole = np.sort(distances)[: min(self.neighbours, np.count_nonzero(~is_left_out))].mean()
        heat, nearest = self._match(vectors[1:], fold)
        heat = heat - self.leniency * self.spacings[nearest]
        n_worst = max(round(self.worst_share * len(heat)), 1)
        worst = np.sort(heat)[-n_worst:].mean()
        side = round(len(heat) ** 0.5)
        scores = np.array([np.sqrt(max(whole, 0)), worst])
        return _Comparison(scores, heat=heat.reshape(side, -1), nearest=int(distances.argmin()))

    def _compare_all(self, cells: Sequence[Any]) -> dict[int, _Comparison]:
        """Return, by position, the comparison of each photograph that can be read."""
        comparisons: dict[int, _Comparison] = {}
        remembered = self._remembered
        for places, images in _chunks(cells, self.embedding.image_size, self.white):
            keys = [hashlib.sha256(image).digest() for image in images]
            if len(remembered) > MAX_REMEMBERED:
                remembered.clear()
            if new := {key: image for key, image in zip(keys, images, strict=True) if key not in remembered}:
                vectors = unit_length(self.embedding.of_images(list(new.values())))
                folds = folds_of([image.tobytes() for image in new.values()], self.n_folds)
                remembered |= zip(new, map(self._compare, vectors, folds), strict=True)
            comparisons |= {place: remembered[key] for place, key in zip(places, keys, strict=True)}
        return comparisons

    def oddness(self, cells: Sequence[Any]) -> np.ndarray:
        """Return a soft maximum of each photograph's two standardised scores, or NaN if it cannot be read."""
        comparisons = self._compare_all(cells)
        oddness = np.full(len(cells), np.nan)
        scores = np.array([comparison.scores for comparison in comparisons.values()]).reshape(-1, 2)
        whole, patch = self.standard.of(scores.T)
        oddness[list(comparisons)] = np.logaddexp(whole, patch - self.handicap) + self.handicap
        return oddness

    def likeness(self, cell: Any) -> Likeness:
        comparisons = self._compare_all([cell])
        if not comparisons:
            raise InputError("This row has no photograph that can be read.")
        heat = (comparisons[0].heat - self.standard.centres[1]) / self.standard.units[1]
        image = np.asarray(pixels_of(cell, self.embedding.image_size, self.white))
        return Likeness(image, heat, self.thumbnails[comparisons[0].nearest], self.names[comparisons[0].nearest])

    def reason(self, cell: Any) -> str:
        comparison = self._compare_all([cell])[0]
        (whole,), (patch,) = self.standard.of(comparison.scores[:, None])
        down, across = (
            np.array(np.unravel_index(comparison.heat.argmax(), comparison.heat.shape)) * 3 // len(comparison.heat)
        )
        words = (
            "is unlike the normal ones as a whole"
            if whole > patch - self.handicap
            else f"has an odd spot at the {_PLACES[down][across]}"
        )
        return f"{words} (the nearest is {self.names[comparison.nearest]})"


@saved_as("columns/photographs")
@dataclass(frozen=True)
class Photographs(Oddness):
    """Columns of photographs, each with its `PhotographModel`. A cell is a path, an array or a Pillow image."""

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
        failed = np.flatnonzero(np.isnan(oddness) & column.notna().to_numpy())
        if not quietly and len(failed):
            named = listing(_name_of(column.iloc[row], row) for row in failed.tolist())
            warn(f"Skipped {counted(len(failed), 'photograph')} that could not be read: {named}. Use JPEG or PNG.")
        return oddness

    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        return lambda row: self.models[place].reason(table[self.names[place]].iloc[row])
