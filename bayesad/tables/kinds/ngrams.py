"""Code lengths under interpolated n-gram models, with each fold of the sequences left out in turn."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

# An odd multiplier, for a rolling hash in 64 bits.
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Symbols(NamedTuple):
    """Sequences laid end to end: each symbol's code, the number of its sequence, and its place in that."""

    codes: np.ndarray
    sequence: np.ndarray
    place: np.ndarray

    @classmethod
    def of(cls, codes: np.ndarray, lengths: Sequence[int] | np.ndarray) -> Self:
        sequence = np.repeat(np.arange(len(lengths)), lengths)
        return cls(
            codes.astype(np.uint64) + np.uint64(1),
            sequence,
            np.arange(len(codes)) - np.r_[0, np.cumsum(lengths)][sequence],
        )

    @classmethod
    def of_words(cls, sequences: Iterable[Sequence[str]]) -> Self:
        listed = list(sequences)
        codes = [zlib.crc32(word.encode(errors="replace")) for own in listed for word in own]
        return cls.of(np.array(codes, np.uint64), [len(own) for own in listed])

    @classmethod
    def of_characters(cls, texts: Sequence[str]) -> Self:
        return cls.of(
            np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32), [len(own) for own in texts]
        )

    def contexts(self, order: int) -> Iterable[np.ndarray]:
        """The hash of each symbol's last 0, 1, ... `order` − 1 predecessors."""
        context = np.zeros(len(self.codes), np.uint64)
        for lag in range(1, order + 1):
            yield context
            context = (context + np.where(self.place >= lag, np.roll(self.codes, lag), 0)) * _MIX + np.uint64(lag)
            context ^= context >> np.uint64(29)


class _Table(NamedTuple):
    """Sorted keys, and their (keys + 1, folds) counts without each fold. The last row is for an unknown key."""

    keys: np.ndarray
    counts: np.ndarray

    def at(self, keys: np.ndarray, folds: np.ndarray) -> np.ndarray:
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return self.counts[np.where(self.keys[places] == keys, places, -1), folds]


@dataclass(frozen=True)
class NGrams:
    """Absolute discounting. By order: the counts of n-grams, of contexts, and of contexts' different successors."""

    tables: tuple[tuple[_Table, _Table, _Table], ...]
    alphabet: float
    discount: float

    @classmethod
    def fit(
        cls, symbols: Symbols, folds: np.ndarray, n_folds: int, order: int, alphabet: float, discount: float
    ) -> Self:
        """`folds` is by sequence. One whose fold is `n_folds` is never left out."""
        tables = []
        fold = folds[symbols.sequence]
        for context in symbols.contexts(order):
            grams, first, places = np.unique(context * _MIX + symbols.codes, return_index=True, return_inverse=True)
            counts = np.bincount(places * (n_folds + 1) + fold, minlength=(len(grams) + 1) * (n_folds + 1)).reshape(
                -1, n_folds + 1
            )
            counts = (counts.sum(axis=1, keepdims=True) - counts[:, :-1]).astype(np.float32)
            contexts, owners = np.unique(context[first], return_inverse=True)
            sums = (
                np.array([np.bincount(owners, own, len(contexts) + 1) for own in each[:-1].T], np.float32).T
                for each in (counts, counts > 0)
            )
            tables.append((_Table(grams, counts), _Table(contexts, next(sums)), _Table(contexts, next(sums))))
        return cls(tuple(tables), alphabet, discount)

    def bits(self, symbols: Symbols, folds: np.ndarray, unseen: float = 0.0) -> np.ndarray:
        """For each symbol. Counts are lowered by `unseen`, which is 1 to leave out a symbol that was itself counted."""
        chances = np.full(len(symbols.codes), 1 / self.alphabet)
        fold = folds[symbols.sequence]
        for context, (grams, totals, kinds) in zip(symbols.contexts(len(self.tables)), self.tables, strict=True):
            own = grams.at(context * _MIX + symbols.codes, fold) - unseen
            total = totals.at(context, fold) - unseen
            mixed = (
                np.maximum(own - self.discount, 0) + self.discount * kinds.at(context, fold) * chances
            ) / np.maximum(total, 1)
            chances = np.where(total > 0, np.minimum(mixed, 1), chances)
        return -np.log2(chances)
