"""Detectors from scikit-learn and PyOD. They are Python objects, so they cannot be saved."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import clone

from bayesad.errors import InputError
from bayesad.scorers.points import some_rows

MAX_ROWS = 5000


@dataclass
class ThirdParty:
    """Another library's fitted detector.

    `sign` makes higher scores more anomalous. Rows go `one_by_one` to a detector whose scores depend on their batch.
    """

    detector: Any
    sign: float = 1.0
    one_by_one: bool = False
    # Some detectors write to themselves while they score.
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def score(self, points: np.ndarray) -> np.ndarray:
        is_pyod = hasattr(self.detector, "decision_scores_")
        if is_pyod or not hasattr(self.detector, "score_samples"):
            method = self.detector.decision_function
        else:
            method = self.detector.score_samples
        with self._lock:
            if self.one_by_one:
                scores = np.concatenate([np.ravel(method(row[None])) for row in points])
            else:
                scores = np.ravel(method(points))
        sign = self.sign if is_pyod else -self.sign
        return np.nan_to_num(sign * scores.astype(float), nan=1e100, posinf=1e100, neginf=-1e100)

    def __reduce__(self) -> tuple:
        return ThirdParty, (self.detector, self.sign, self.one_by_one)


def fit_third_party(template: Any, points: np.ndarray, rng: np.random.Generator) -> ThirdParty:
    """Fit a copy of the detector, and find by trial the sign of its scores and whether they depend on the batch."""
    detector = clone(template, safe=False)
    points = some_rows(points, MAX_ROWS, rng)
    parameters = detector.get_params() if hasattr(detector, "get_params") else {}
    for name, value in parameters.items():
        if name.rpartition("__")[2] == "novelty":
            detector.set_params(**{name: True})
        elif name.rpartition("__")[2] == "random_state" and value is None:
            detector.set_params(**{name: int(rng.integers(2**31))})
    if not hasattr(detector, "score_samples") and not hasattr(detector, "decision_function"):
        raise InputError(
            f"{type(template).__name__} cannot score new rows: it has neither score_samples nor decision_function."
        )
    detector.fit(points)

    scorer = ThirdParty(detector)
    usual = points[:100]
    scores = scorer.score(usual)
    scorer.one_by_one = not np.allclose(scorer.score(usual[:2]), scores[:2], rtol=1e-4, atol=1e-6)
    # Conventions are not always kept, so the direction is checked on rows that are plainly far out.
    far = scorer.score(usual + 10 * rng.choice([-1, 1], usual.shape))
    if not hasattr(detector, "decision_scores_") and np.mean(far < np.quantile(scores, 0.1)) > 0.9:
        scorer.sign = -1.0
    return scorer


@dataclass(frozen=True)
class IsolationForest:
    """An isolation forest's score, plus the distance past the edge of the data, which a forest cannot see."""

    forest: Any
    low: np.ndarray
    high: np.ndarray

    def score(self, points: np.ndarray) -> np.ndarray:
        beyond = np.linalg.norm(points - np.clip(points, self.low, self.high), axis=1)
        return 0.05 * beyond - self.forest.score_samples(points)


def fit_iforest(points: np.ndarray, clean: bool, rng: np.random.Generator) -> IsolationForest:
    from sklearn import ensemble

    forest = ensemble.IsolationForest(
        max_samples=min(len(points), 1024 if clean else 256), random_state=rng.integers(2**31)
    )
    low, high = np.quantile(points, [0, 1] if clean else [0.02, 0.98], axis=0)
    margin = 0 if clean else 1
    return IsolationForest(forest.fit(points), low - margin, high + margin)


def _pyod_class(module: str, name: str) -> Any:
    try:
        return getattr(import_module(f"pyod.models.{module}"), name)
    except ImportError as error:
        raise InputError(
            'This method needs PyOD and PyTorch. Install the extra: pip install ".[deep]" in a clone.'
        ) from error


def _deep_fitter(build: Callable[[int, int], Any]) -> Callable[[np.ndarray, bool, np.random.Generator], ThirdParty]:
    """Return a fitter of the PyOD network that `build` makes from the number of columns and the batch size."""

    def fit(points: np.ndarray, clean: bool, rng: np.random.Generator) -> ThirdParty:
        points = np.clip(some_rows(points, MAX_ROWS, rng), -20, 20)
        seed = int(rng.integers(2**31))
        detector = build(points.shape[1], min(max(len(points) // 4, 2), 128))
        import_module("torch").manual_seed(seed)
        detector.fit(points)
        return ThirdParty(detector)

    return fit


fit_vae = _deep_fitter(
    lambda d, batch: _pyod_class("vae", "VAE")(
        latent_dim=int(np.clip(d // 2, 1, 16)), epoch_num=15, batch_size=batch, preprocessing=False, verbose=0
    )
)
fit_deep_svdd = _deep_fitter(
    lambda d, batch: _pyod_class("deep_svdd", "DeepSVDD")(
        d, epochs=15, batch_size=batch, preprocessing=False, verbose=0
    )
)
