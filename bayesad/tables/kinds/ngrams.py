"""Code lengths under interpolated n-gram models, with each fold of the sequences left out in turn."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# An odd multiplier, for a rolling hash in 64 bits.
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Symbols(NamedTuple):
    """Sequences laid end to end: each symbol's code, the number of its sequence, and its position in that sequence."""

    codes: np.ndarray
    sequence: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, lengths: Sequence[int] | np.ndarray) -> Self:
        sequence = np.repeat(np.arange(len(lengths)), lengths)
        starts = np.r_[0, np.cumsum(lengths)]
        place = np.arange(len(codes)) - starts[sequence]
        # The code 0 is kept for the padding before a sequence's start.
        return cls(codes.astype(np.uint64) + np.uint64(1), sequence, place)

    @classmethod
    def of_words(cls, sequences: Iterable[Sequence[str]]) -> Self:
        listed = list(sequences)
        codes = [zlib.crc32(word.encode(errors="replace")) for words in listed for word in words]
        return cls.of(np.array(codes, np.uint64), [len(words) for words in listed])

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> Self:
        code_points = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
        return cls.of(code_points, [len(text) for text in texts])

    def contexts(self, order: int) -> Iterable[np.ndarray]:
        """Yield the hash of each symbol's last 0, 1, ... `order` − 1 predecessors."""
        context = np.zeros(len(self.codes), np.uint64)
        for lag in range(1, order + 1):
            yield context
            context = (context + np.where(self.place >= lag, np.roll(self.codes, lag), 0)) * _MIX + np.uint64(lag)
            context ^= context >> np.uint64(29)


class _Table(NamedTuple):
    """Sorted keys, and their (keys + 1, folds) counts with each fold left out. The last row is for unknown keys."""

    keys: np.ndarray
    counts: np.ndarray

    def at(self, keys: np.ndarray, folds: np.ndarray) -> np.ndarray:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.counts[np.where(self.keys[places] == keys, places, -1), folds]


def _summed_by_context(counts: np.ndarray, contexts: np.ndarray, context_of_gram: np.ndarray) -> _Table:
    """Add up the (n-grams + 1, folds) counts over the n-grams that share a context."""
    sums = [np.bincount(context_of_gram, in_fold, len(contexts) + 1) for in_fold in counts[:-1].T]
    return _Table(contexts, np.array(sums, np.float32).T)


@dataclass(frozen=True)
class NGrams:
    """An interpolated n-gram model with absolute discounting.

    For each order, `tables` counts the n-grams, their contexts, and each context's distinct successors.
    """

    tables: tuple[tuple[_Table, _Table, _Table], ...]
    alphabet: float
    discount: float

    @classmethod
    def fit(
        cls, symbols: Symbols, folds: np.ndarray, n_folds: int, order: int, alphabet: float, discount: float
    ) -> Self:
        """Count the n-grams. `folds` has each sequence's fold, and one in fold `n_folds` is never left out."""
        tables = []
        fold = folds[symbols.sequence]
        for context in symbols.contexts(order):
            grams, first, places = np.unique(context * _MIX + symbols.codes, return_index=True, return_inverse=True)
            n_columns = n_folds + 1
            flat = np.bincount(places * n_columns + fold, minlength=(len(grams) + 1) * n_columns)
            by_fold = flat.reshape(-1, n_columns)
            counts = (by_fold.sum(axis=1, keepdims=True) - by_fold[:, :-1]).astype(np.float32)
            contexts, context_of_gram = np.unique(context[first], return_inverse=True)
            totals = _summed_by_context(counts, contexts, context_of_gram)
            successors = _summed_by_context(counts > 0, contexts, context_of_gram)
            tables.append((_Table(grams, counts), totals, successors))
        return cls(tuple(tables), alphabet, discount)

    def bits(self, symbols: Symbols, folds: np.ndarray, unseen: float = 0.0) -> np.ndarray:
        """Return each symbol's code length in bits, under the model without its sequence's fold.

        `unseen` is subtracted from the counts. Give 1 to leave out a symbol that was itself counted.
        """
        probabilities = np.full(len(symbols.codes), 1 / self.alphabet)
        fold = folds[symbols.sequence]
        for context, (grams, totals, successors) in zip(symbols.contexts(len(self.tables)), self.tables, strict=True):
            count = grams.at(context * _MIX + symbols.codes, fold) - unseen
            total = totals.at(context, fold) - unseen
            backoff = self.discount * successors.at(context, fold) * probabilities
            interpolated = (np.maximum(count - self.discount, 0) + backoff) / np.maximum(total, 1)
            probabilities = np.where(total > 0, np.minimum(interpolated, 1), probabilities)
        return -np.log2(probabilities)
