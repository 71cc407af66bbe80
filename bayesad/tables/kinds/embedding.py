"""Pretrained models that turn texts and photographs into vectors, and the cache of those on disk.

Only safetensors weights and architectures that Transformers itself has are loaded, so no code from a model is run.
"""

import hashlib
import io
import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np

from bayesad.errors import InputError
from bayesad.workers import every_core, progress_of

CACHE_VARIABLE = "BAYESAD_CACHE"
MAX_CACHE_BYTES = 2**31
TEXT_BATCH = 64
IMAGE_BATCH = 8
_running = threading.Lock()


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise InputError(
            'An embedding needs the extra "semantic". Install it: pip install ".[semantic]" in a clone.'
        ) from error


def _pretrained(class_name: str, name: str, revision: str | None, **options: Any) -> Any:
    transformers = _library("transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pinned = {} if Path(name).is_dir() else {"revision": revision}
    try:
        return getattr(transformers, class_name).from_pretrained(name, trust_remote_code=False, **pinned, **options)
    except Exception as error:  # A failed download raises whatever the hub's HTTP client does.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"The embedding {name!r} cannot be loaded: {cause.removesuffix('.')}. Name a model on huggingface.co, or a "
            "folder, that has safetensors weights and needs no code of its own. If the download failed, check the "
            "network and try again, or run `hf download NAME --local-dir FOLDER` elsewhere and name that folder."
        ) from error


def _digest_of_folder(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted([*folder.glob("*.safetensors"), *folder.glob("config.json")]):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


@lru_cache(maxsize=2)
def _network(name: str, revision: str) -> Any:
    if Path(name).is_dir() and _digest_of_folder(Path(name)) != revision:
        raise InputError(f"The model in {name} has changed since the detector was fitted. Restore it, or fit again.")
    device = _library("torch").accelerator.current_accelerator(check_available=True) or "cpu"
    return _pretrained("AutoModel", name, revision, use_safetensors=True).float().eval().to(device)


@lru_cache(maxsize=2)
def _tokenizer(name: str, revision: str) -> Any:
    return _pretrained("AutoTokenizer", name, revision)


@lru_cache(maxsize=1)
def _cache(folder: str) -> Any:
    Path(folder).mkdir(0o700, parents=True, exist_ok=True)
    return _library("diskcache").Cache(folder, size_limit=MAX_CACHE_BYTES)


def _open_cache() -> Any:
    """Return the cache on disk, or a throwaway dictionary if it is turned off or cannot be written."""
    folder = os.environ.get(CACHE_VARIABLE) or _library("platformdirs").user_cache_dir("bayesad")
    try:
        return {} if folder.lower() == "none" else _cache(folder)
    except OSError:
        return {}


@dataclass(frozen=True)
class Embedding:
    """A pretrained encoder of texts or images.

    `revision` is a commit on the hub, or the digest of a folder. Texts are cut at `max_tokens`.
    """

    name: str
    revision: str
    takes_images: bool
    max_tokens: int = 256
    image_size: int = 224

    @classmethod
    def named(cls, given: str | os.PathLike) -> Self:
        """Look up a model on the hub or in a folder, and pin its revision."""
        name = str(Path(given).resolve()) if Path(given).is_dir() else str(given)
        config = _pretrained("AutoConfig", name, None)
        if Path(name).is_dir():
            revision = _digest_of_folder(Path(name))
        else:
            # The hub's cache files a download under its commit.
            config_path = _library("huggingface_hub").hf_hub_download(name, "config.json", local_files_only=True)
            revision = Path(config_path).parent.name
        if hasattr(config, "vocab_size") == hasattr(config, "num_channels"):
            raise InputError(
                f"The embedding {given!r} is neither a text encoder nor an image encoder. Try "
                "sentence-transformers/all-MiniLM-L6-v2 for text, or facebook/dinov2-small for photographs."
            )
        return cls(name, revision, takes_images=hasattr(config, "num_channels"))

    def _cached(
        self, contents: Sequence[bytes], compute: Callable[[list[int]], np.ndarray], batch: int
    ) -> list[np.ndarray]:
        """Return half-precision vectors for each of the contents, from the cache where possible.

        `compute` is given the positions of the rest, in batches of similar length.
        """
        cache = _open_cache()
        stamp = f"{self.revision} {self.max_tokens} {self.image_size} ".encode()
        keys = [hashlib.sha256(stamp + content).hexdigest() for content in contents]
        vectors = {key: np.load(io.BytesIO(stored)) for key in set(keys) if (stored := cache.get(key)) is not None}
        place_by_key = {key: place for place, key in enumerate(keys) if key not in vectors}
        uncached = sorted(place_by_key.values(), key=lambda place: len(contents[place]))
        for start in progress_of(range(0, len(uncached), batch), "Embedding"):
            places = uncached[start : start + batch]
            with _running, every_core(), _library("torch").inference_mode():
                computed = compute(places).astype(np.float16)
            for place, vector in zip(places, computed, strict=True):
                file = io.BytesIO()
                np.save(file, vector)
                vectors[keys[place]] = vector
                cache[keys[place]] = file.getvalue()
        return [vectors[key] for key in keys]

    def of_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return the (n, d) embeddings of some texts, each the mean of its tokens' vectors."""

        def compute(places: list[int]) -> np.ndarray:
            network = _network(self.name, self.revision)
            tokenizer = _tokenizer(self.name, self.revision)
            max_length = min(self.max_tokens, tokenizer.model_max_length)
            tokens = tokenizer(
                [texts[place] for place in places],
                padding=True,
                truncation=True,
                max_length=max_length,
                return_tensors="pt",
            ).to(network.device)
            states = network(**tokens).last_hidden_state
            mask = tokens["attention_mask"][..., None]
            return ((states * mask).sum(1) / mask.sum(1)).cpu().numpy()

        contents = [text.encode(errors="replace") for text in texts]
        return np.array(self._cached(contents, compute, TEXT_BATCH), np.float32)

    def of_images(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """Return (n, 1 + patches, d) vectors: one for the whole image, and then a square grid of patches.

        Each image is a (size, size, 3) array of bytes.
        """

        def compute(places: list[int]) -> np.ndarray:
            torch = _library("torch")
            network = _network(self.name, self.revision)
            centre, spread = _normalisation(self.name, self.revision)
            pixels = (np.array([images[place] for place in places], np.float32) / 255 - centre) / spread
            inputs = torch.from_numpy(pixels).permute(0, 3, 1, 2).to(network.device)
            states = network(inputs).last_hidden_state.cpu().numpy()
            # A convolutional network gives a feature map. A transformer gives tokens, perhaps led by a class token.
            if states.ndim == 4:
                states = states.reshape(*states.shape[:2], -1).swapaxes(1, 2)
            n_patches = int(states.shape[1] ** 0.5) ** 2
            patches = states[:, -n_patches:]
            has_class_token = patches.shape != states.shape
            whole = states[:, :1] if has_class_token else patches.mean(1, keepdims=True)
            return np.concatenate([whole, patches], axis=1)

        return np.array(self._cached([image.tobytes() for image in images], compute, IMAGE_BATCH), np.float32)


@lru_cache(maxsize=2)
def _normalisation(name: str, revision: str) -> np.ndarray:
    """Return the mean and standard deviation, by colour channel, that the model standardises pixels with."""
    processor = _pretrained("AutoImageProcessor", name, revision)
    return np.array([processor.image_mean, processor.image_std], np.float32)
