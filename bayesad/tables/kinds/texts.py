"""Free text, judged by its code length and, with an embedding, by how far its meaning lies from the normal texts'."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from bayesad.display.formatting import shortened
from bayesad.errors import listing
from bayesad.files.parsing.numbers import NOT_AVAILABLE, as_text, is_empty
from bayesad.records import saved_as
from bayesad.tables.kinds.base import Learning
from bayesad.tables.kinds.embedding import Embedding
from bayesad.tables.kinds.ngrams import NGrams, Symbols
from bayesad.tables.kinds.oddness import TRIMMED, Oddness, Standard, folds_of, require_cells, unit_length

MAX_TEXTS = 5000
MAX_CHARACTERS = 2_000_000
CHUNK_TEXTS = 2000
_WORD = re.compile(r"\w+|[^\w\s]")


def is_free_text(column: pd.Series) -> bool:
    """Several words in a cell, or a long run of a script that has no spaces."""
    text = pd.Series(Texts.filled(column.dropna().iloc[:2000])[0], dtype="str")
    return bool(len(text)) and bool(
        text.str.count(r"[\s,;>|]+").mean() >= 2 or text.str.count(r"[^\x00-\u024f]").mean() >= 6
    )


def _words(text: str) -> list[str]:
    """The empty word marks the end, so that a text which stops short costs bits too."""
    return [*_WORD.findall(text.lower()), ""]


def _excess(bits: np.ndarray, lengths: np.ndarray, rates: np.ndarray) -> np.ndarray:
    return (bits - rates[:, None] * lengths) / np.sqrt(lengths)


def _quoted(text: str, most: int) -> str:
    return f'"{shortened(" ".join(text.split()), most)}"'


@saved_as("text_model")
@dataclass(frozen=True)
class TextModel:
    """A model of some normal `texts`.

    Attributes
    ----------
    vectors : their (n, d) embeddings, if there are any
    rates : the usual bits for a character and for a word
    standard : of the two excesses of code length, and of any distance in meaning
    orders, alphabets, discount : of the n-gram models of characters and of words
    repeats : a text that is there this often is usual, and is never left out
    neighbours : how many normal texts a meaning is compared with
    handicap : wording counts only once it is this much odder than the meaning, since it varies for harmless reasons
    """

    texts: tuple[str, ...]
    embedding: Embedding | None
    vectors: np.ndarray | None
    rates: np.ndarray
    standard: Standard
    orders: tuple[int, int] = (5, 2)
    alphabets: tuple[float, float] = (256.0, 1e5)
    discount: float = 0.75
    n_folds: int = 5
    repeats: int = 3
    neighbours: int = 30
    handicap: float = 0.75
    max_length: int = 2000

    @classmethod
    def fit(cls, texts: Sequence[str], embedding: Embedding | None, clean: bool) -> Self:
        texts = [texts[own][: cls.max_length] for own in np.random.default_rng(0).permutation(len(texts))[:MAX_TEXTS]]
        texts = texts[: np.searchsorted(np.cumsum([len(own) for own in texts]), MAX_CHARACTERS)]
        vectors = None if embedding is None else unit_length(embedding.of_texts(texts)).astype(np.float16)
        own = cls(tuple(texts), embedding, vectors, np.zeros(2), Standard(np.zeros(0), np.ones(0)))._scaled(
            texts, vectors, clean
        )
        if clean:
            return own
        oddness = own.oddness(texts)
        kept = np.flatnonzero(oddness <= np.quantile(oddness, 1 - TRIMMED))
        own = replace(
            own, texts=tuple(texts[each] for each in kept), vectors=None if vectors is None else vectors[kept]
        )
        return own._scaled(texts, vectors, clean)

    def _scaled(self, texts: Sequence[str], vectors: np.ndarray | None, clean: bool) -> Self:
        bits, lengths = self._code_lengths(texts)
        rates = bits.sum(axis=1) / lengths.sum(axis=1)
        scores = [
            *_excess(bits, lengths, rates),
            *([] if vectors is None else [self._distances(texts, vectors)]),
        ]
        return replace(self, rates=rates, standard=Standard.fit(np.array(scores), clean))

    def _folds(self, texts: Sequence[str]) -> np.ndarray:
        return folds_of([own.encode(errors="replace") for own in texts], self.n_folds)

    @cached_property
    def _own_folds(self) -> np.ndarray:
        counts = Counter(self.texts)
        return np.where([counts[own] >= self.repeats for own in self.texts], self.n_folds, self._folds(self.texts))

    @staticmethod
    def _symbols(texts: Sequence[str]) -> tuple[Symbols, Symbols]:
        return Symbols.of_characters(texts), Symbols.of_words(map(_words, texts))

    @cached_property
    def _ngrams(self) -> list[NGrams]:
        parts = zip(self._symbols(self.texts), self.orders, self.alphabets, strict=True)
        return [
            NGrams.fit(own, self._own_folds, self.n_folds, order, size, self.discount) for own, order, size in parts
        ]

    def _code_lengths(self, texts: Sequence[str]) -> np.ndarray:
        """The bits and the lengths, each (2, n), in characters and in words."""
        folds = self._folds(texts)
        n = len(texts)
        pairs = zip(self._ngrams, self._symbols(texts), strict=True)
        return np.swapaxes(
            [
                (np.bincount(own.sequence, model.bits(own, folds), n), np.bincount(own.sequence, None, n))
                for model, own in pairs
            ],
            0,
            1,
        )

    @cached_property
    def _topics(self) -> list[np.ndarray]:
        """For each fold, the other texts' vectors. Each is averaged over its neighbours, which leaves its subject."""
        assert self.vectors is not None
        topics = []
        for fold in range(self.n_folds):
            others = self.vectors[(self._own_folds != fold) | (self._own_folds == fold).all()].astype(np.float32)
            k = self._k(len(others))
            nearest = np.argpartition(-others @ others.T, k - 1, axis=1)[:, :k]
            topics.append(unit_length(sum((others[own] for own in nearest.T), 0 * others)))
        return topics

    def _k(self, n: int) -> int:
        return int(np.clip(n // 20, 1, self.neighbours))

    def _distances(self, texts: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        folds = self._folds(texts)
        out = np.empty(len(texts))
        for fold, topics in enumerate(self._topics):
            likeness = vectors[folds == fold].astype(np.float32) @ topics.T
            k = self._k(len(topics))
            out[folds == fold] = 1 - np.partition(likeness, -k, axis=1)[:, -k:].mean(axis=1)
        return out

    def _parts(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """How odd the wording is, and the meaning, which is minus infinity without an embedding."""
        bits, lengths = self._code_lengths(texts)
        scores = list(_excess(bits, lengths, self.rates))
        if self.embedding:
            scores.append(self._distances(texts, unit_length(self.embedding.of_texts(texts)).astype(np.float16)))
        standard = self.standard.of(np.array(scores))
        return standard[:2].mean(axis=0), standard[2] if self.embedding else np.full(len(texts), -np.inf)

    def oddness(self, texts: Sequence[str]) -> np.ndarray:
        places, distinct = pd.factorize(np.array([own[: self.max_length] for own in texts], object))
        parts = [
            self._parts(distinct[start : start + CHUNK_TEXTS].tolist())
            for start in range(0, len(distinct), CHUNK_TEXTS)
        ]
        wording, meaning = np.hstack([np.empty((2, 0)), *parts])
        return (np.logaddexp(2 * (wording - self.handicap), 2 * meaning) / 2 if self.embedding else wording)[places]

    def costly_words(self, text: str, most: int = 3) -> list[str]:
        """Those that cost the most bits beyond the usual, in the text's order."""
        fold = self._folds([text])
        characters, words = self._symbols([text])
        spans = list(_WORD.finditer(text))
        excess = np.r_[0, np.cumsum(self._ngrams[0].bits(characters, fold) - self.rates[0])]
        by_word = np.resize(self._ngrams[1].bits(words, fold) - self.rates[1], len(spans))
        costs = np.array([excess[own.end()] - excess[own.start()] for own in spans]) + by_word
        picks = [own for own in np.argsort(-costs)[:most] if costs[own] > max(costs.max() / 4, 0)]
        return list(dict.fromkeys(spans[own][0] for own in sorted(picks)))

    def reason(self, text: str) -> str:
        (wording,), (meaning,) = self._parts([text := text[: self.max_length]])
        is_meaning = meaning > wording - self.handicap
        costly = [_quoted(own, 24) for own in self.costly_words(text)]
        words = (
            f"is unusual in its {'meaning' if is_meaning else 'wording'}"
            + f", most of all {listing(costly)}" * bool(costly)
        )
        if not self.embedding or self.vectors is None:
            return words
        likeness = self.vectors.astype(np.float32) @ self.embedding.of_texts([text])[0]
        likeness[[own == text for own in self.texts]] = -np.inf
        return f"{words} (the nearest normal one is {_quoted(self.texts[likeness.argmax()], 90)})"


@saved_as("text_columns")
@dataclass(frozen=True)
class Texts(Oddness):
    role = "text"
    noun = "texts"
    models: tuple[TextModel, ...] = ()

    @staticmethod
    def filled(column: pd.Series) -> tuple[list[str], np.ndarray]:
        """The texts, with one spelling of accents and spaces, and which cells have one."""
        is_filled = ~is_empty(text := as_text(column), NOT_AVAILABLE)
        return text[is_filled].str.normalize("NFC").str.replace("\xa0", " ").tolist(), is_filled

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        embedding = learning.embedding
        models = []
        for name in self.names:
            require_cells(len(texts := self.filled(table[name])[0]), name, self.noun)
            models.append(
                TextModel.fit(texts, None if embedding and embedding.takes_images else embedding, learning.clean)
            )
        return replace(self, models=tuple(models))

    def note(self, place: int) -> str:
        embedding = self.models[place].embedding
        return "judged by code length" + (f" and by {embedding.name} at {embedding.revision[:12]}" if embedding else "")

    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        texts, is_filled = self.filled(table[self.names[place]])
        out = np.full(len(table), np.nan)
        out[is_filled] = self.models[place].oddness(texts)
        return out

    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        return lambda row: self.models[place].reason(self.filled(table[self.names[place]].iloc[[row]])[0][0])
