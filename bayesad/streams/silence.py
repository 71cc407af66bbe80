"""Finding a tag of a long table that stops sending.

Such a tag has no line on which to alarm, so the alarm goes on the other tag's line at which its silence is noticed.
"""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from bayesad.compiling import compiled
from bayesad.streams.certain_faults import allowed_silence

# The rows of an entity's (3, tags) state: the lines since a tag last sent, the time then, and whether it is silent.
LINES, SECONDS, IS_SILENT = range(3)


class Notice(NamedTuple):
    """The news, at a `row` of the table, that a `tag` has fallen silent or has sent again.

    It last sent `lines` lines ago, at the time `since`.
    """

    row: int
    tag: int
    entity: str
    is_silent: bool
    lines: int
    since: float


class Patience(NamedTuple):
    """For each tag, the `lines` of other tags and the `seconds` that must both pass before it counts as silent.

    The lines keep a gap in the whole export from counting, and the seconds a burst from another tag.
    """

    lines: np.ndarray
    seconds: np.ndarray

    @classmethod
    def fit(cls, tags: np.ndarray, entity: np.ndarray, seconds: np.ndarray, steps: np.ndarray) -> Self:
        """Fit to lines in time order, given the tags' usual `steps`. A line of no known tag has -1 in `tags`."""
        lines = pd.DataFrame({"lines": pd.Series(entity).groupby(entity).cumcount(), "seconds": seconds})
        gaps = lines.groupby([entity, tags]).diff()
        if np.isnan(seconds).all():
            # Without times the lines may be in order of tag, and the longest silences are then at the ends.
            by_entity = lines.groupby(entity)
            by_tag = lines.groupby([entity, tags])
            for end in "min", "max":
                gaps = np.fmax(gaps, (by_tag.transform(end) - by_entity.transform(end)).abs())
        longest = gaps.groupby(tags).max().reindex(range(len(steps))).fillna(0)
        return cls(
            lines=allowed_silence(longest["lines"].to_numpy()), seconds=3 * longest["seconds"].to_numpy() + 3 * steps
        )

    def initial_state(self, expects_all_tags: bool) -> np.ndarray:
        """Return a new entity's state. One machine of several may lack some tags, so it misses only those it sent."""
        state = np.zeros((3, len(self.lines)))
        state[LINES] = 0 if expects_all_tags else -np.inf
        state[SECONDS] = np.nan
        return state


@compiled
def listen(patience: Patience, state: np.ndarray, tags: np.ndarray, seconds: np.ndarray) -> list[tuple]:
    """Advance one entity's state through lines. Returns each `Notice`'s line, tag, `is_silent`, `lines` and `since`."""
    notices = []
    for t in range(len(tags)):
        for tag in range(state.shape[1]):
            if np.isnan(state[SECONDS, tag]):
                state[SECONDS, tag] = seconds[t]
            state[LINES, tag] += 1
            is_late = not seconds[t] - state[SECONDS, tag] <= patience.seconds[tag]
            is_silent = tag != tags[t] and (
                state[IS_SILENT, tag] or (state[LINES, tag] > patience.lines[tag] and is_late)
            )
            if bool(is_silent) != bool(state[IS_SILENT, tag]):
                notices.append((t, tag, bool(is_silent), int(state[LINES, tag]), state[SECONDS, tag]))
                state[IS_SILENT, tag] = is_silent
        if tags[t] >= 0:
            state[LINES, tags[t]] = 0
            state[SECONDS, tags[t]] = seconds[t]
    return notices
