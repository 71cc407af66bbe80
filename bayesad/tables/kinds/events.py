"""A log with one event in each row, judged by the code length of each event given those before it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesad.files.parsing.dates import read_times
from bayesad.files.parsing.numbers import as_text
from bayesad.records import saved_as
from bayesad.tables.kinds.base import Learning
from bayesad.tables.kinds.levels import level_keys
from bayesad.tables.kinds.ngrams import NGrams, Symbols
from bayesad.tables.kinds.oddness import Oddness, require_cells

MAX_EVENTS = 500_000
# A column is a sequence if knowing the last events saves this share of its bits.
MIN_SAVING = 0.1


@dataclass(frozen=True)
class EventModel:
    """An n-gram model of the normal events in a log.

    `events` holds them as positions in `names`, and `lengths` the number in each session. `session` and `time` name
    columns. One count is subtracted from every n-gram, so that a fitted event does not vouch for itself.
    """

    names: tuple[str, ...]
    events: np.ndarray
    lengths: np.ndarray
    session: Hashable | None
    time: Hashable | None
    order: int = 4
    discount: float = 0.75

    @staticmethod
    def _sequences(
        table: pd.DataFrame, name: Hashable, session: Hashable | None, time: Hashable | None
    ) -> tuple[np.ndarray, pd.Series, np.ndarray]:
        """Return the rows that have an event, sorted by session and time, their events, and the sessions' lengths."""
        events = level_keys(as_text(table[name])).reset_index(drop=True)
        sessions = (
            np.zeros(len(table), int) if session is None else pd.factorize(table[session], use_na_sentinel=False)[0]
        )
        moments = np.arange(len(table)) if time is None else read_times(table[time]).rank(method="first").to_numpy()
        rows = np.lexsort((moments, sessions))
        rows = rows[events.notna().to_numpy()[rows]]
        return rows, events[rows], np.bincount(sessions[rows])

    @classmethod
    def of(cls, table: pd.DataFrame, name: Hashable, session: Hashable | None, time: Hashable | None) -> Self:
        _, events, lengths = cls._sequences(table[-MAX_EVENTS:], name, session, time)
        codes, names = pd.factorize(events)
        return cls(tuple(names), codes.astype(np.int32), lengths, session, time)

    @classmethod
    def fit(cls, table: pd.DataFrame, name: Hashable, learning: Learning) -> Self:
        """Fit the model with the entities as sessions.

        Without an entity, the sessions are those of the identifier, if any, that gives the shortest code length.
        """
        roles = learning.roles or {}
        entity = learning.entity
        time = next((column for column, role in roles.items() if role == "timestamp"), None)
        keys = [key for key, role in roles.items() if role == "identifier" and table[key].nunique() < len(table) / 2]
        sessions = [None, *keys[:5]] if entity is None else [entity]
        models = (cls.of(table, name, session, time) for session in sessions)
        return min(models, key=lambda model: model.mean_bits)

    @cached_property
    def _ngrams(self) -> NGrams:
        folds = np.ones(len(self.lengths), int)
        symbols = Symbols.of(self.events, self.lengths)
        alphabet = len(self.names) + 1.0
        return NGrams.fit(symbols, folds, n_folds=1, order=self.order, alphabet=alphabet, discount=self.discount)

    def _bits(self, codes: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        return self._ngrams.bits(Symbols.of(codes, lengths), np.zeros(len(lengths), int), unseen=1.0)

    @cached_property
    def mean_bits(self) -> float:
        return float(self._bits(self.events, self.lengths).mean())

    @property
    def is_sequence(self) -> bool:
        """Whether the preceding events help to predict the next, compared with a unigram model."""
        return self.mean_bits < (1 - MIN_SAVING) * replace(self, order=1).mean_bits

    def _read(self, table: pd.DataFrame, name: Hashable) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Do what `_sequences` does, with the events as codes. An unknown event gets the code after the last."""
        rows, events, lengths = self._sequences(table, name, self.session, self.time)
        return rows, pd.Index(self.names).get_indexer(events) % (len(self.names) + 1), lengths

    def oddness(self, table: pd.DataFrame, name: Hashable) -> np.ndarray:
        """Return each event's code length, as the z-score that costs as many extra bits under a Gaussian."""
        rows, codes, lengths = self._read(table, name)
        scores = np.full(len(table), np.nan)
        scores[rows] = np.sqrt(2 * np.log(2) * self._bits(codes, lengths))
        return scores

    def reasons(self, table: pd.DataFrame, name: Hashable) -> Callable[[int], str]:
        """Return a function that describes a row's event, those before it, and the one that was expected."""
        rows, codes, lengths = self._read(table, name)
        places = np.zeros(len(table), int)
        candidates = np.arange(len(self.names))
        written = as_text(table[name]).to_numpy()
        places[rows] = np.arange(len(rows))
        n_before = np.minimum(Symbols.of(codes, lengths).place, self.order - 1)

        @cache
        def likeliest(*before: int) -> str:
            continuations = np.c_[np.tile(np.array(before, int), (len(candidates), 1)), candidates]
            bits = self._bits(continuations.ravel(), np.full(len(candidates), continuations.shape[1]))
            return self.names[bits.reshape(continuations.shape)[:, -1].argmin()]

        def reason(row: int) -> str:
            before = slice(places[row] - n_before[places[row]], places[row])
            previous = written[rows[before][-2:]]
            where = f"after {', '.join(previous)}" if len(previous) else "at the start"
            return f"{written[row]} {where}, expected {likeliest(*codes[before].tolist())}"

        return reason


@saved_as("columns/events")
@dataclass(frozen=True)
class Events(Oddness):
    """Columns of a log's events, each with its `EventModel`."""

    role = "event"
    noun = "events"
    models: tuple[EventModel, ...] = ()

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        for name in self.names:
            require_cells(table[name].count(), name, self.noun)
        return replace(self, models=tuple(EventModel.fit(table, name, learning) for name in self.names))

    @property
    def needed(self) -> tuple[Hashable, ...]:
        others = (name for model in self.models for name in (model.session, model.time) if name is not None)
        return tuple(dict.fromkeys([*self.names, *others]))

    def note(self, place: int) -> str:
        session = self.models[place].session
        return "judged given the events before it" + ("" if session is None else f" with its {session}")

    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        return self.models[place].oddness(table, self.names[place])

    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        return self.models[place].reasons(table, self.names[place])
