"""Salted fingerprints, by which a saved model knows a cell's text again without holding it."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

DIGEST = np.dtype("<u8")


def new_salt() -> str:
    return secrets.token_hex(16)


def digests(contents: Iterable[bytes], salt: str) -> np.ndarray:
    key = bytes.fromhex(salt)
    joined = b"".join(hashlib.blake2b(content, digest_size=DIGEST.itemsize, key=key).digest() for content in contents)
    return np.frombuffer(joined, DIGEST)


def numbered(noun: str, names: Sequence[str]) -> tuple[str, ...]:
    """Return stand-ins, such as "level 2", that sort as the names do. An empty name stays empty."""
    ranks = {name: rank for rank, name in enumerate(sorted(set(names) - {""}), 1)}
    return tuple(name and f"{noun} {ranks[name]:0{len(str(len(ranks)))}}" for name in names)


@dataclass(frozen=True)
class Fingerprints:
    """The salted digests of some keys, in their order.

    Each set has its own salt, so two files cannot be compared without guessing a key. A key is called by its entry in
    `stand_ins` until a table shows its text.
    """

    salt: str
    digests: np.ndarray
    stand_ins: tuple[str, ...]

    @classmethod
    def of(cls, keys: Iterable[str], stand_ins: tuple[str, ...]) -> Self:
        salted = cls(new_salt(), np.empty(0), stand_ins)
        return replace(salted, digests=salted.taken_of(keys))

    def taken_of(self, keys: Iterable[str]) -> np.ndarray:
        """Return the digests that other keys have under the same salt."""
        places, distinct = pd.factorize(np.array(list(keys), object), use_na_sentinel=False)
        return digests((str(key).encode(errors="replace") for key in distinct), self.salt)[places]

    def named(self, names: Sequence[str], spellings: Sequence[str], keys: Iterable[str]) -> tuple[str, ...]:
        """Return `names`, with each one whose digest matches one of `keys` replaced by that key's first spelling."""
        known = dict(zip(self.taken_of(keys).tolist()[::-1], spellings[::-1], strict=True))
        return tuple(known.get(digest, name) for digest, name in zip(self.digests.tolist(), names, strict=True))
