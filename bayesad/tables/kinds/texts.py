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
    """Whether a typical cell has several words, or a long run of a script that is written without spaces."""
    text = pd.Series(Texts.filled(column.dropna().iloc[:2000])[0], dtype="str")
    return bool(len(text)) and bool(
        text.str.count(r"[\s,;>|]+").mean() >= 2 or text.str.count(r"[^\x00-\u024f]").mean() >= 6
    )


def _words(text: str) -> list[str]:
    """Split a text into words and signs. An empty word marks the end, so that a text which stops short costs bits."""
    return [*_WORD.findall(text.lower()), ""]


def _excess(bits: np.ndarray, lengths: np.ndarray, rates: np.ndarray) -> np.ndarray:
    """Return the code lengths beyond those expected at the usual rates, divided by the root of each text's length."""
    return (bits - rates[:, None] * lengths) / np.sqrt(lengths)


def _quoted(text: str, most: int) -> str:
    return f'"{shortened(" ".join(text.split()), most)}"'


@dataclass(frozen=True)
class TextModel:
    """A model of some normal `texts`: n-grams of characters and of words, and nearest neighbours in any embedding.

    Attributes
    ----------
    vectors : their (n, d) embeddings, if there are any
    rates : the mean bits per character and per word
    standard : the centres and scales of the two excess code lengths, and of any distance in meaning
    orders, alphabets, discount : the settings of the n-gram models of characters and of words
    repeats : a text that occurs this often is usual, and is in every fold's model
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
        """Fit the model to a sample of the texts. Unless they are `clean`, the oddest are then left out."""
        picks = np.random.default_rng(0).permutation(len(texts))[:MAX_TEXTS]
        texts = [texts[pick][: cls.max_length] for pick in picks]
        texts = texts[: np.searchsorted(np.cumsum([len(text) for text in texts]), MAX_CHARACTERS)]
        vectors = None if embedding is None else unit_length(embedding.of_texts(texts)).astype(np.float16)
        model = cls(tuple(texts), embedding, vectors, rates=np.zeros(2), standard=Standard(np.zeros(0), np.ones(0)))
        model = model._standardised(texts, vectors, clean)
        if clean:
            return model
        oddness = model.oddness(texts)
        kept = np.flatnonzero(oddness <= np.quantile(oddness, 1 - TRIMMED))
        kept_vectors = None if vectors is None else vectors[kept]
        model = replace(model, texts=tuple(texts[place] for place in kept), vectors=kept_vectors)
        return model._standardised(texts, vectors, clean)

    def _standardised(self, texts: Sequence[str], vectors: np.ndarray | None, clean: bool) -> Self:
        """Return the model with its `rates` and `standard` fitted to the held-out scores of these texts."""
        bits, lengths = self._code_lengths(texts)
        rates = bits.sum(axis=1) / lengths.sum(axis=1)
        scores = list(_excess(bits, lengths, rates))
        if vectors is not None:
            scores.append(self._distances(texts, vectors))
        return replace(self, rates=rates, standard=Standard.fit(np.array(scores), clean))

    def _folds(self, texts: Sequence[str]) -> np.ndarray:
        return folds_of([text.encode(errors="replace") for text in texts], self.n_folds)

    @cached_property
    def _fitted_folds(self) -> np.ndarray:
        """The fold of each normal text. One that is often repeated gets `n_folds`, and so is never left out."""
        counts = Counter(self.texts)
        return np.where([counts[text] >= self.repeats for text in self.texts], self.n_folds, self._folds(self.texts))

    @staticmethod
    def _symbols(texts: Sequence[str]) -> tuple[Symbols, Symbols]:
        return Symbols.of_characters(texts), Symbols.of_words(map(_words, texts))

    @cached_property
    def _ngrams(self) -> list[NGrams]:
        settings = zip(self._symbols(self.texts), self.orders, self.alphabets, strict=True)
        return [
            NGrams.fit(symbols, self._fitted_folds, self.n_folds, order, alphabet, self.discount)
            for symbols, order, alphabet in settings
        ]

    def _code_lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Return the held-out bits and the lengths of n texts, each (2, n): in characters and in words."""
        folds = self._folds(texts)
        bits = []
        lengths = []
        for model, symbols in zip(self._ngrams, self._symbols(texts), strict=True):
            bits.append(np.bincount(symbols.sequence, model.bits(symbols, folds), len(texts)))
            lengths.append(np.bincount(symbols.sequence, minlength=len(texts)))
        return np.array([bits, lengths])

    @cached_property
    def _topics(self) -> list[np.ndarray]:
        """For each fold, the vectors of the texts outside it, each averaged over its neighbours to leave its topic."""
        assert self.vectors is not None
        topics = []
        for fold in range(self.n_folds):
            in_fold = self._fitted_folds == fold
            others = self.vectors[~in_fold | in_fold.all()].astype(np.float32)
            k = self._n_neighbours(len(others))
            nearest = np.argpartition(-others @ others.T, k - 1, axis=1)[:, :k]
            topics.append(unit_length(sum((others[neighbour] for neighbour in nearest.T), 0 * others)))
        return topics

    def _n_neighbours(self, n: int) -> int:
        return int(np.clip(n // 20, 1, self.neighbours))

    def _distances(self, texts: Sequence[str], vectors: np.ndarray) -> np.ndarray:
        """Return each text's mean cosine distance from the nearest topics outside its fold."""
        folds = self._folds(texts)
        distances = np.empty(len(texts))
        for fold, topics in enumerate(self._topics):
            cosines = vectors[folds == fold].astype(np.float32) @ topics.T
            k = self._n_neighbours(len(topics))
            distances[folds == fold] = 1 - np.partition(cosines, -k, axis=1)[:, -k:].mean(axis=1)
        return distances

    def _wording_and_meaning(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardised scores of wording and of meaning. The second is -inf without an embedding."""
        bits, lengths = self._code_lengths(texts)
        scores = list(_excess(bits, lengths, self.rates))
        if self.embedding:
            scores.append(self._distances(texts, unit_length(self.embedding.of_texts(texts)).astype(np.float16)))
        standard = self.standard.of(np.array(scores))
        return standard[:2].mean(axis=0), standard[2] if self.embedding else np.full(len(texts), -np.inf)

    def oddness(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's score of wording or, with an embedding, a soft maximum of that and its meaning's."""
        places, distinct = pd.factorize(np.array([text[: self.max_length] for text in texts], object))
        chunks = [
            self._wording_and_meaning(distinct[start : start + CHUNK_TEXTS].tolist())
            for start in range(0, len(distinct), CHUNK_TEXTS)
        ]
        wording, meaning = np.hstack([np.empty((2, 0)), *chunks])
        scores = np.logaddexp(2 * (wording - self.handicap), 2 * meaning) / 2 if self.embedding else wording
        return scores[places]

    def costly_words(self, text: str, most: int = 3) -> list[str]:
        """Return the words that cost the most bits beyond the usual rate, in the text's order."""
        fold = self._folds([text])
        characters, words = self._symbols([text])
        spans = list(_WORD.finditer(text))
        excess = np.r_[0, np.cumsum(self._ngrams[0].bits(characters, fold) - self.rates[0])]
        by_word = np.resize(self._ngrams[1].bits(words, fold) - self.rates[1], len(spans))
        costs = np.array([excess[span.end()] - excess[span.start()] for span in spans]) + by_word
        picks = [place for place in np.argsort(-costs)[:most] if costs[place] > max(costs.max() / 4, 0)]
        return list(dict.fromkeys(spans[place][0] for place in sorted(picks)))

    def reason(self, text: str) -> str:
        text = text[: self.max_length]
        (wording,), (meaning,) = self._wording_and_meaning([text])
        is_meaning = meaning > wording - self.handicap
        words = f"is unusual in its {'meaning' if is_meaning else 'wording'}"
        if costly := [_quoted(word, 24) for word in self.costly_words(text)]:
            words += f", most of all {listing(costly)}"
        if not self.embedding or self.vectors is None:
            return words
        similarity = self.vectors.astype(np.float32) @ self.embedding.of_texts([text])[0]
        similarity[[normal == text for normal in self.texts]] = -np.inf
        return f"{words} (the nearest normal one is {_quoted(self.texts[similarity.argmax()], 90)})"


@saved_as("columns/texts")
@dataclass(frozen=True)
class Texts(Oddness):
    """Columns of free text, each with its `TextModel`."""

    role = "text"
    noun = "texts"
    models: tuple[TextModel, ...] = ()

    @staticmethod
    def filled(column: pd.Series) -> tuple[list[str], np.ndarray]:
        """Return the non-empty texts, with accents and spaces normalised, and a mask of the cells that have one."""
        text = as_text(column)
        is_filled = ~is_empty(text, NOT_AVAILABLE)
        return text[is_filled].str.normalize("NFC").str.replace("\xa0", " ").tolist(), is_filled

    def learnt(self, table: pd.DataFrame, learning: Learning) -> Self:
        embedding = None if learning.embedding and learning.embedding.takes_images else learning.embedding
        models = []
        for name in self.names:
            texts = self.filled(table[name])[0]
            require_cells(len(texts), name, self.noun)
            models.append(TextModel.fit(texts, embedding, learning.clean))
        return replace(self, models=tuple(models))

    def note(self, place: int) -> str:
        embedding = self.models[place].embedding
        return "judged by code length" + (f" and by {embedding.name} at {embedding.revision[:12]}" if embedding else "")

    def oddness(self, place: int, table: pd.DataFrame, quietly: bool) -> np.ndarray:
        texts, is_filled = self.filled(table[self.names[place]])
        scores = np.full(len(table), np.nan)
        scores[is_filled] = self.models[place].oddness(texts)
        return scores

    def reasons(self, place: int, table: pd.DataFrame) -> Callable[[int], str]:
        return lambda row: self.models[place].reason(self.filled(table[self.names[place]].iloc[[row]])[0][0])
