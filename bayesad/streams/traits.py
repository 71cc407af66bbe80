"""Traits: features of a channel's reference, from which the networks learn how far to trust its statistics."""

import numpy as np

from bayesad.streams.evidence.standardising import CENTRE, RECORD, WIDTH, ReferenceSummary
from bayesad.streams.evidence.statistics import NAMES, WHITE_DEVIATIONS
from bayesad.streams.sensing import SensorModel

# The widths of these statistics, relative to those of white noise, show how a channel wanders.
WANDERING = ["level 4", "level 16", "level 64", "error", "error 16", "roughness 4", "roughness 16", "roughness 64"]
WANDERING += ["swing 16", "level - level 4", "level - level 16", "level 4 - level 64", "residual 32"]
# The records of these statistics, relative to their widths, show how heavy its tails are.
HEAVY = ["level", "error", "roughness 4"]


def _peak_autocorrelation(errors: np.ndarray) -> np.ndarray:
    """Return each channel's largest autocorrelation of errors from lag 4 on, as log(1 + its z-score)."""
    errors = np.nan_to_num(errors[-4000:]).clip(-4, 4)
    errors = errors - errors.mean(axis=0)
    covariances = np.fft.irfft(np.abs(np.fft.rfft(errors, 2 * len(errors), axis=0)) ** 2, axis=0)
    largest = np.abs(covariances[4 : len(errors)]).max(axis=0) / (covariances[0] + 1e-9)
    return np.log(largest * np.sqrt(len(errors)) + 1)


def traits_of(sensing: SensorModel, usual: ReferenceSummary, statistics: np.ndarray) -> np.ndarray:
    """Return the (channels, traits), from the (n, channels, statistics) of the reference's held-out rows."""
    summaries = dict(zip(NAMES, usual.summaries.transpose(2, 1, 0).astype(float), strict=True))
    white = dict(zip(NAMES, WHITE_DEVIATIONS, strict=True))
    widths = {name: summary[WIDTH : WIDTH + 2] for name, summary in summaries.items()}
    channels = np.arange(len(usual.units))
    traits = [np.log(widths[name].sum(axis=0) / (4.1 * white[name]) + 0.05) for name in WANDERING]
    traits += [np.log((summaries[name][RECORD : RECORD + 2] / widths[name]).max(axis=0)).clip(0, 3) for name in HEAVY]
    traits += [
        np.abs(np.log(widths["level"][0] / widths["level"][1])).clip(0, 3),
        np.abs(np.log(widths["error"][0] / widths["error"][1])).clip(0, 3),
        _peak_autocorrelation(statistics[:, :, NAMES.index("error")]),
        np.log(np.r_[sensing.forecaster.variances[1], 1][channels]).clip(-8, 2),
        np.log(np.nan_to_num(summaries["roughness 16"][CENTRE]) + 0.1),
        np.log(np.nan_to_num(summaries["still"][CENTRE]) + widths["still"][0]).clip(0, 3),
        np.log(np.nan_to_num(summaries["shape 16"][CENTRE], nan=1.0) + 0.02),
        np.log(np.nan_to_num(summaries["shape 64"][CENTRE], nan=1.0) + 0.02),
        traits[WANDERING.index("level 16")][: sensing.n_sensors].max() * np.full(len(channels), len(channels) > 1),
        np.full(len(channels), np.log(min(usual.worth, 3000))),
        np.full(len(channels), np.log(min(sensing.n_sensors, 25))),
        channels == sensing.n_sensors,
    ]
    return np.transpose(traits).astype(np.float32)
