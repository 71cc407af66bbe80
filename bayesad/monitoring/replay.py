"""Telling the rows that a restarted stream repeats from new ones.

A row is skipped only if its fingerprint is in the ledger, a file beside the state that grows by one for each row that
is judged. The state says how much of the ledger counts, so the two agree wherever the process is stopped.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from bayesad.errors import warn
from bayesad.files.atomic import sync_folder
from bayesad.files.parsing.dates import as_seconds
from bayesad.monitoring.fitted import FittedMonitor, MonitorState, keys_of
from bayesad.streams.clock import time_order
from bayesad.tables.kinds.fingerprints import DIGEST, digests, new_salt


def ledger_of(state_file: str) -> Path:
    return Path(f"{Path(state_file).resolve()}.judged")


class Replay:
    """The rows that earlier runs judged. Only a row with a date or a count for its time can be known again."""

    def __init__(self, fitted: FittedMonitor, state: MonitorState, ledger: Path) -> None:
        self.fitted = fitted
        self.state = state
        self.ledger = ledger
        self.count = 0
        self._known = np.sort(self._read())
        self._used = np.zeros(len(self._known) + 1, np.int32)
        self._unwritten: list[np.ndarray] = []
        self._ties = 0
        self._previous = np.nan
        self._is_past_unlisted = state.unlisted is None
        self._has_warned = False

    @property
    def _heading(self) -> np.ndarray:
        """The ledger's first entry, which tells it from that of another state."""
        return digests([b""], self.state.salt)

    def _read(self) -> np.ndarray:
        """Return the ledger's fingerprints. If it is missing, short or another state's, start a new one."""
        state = self.state
        entries = np.fromfile(self.ledger, DIGEST, state.n_listed + 1) if self.ledger.exists() else np.empty(0, DIGEST)
        if len(entries) > state.n_listed > 0 and entries[0] == self._heading[0]:
            return entries[1:]
        if state.last_time is not None:
            state.unlisted = state.last_time, state.rows_at_last_time
        state.salt = new_salt()
        state.n_listed = 0
        return entries[:0]

    def _fingerprints(self, table: pd.DataFrame, seconds: np.ndarray) -> np.ndarray:
        """Digest each row's time, entity, tag and values, in single precision so that its format may differ."""
        layout = self.fitted.layout
        form = layout.structure.long
        with np.errstate(over="ignore"):
            values = layout.encode(layout.align(table), quietly=True)[1].astype("<f4")
        values = np.where(np.isnan(values), np.inf, values + 0).astype("<f4")
        entity, entities = keys_of(table, self.fitted.entity)
        tag, tags = keys_of(table, form and form.test)
        rows = zip(seconds.tolist(), entity.tolist(), tag.tolist(), values, strict=True)
        contents = (
            f"{time:.6f}\0{entities[entity_code]}\0{tags[tag_code]}\0".encode() + cells.tobytes()
            for time, entity_code, tag_code, cells in rows
        )
        return digests(contents, self.state.salt)

    def _is_listed(self, fingerprints: np.ndarray) -> np.ndarray:
        """Return which rows are in the ledger. Rows may be equal, and each entry stands for only one of them."""
        first = np.searchsorted(self._known, fingerprints, "left")
        last = np.searchsorted(self._known, fingerprints, "right")
        earlier = pd.Series(fingerprints).groupby(fingerprints).cumcount().to_numpy()
        is_listed = self._used[first] + earlier < last - first
        np.add.at(self._used, first[is_listed], 1)
        return is_listed

    def _is_unlisted(self, seconds: np.ndarray, order: np.ndarray) -> np.ndarray:
        """Return which rows were judged, going by their times alone, if the state lost its ledger or never had one.

        They are the first rows, up to the state's last time when it was without a ledger.
        """
        is_old = np.zeros(len(seconds), bool)
        if self._is_past_unlisted:
            return is_old
        last, n_ties = self.state.unlisted or (-np.inf, 0)
        for row in order[~np.isnan(seconds[order])]:
            self._ties += seconds[row] == last
            if seconds[row] > last or self._ties > n_ties:
                self._is_past_unlisted = True
                break
            is_old[row] = True
        return is_old

    def take(self, table: pd.DataFrame, in_time_order: bool) -> np.ndarray:
        """Return which of the next rows are new. They count as judged once `write` is called and the state saved."""
        times = self.fitted.clock.times(table)
        # Times of day start again at midnight, so they cannot tell one row from another.
        if times is None or times.dtype.kind == "m" or not len(table):
            return np.ones(len(table), bool)
        seconds = as_seconds(times)
        order = time_order(times if in_time_order else None, len(table))
        # A row without a time is known by that of the row before it.
        filled = pd.Series(seconds).ffill().fillna(self._previous).to_numpy()
        fingerprints = self._fingerprints(table, filled)
        self._previous = filled[-1]
        is_listed = self._is_listed(fingerprints) & ~np.isnan(filled)
        is_unlisted = self._is_unlisted(seconds, order) & ~is_listed
        if is_unlisted.any() and not self._has_warned:
            self._has_warned = True
            warn(
                f"The state has judged rows that {self.ledger.name} does not list, so rows up to the last of those are "
                "skipped by their times. Keep that file with the state."
            )
        is_new = ~is_listed & ~is_unlisted
        self.count += int(np.sum(~is_new))
        self._unwritten.append(fingerprints[~is_listed])
        self._note_last(seconds[order][is_new[order]])
        return is_new

    def _note_last(self, seconds: np.ndarray) -> None:
        seconds = seconds[~np.isnan(seconds)]
        if not len(seconds):
            return
        state = self.state
        last = float(seconds[-1])
        earlier_ties = state.rows_at_last_time if last == state.last_time else 0
        state.rows_at_last_time = earlier_ties + int(np.sum(seconds == last))
        state.last_time = last

    def write(self) -> None:
        """Add the rows taken since the last time to the ledger, in place of any that no saved state counts."""
        if not self._unwritten:
            return
        entries = np.concatenate(self._unwritten)
        n_listed = self.state.n_listed
        heading = b"" if n_listed else self._heading.tobytes()
        with self.ledger.open("ab") as file:
            file.truncate(DIGEST.itemsize * (n_listed + 1) if n_listed else 0)
            file.write(heading + entries.tobytes())
            file.flush()
            os.fsync(file.fileno())
        sync_folder(self.ledger.parent)
        self._unwritten.clear()
        self.state.n_listed += len(entries)
