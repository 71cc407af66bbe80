"""The empty stretches in the tail of an axis, and what marks one as the end of the normal values."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np

from bayesad.io.records import saved_as

# Gaps are sought among this share of the rows at each end, and the widest few are kept.
OUTER_SHARE, MAX_GAPS = 0.2, 6
# The spacing inside a gap is the mean excess of this many distinct values: the scale of an exponential tail.
WINDOW = 30
MAX_DIGITS = 7


@saved_as("gaps")
@dataclass(frozen=True)
class Gaps:
    """Some gaps, as arrays. Values are multiplied by `side`, 1 or -1, so that outward is upward.

    Attributes
    ----------
    inner, outer : the values on either side
    spacing : what the values inside lead one to expect of the outermost gap
    log_spacing : likewise on a log scale; infinite unless the values inside have one sign
    count : the rows beyond
    ties : the share of the rows inside that equal `inner`, which is then a bound or a spike
    is_whole : whether the values inside are whole numbers
    """

    axis: np.ndarray
    side: np.ndarray
    inner: np.ndarray
    outer: np.ndarray
    spacing: np.ndarray
    log_spacing: np.ndarray
    count: np.ndarray
    ties: np.ndarray
    is_whole: np.ndarray

    def __len__(self) -> int:
        return len(self.axis)

    def __getitem__(self, which: np.ndarray) -> Self:
        return type(self)(*(getattr(self, own.name)[which] for own in fields(self)))

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls(
            *(np.concatenate([getattr(part, own.name) for part in parts] or [np.empty(0, int)]) for own in fields(cls))
        )

    def blurred(self) -> Self:
        """With both values moved a little into the gap and rounded, so that a saved model holds neither."""
        margins = np.where(np.isinf(self.outer), self.spacing, self.outer - self.inner) / 20
        steps = 10 ** np.floor(np.log10(np.maximum(margins, 1e-300)))
        inner, outer = (np.round(own / steps) * steps for own in (self.inner + margins, self.outer - margins))
        inner = np.where(
            self.is_whole & np.isinf(self.outer) & (margins < 1) | (self.inner == 0),
            self.inner,
            np.maximum(inner, self.inner),
        )
        return replace(self, inner=inner, outer=np.minimum(outer, self.outer))

    def on_tails(self, axis: np.ndarray, side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a position in these arrays and a gap on that axis and side. Gaps are in order of their tails."""
        tails, wanted = 2 * self.axis + (self.side < 0), 2 * axis + (side < 0)
        first, last = (np.searchsorted(tails, wanted, own) for own in ("left", "right"))
        entries = np.repeat(np.arange(len(axis)), last - first)
        return entries, np.arange(len(entries)) - (np.cumsum(last - first) - last)[entries]

    @property
    def own_counts(self) -> np.ndarray:
        """The rows beyond each gap, less those beyond a far wider one, which are another matter."""
        own, other = self.on_tails(self.axis, self.side)
        widths, lower = self.outer - self.inner, np.zeros(len(self), int)
        is_wider = (self.count[other] < self.count[own]) & (widths[other] > 5 * widths[own])
        np.maximum.at(lower, own[is_wider], self.count[other[is_wider]])
        return self.count - lower

    @property
    def is_next_count(self) -> np.ndarray:
        """Whether the outer value is just the next whole number up, so that nothing is empty between them."""
        return (self.is_whole > 0) & (self.side > 0) & (self.outer - self.inner == 1)

    @property
    def log_width(self) -> np.ndarray:
        """The log of the width in spacings."""
        return np.log(np.maximum((self.outer - self.inner) / self.spacing, 1e-9))


def resolution(values: np.ndarray) -> float:
    """The largest power of ten of which all the values are multiples."""
    sizes = np.abs(values[values != 0])
    steps = 10.0 ** (np.floor(np.log10(sizes.max() if len(sizes) else 1)) - np.arange(MAX_DIGITS))
    multiples = sizes / steps[:, None]
    return float(steps[np.r_[(np.abs(multiples - multiples.round()) < 1e-6).all(axis=1)[:-1], True].argmax()])


def _mean_excesses(falling: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Of the values from each start over the one at its end. Sums run from the inside, so a wild value spoils none."""
    heights = falling - falling[-1]
    sums = np.r_[0, np.cumsum(heights[::-1])][::-1]
    return np.where(ends > starts, (sums[starts] - sums[ends]) / np.maximum(ends - starts, 1) - heights[ends], 0)


def tail_gaps(
    distinct: np.ndarray, counts: np.ndarray, axis: int, side: int, min_spacing: float, outer_share: float
) -> Gaps:
    """The open end beyond the outermost of some falling `distinct` values, and then the widest gaps among them."""
    beyond = np.r_[0, np.cumsum(counts)[:-1]]
    places = np.flatnonzero(beyond <= max(outer_share * counts.sum(), 1))
    near, ends = distinct[: len(places) + WINDOW + 1], np.minimum(places + WINDOW, len(distinct) - 1)
    spacings = _mean_excesses(near, places, ends)
    if not min_spacing and ends[-1] == places[-1]:
        # With one value inside there is no spacing, but for the step to which the numbers were written.
        spacings[-1] = resolution(distinct[-WINDOW:])
    spacings = np.maximum(spacings, np.maximum(1e-12 * np.abs(near[ends]), max(min_spacing, 1e-300)))
    outer = np.r_[np.inf, near][places]
    # Under an exponential tail the k-th gap has the mean spacing / k (Rényi), so inner ones count for more.
    widths = (outer - near[places]) / spacings * np.sqrt(np.clip(places, 1, WINDOW))
    kept = np.flatnonzero(widths > 0.7)
    kept = kept[widths[kept] >= np.sort(widths[kept])[-MAX_GAPS - 1 :][:1]]
    kept = np.sort(kept[np.argsort(-widths[kept], kind="stable")[: MAX_GAPS + 1]])

    far_end = distinct[np.searchsorted(beyond, 0.9 * counts.sum(), "right") - 1]
    has_one_sign = (near[kept] * far_end >= 0) & (near[kept] != 0)
    logs = np.log(np.where(near == 0, np.abs(near[near != 0]).min(initial=1), np.abs(near)))
    log_spacings = np.where(has_one_sign, np.abs(_mean_excesses(logs, kept, ends[kept])), np.inf)
    is_whole = np.logical_and.accumulate((near == near.round())[::-1])[::-1] & (np.abs(near[-1]) < 1e9)
    tags = np.full(len(kept), axis), np.full(len(kept), side)
    ties = (counts[kept] - 1) / (counts.sum() - beyond[kept])
    return Gaps(*tags, near[kept], outer[kept], spacings[kept], log_spacings, beyond[kept], ties, is_whole[kept])


def axis_gaps(
    values: np.ndarray,
    axis: int,
    sides: tuple[int, ...] = (1, -1),
    min_spacing: float = 0.0,
    outer_share: float = OUTER_SHARE,
) -> list[Gaps]:
    values = np.ascontiguousarray(values)
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    return [
        tail_gaps(side * distinct[::-side], counts[::-side], axis, side, min_spacing, outer_share)
        for side in sides
        if len(counts)
    ]
