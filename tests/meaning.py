"""Simulated notes, logs and photographs, and a stand-in for a pretrained network."""

import zlib
from contextlib import contextmanager
from itertools import product
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image

from bayesad.tables.kinds.embedding import Embedding

FOR_TEXT = "sentence-transformers/all-MiniLM-L6-v2"
FOR_IMAGES = "facebook/dinov2-small"
_PARTS = (
    ["Replaced", "Checked", "Cleaned", "Tightened", "Greased", "Inspected", "Adjusted"],
    ["the filter", "the belt", "the valve", "the bearing", "the seal", "the coupling"],
    ["on pump", "on fan", "on mixer", "on press"],
    range(1, 10),
    ["and restarted it.", "as planned.", "after the shift.", "with no fault found.", "during the weekly round."],
)
NOTES = [" ".join(map(str, own)) for own in product(*_PARTS)]
ODD_NOTE = "Smoke pouring from cabinet, evacuated everyone"


def notes(rng, n):
    return rng.choice(NOTES, n).tolist()


def log(rng, n_sessions):
    """Sessions that open, then read and write in turn, and close. They are interleaved in time."""
    lines = [
        (f"job-{session}", 3 * session + step + rng.random() / 2, event)
        for session in range(n_sessions)
        for step, event in enumerate(["open", *["read", "write"] * rng.integers(1, 5), "close"])
    ]
    table = pd.DataFrame(lines, columns=["job", "at", "event"]).sort_values("at", ignore_index=True)
    return table.assign(at=pd.Timestamp("2025-01-01") + pd.to_timedelta(table["at"].round(3), "s"))


def cloth(rng, has_stain=False, size=96):
    """Stripes at any offset. A stain is at the top left."""
    stripes = 130 + 50 * np.sin(np.arange(size) * 48 / size + rng.uniform(0, 7))
    pixels = stripes[:, None, None] * [1, 0.9, 0.7] + rng.normal(0, 6, (size, size, 3))
    if has_stain:
        pixels[size // 10 : size // 4, size // 10 : size // 4] = 20, 30, 220
    return pixels.clip(0, 255).astype(np.uint8)


def album(folder, images):
    folder.mkdir()
    for number, own in enumerate(images):
        Image.fromarray(own).save(folder / f"{number:02}.png")
    return folder


def _of_words(self, texts):
    vectors = np.zeros((len(texts), 32), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        np.add.at(vector, [zlib.crc32(word.encode()) % 32 for word in text.lower().split()], 1)
    return vectors


def _of_colours(self, images):
    patches = np.reshape(images, (len(images), 8, 28, 8, 28, 3)).swapaxes(2, 3).reshape(len(images), 64, -1, 3)
    vectors = np.dstack([patches.mean(axis=2), patches.std(axis=2)]).astype(np.float32)
    return np.hstack([vectors.mean(axis=1, keepdims=True), vectors])


@contextmanager
def plain_network():
    """Counts of words and the colours of patches take a network's place. `tests/pretrained` runs the real ones."""
    named = classmethod(lambda cls, name: cls(str(name), "0" * 40, name == FOR_IMAGES))
    with mock.patch.multiple(Embedding, named=named, of_texts=_of_words, of_images=_of_colours):
        yield
