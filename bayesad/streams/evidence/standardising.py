"""Standardising each statistic by the reference, and by the stream's own past, which is kept in constant memory."""

from typing import NamedTuple, Self

import numpy as np

from bayesad.compiling import compiled, innermost
from bayesad.randomness import sample_rows
from bayesad.stats.robust.scale import column_quantiles
from bayesad.streams.evidence.statistics import (
    LENGTHS,
    N_SIGNED,
    N_SPREADS,
    N_STATISTICS,
    NAMES,
    STILL,
    WHITE_DEVIATIONS,
)

# The rows of a summary. From WIDTH on each is a pair: for the side above the centre, and for that below. LATEST is the
# largest distance in the current delay, and WAITING that of the last, which has yet to enter the RECORD.
CENTRE = 0
WIDTH = 1
RECORD = 3
WAITING = 5
LATEST = 7
N_ROWS = 9
# The network's inputs are in three blocks, which measure each statistic in the reference's deviations, in the width of
# its own past, and against its record. Each block ends with its mean size.
BLOCK = N_STATISTICS + 1
N_INPUTS = 3 * BLOCK
FROM_REFERENCE = BLOCK - 1
FROM_PAST = 2 * BLOCK - 1
# The quantiles are taken of at most this many rows.
MAX_SAMPLE = 5000
# Statistics that are mostly 0 have no width to be measured in.
_MIN_WIDTHS = WHITE_DEVIATIONS / 100
_MIN_WIDTHS[[STILL, NAMES.index("steps")]] = 2, 4
_ZERO, _ONE, _FOUR, _MAX_INPUT = np.array([0, 1, 4, 12], np.float32)


class ReferenceSummary(NamedTuple):
    """The quantiles and extremes of each channel's statistics in the reference, which fields named `usual` hold.

    Attributes
    ----------
    summaries : (channels, N_ROWS, statistics) their medians; and on each side, the distance that `share` of the rows
        exceed (the width) and the largest distance (the record)
    units : (channels, statistics) their deviations, which are at least those of white noise
    worth : how many rows the summaries rest on. A stream's own past counts for `max_worth` rows at most.
    gain : a width's relative change for a relative change of the share beyond it
    delay : a row counts towards the records after once or twice this many rows, so that an event cannot hide itself
    fading : the factor by which a record decays after each delay
    """

    summaries: np.ndarray
    units: np.ndarray
    worth: float
    max_worth: float = 8000.0
    share: float = 0.02
    gain: float = 0.3
    delay: int = 48
    fading: float = 0.995

    @classmethod
    def fit(cls, statistics: np.ndarray) -> Self:
        """Fit to the (n, channels, statistics) of held-out rows."""
        n, n_channels, _ = statistics.shape
        share = cls._field_defaults["share"]
        sample = statistics[sample_rows(n, MAX_SAMPLE)]
        quantiles = column_quantiles(sample.reshape(len(sample), -1), [share, 0.5, 1 - share])
        low, centre, high = quantiles.reshape(3, n_channels, -1)
        least = np.fmin.reduce(statistics)
        most = np.fmax.reduce(statistics)
        distances = np.array([high - centre, centre - low, most - centre, centre - least])
        # A slow statistic has few independent values in a short reference, which then cannot show its width.
        independent = np.count_nonzero(~np.isnan(statistics), axis=0) / LENGTHS
        centre[independent < 0.5] = np.nan
        floors = np.maximum(2 * WHITE_DEVIATIONS / (1 + independent / 2), _MIN_WIDTHS)
        distances = np.fmax(distances, floors)
        summaries = np.concatenate([centre[None], distances, np.zeros((N_ROWS - WAITING, *centre.shape))])
        units = np.maximum(np.nan_to_num(high - low) / 4.1, WHITE_DEVIATIONS)
        worth = min(float(n), cls._field_defaults["max_worth"])
        return cls(np.ascontiguousarray(summaries.transpose(1, 0, 2), np.float32), units.astype(np.float32), worth)


@innermost
def _compare(values: np.ndarray, centres: np.ndarray, units: np.ndarray, past: np.ndarray, inputs: np.ndarray) -> None:
    """Write one channel's statistics to `inputs`, relative to the reference, their past widths and their records."""
    for k in range(N_STATISTICS):
        inputs[k] = (values[k] - centres[k]) / (units[k] + units[k])
    for block, row in (BLOCK, WIDTH), (2 * BLOCK, RECORD):
        for k in range(N_STATISTICS):
            distance = values[k] - past[CENTRE, k]
            above = past[row, k]
            below = past[row + 1, k]
            inputs[block + k] = distance / (above if distance > 0 else below)


@innermost
def _compress(ratios: np.ndarray) -> None:
    """Transform ratios in place, to grow as the square of a small one and the root of a large one. NaN becomes 0."""
    for k in range(len(ratios)):
        ratio = ratios[k]
        size = _FOUR * (np.sqrt(np.sqrt(_ONE + ratio * ratio)) - _ONE)
        size = size if size < _MAX_INPUT else _MAX_INPUT
        ratios[k] = size if ratio > 0 else -size if ratio < 0 else _ZERO


@innermost
def _learn(values: np.ndarray, past: np.ndarray, rate: np.float32, fall: np.float32, rise: np.float32) -> None:
    """Take one Robbins-Monro step for each quantile, and update the largest distances of the current delay."""
    for k in range(N_STATISTICS):
        distance = values[k] - past[CENTRE, k]
        above = past[WIDTH, k]
        below = past[WIDTH + 1, k]
        is_known = distance == distance
        step = rate * min(above, below)
        past[CENTRE, k] += step if distance > 0 else -step if distance < 0 else _ZERO
        past[WIDTH, k] = max(above * (rise if distance > above else fall if is_known else _ONE), _MIN_WIDTHS[k])
        past[WIDTH + 1, k] = max(below * (rise if -distance > below else fall if is_known else _ONE), _MIN_WIDTHS[k])
        past[LATEST, k] = distance if distance > past[LATEST, k] else past[LATEST, k]
        past[LATEST + 1, k] = -distance if -distance > past[LATEST + 1, k] else past[LATEST + 1, k]


@innermost
def _pass_on_records(usual: ReferenceSummary, past: np.ndarray) -> None:
    """End a delay: fade the records, and let the largest distances of the delay before enter them."""
    for side in range(2):
        for k in range(N_STATISTICS):
            faded = max(past[RECORD + side, k] * usual.fading, past[WIDTH + side, k])
            past[RECORD + side, k] = max(faded, past[WAITING + side, k])
            past[WAITING + side, k] = past[LATEST + side, k]
            past[LATEST + side, k] = 0


@innermost
def _compare_and_learn(
    usual: ReferenceSummary, summaries: np.ndarray, n_seen: int, statistics: np.ndarray, out: np.ndarray
) -> None:
    for t in range(len(out)):
        rate = 1 / min(usual.worth + n_seen + t, usual.max_worth)
        fall = 1 - usual.gain * rate
        rise = 1 + usual.gain * rate * (1 / usual.share - 1)
        is_due = (n_seen + t + 1) % usual.delay == 0
        for j in range(len(summaries)):
            _compare(statistics[t, j], usual.summaries[j, CENTRE], usual.units[j], summaries[j], out[t, j])
            _learn(statistics[t, j], summaries[j], np.float32(0.6 * rate), np.float32(fall), np.float32(rise))
            if is_due:
                _pass_on_records(usual, summaries[j])


@innermost
def _turn_and_pool(out: np.ndarray, is_coarse: np.ndarray) -> None:
    """Make the inputs the same for a stream that is upside down, and end each block with its mean size."""
    d = is_coarse.shape[1]
    for t in range(len(out)):
        for j in range(out.shape[1]):
            inputs = out[t, j]
            # A T² is odd only when it is high, so it is not turned.
            direction = -_ONE if inputs[0] + inputs[1] + inputs[2] < 0 and j < d else _ONE
            for k in range(N_SIGNED):
                inputs[k] *= direction
                inputs[BLOCK + k] = abs(inputs[BLOCK + k])
                inputs[2 * BLOCK + k] = abs(inputs[2 * BLOCK + k])
            if is_coarse[t, j] if j < d else is_coarse[t].any():
                for first in range(N_SIGNED, N_INPUTS, BLOCK):
                    for k in range(first, first + N_SPREADS):
                        inputs[k] = max(inputs[k], _ZERO)
            by_reference = by_past = by_record = _ZERO
            for k in range(N_STATISTICS):
                by_reference += abs(inputs[k])
                by_past += inputs[BLOCK + k] + abs(inputs[BLOCK + k])
                by_record += inputs[2 * BLOCK + k] + abs(inputs[2 * BLOCK + k])
            # In the last two blocks only the inputs above 0 count, and those were added twice.
            inputs[FROM_REFERENCE] = 3 / N_STATISTICS * by_reference
            inputs[FROM_PAST] = 1.5 / N_STATISTICS * by_past
            inputs[-1] = 1.5 / N_STATISTICS * by_record


@compiled
def network_inputs(
    usual: ReferenceSummary, summaries: np.ndarray, n_seen: int, statistics: np.ndarray, is_coarse: np.ndarray
) -> np.ndarray:
    """Advance `summaries`, which have seen `n_seen` rows, and return the (n, channels, inputs).

    The inputs are the same for a stream that is turned upside down. A cell that `is_coarse` cannot be too quiet.
    """
    n, n_channels, _ = statistics.shape
    out = np.zeros((n, n_channels, N_INPUTS), np.float32)
    _compare_and_learn(usual, summaries, n_seen, statistics, out)
    _compress(out.reshape(-1))
    _turn_and_pool(out, is_coarse)
    return out
