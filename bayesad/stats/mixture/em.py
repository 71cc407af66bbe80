"""Student-t mixtures by expectation-maximisation, with covariances shrunk towards their diagonals."""

from dataclasses import dataclass

import numpy as np

from bayesad.stats.cells import Cells
from bayesad.stats.missing_cells import expected_rows
from bayesad.stats.mixture.density import normalise
from bayesad.stats.mixture.mixture import Mixture, whitener_of

# A smaller component would be a copy of its rows rather than a summary.
MIN_ROWS = 3.5
# The least variance in any direction, in squared column scales. It keeps spikes and copied columns finite.
VARIANCE_FLOOR = 0.002
# Rows' worth of the whole table's level frequencies in each component's.
LEVEL_PRIOR_ROWS = 5.0
# The share of a row that is set aside for levels never seen.
UNSEEN_ROWS = 0.05
EXEMPTION_SQUARINGS = 3
# Shrinkage beyond the second figure is at most this many times what sampling noise calls for.
NOISE_FACTOR = 4.0
MIN_INTENSITY = 0.05


@dataclass(frozen=True)
class EMConfig:
    """How to fit.

    Attributes
    ----------
    dof : degrees of freedom; the lower, the less a far row counts
    shrinkage : rows per column that vouch for zero correlations
    """

    dof: float
    shrinkage: float
    iterations: int


def level_frequencies(cells: Cells) -> list[np.ndarray]:
    """Smoothed frequencies of each category's levels. Levels seen once tell how likely an unseen one is."""
    tables = []
    for codes, size in zip(cells.codes.T, cells.n_levels, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=size).astype(float)
        absent = counts == 0
        counts[absent] = (UNSEEN_ROWS + 0.5 * np.count_nonzero(counts == 1)) / max(absent.sum(), 1)
        tables.append(counts / counts.sum())
    return tables


def partition(cells: Cells, n_groups: int, rng: np.random.Generator) -> np.ndarray:
    """A k-means start as (K, n) memberships of 0 or 1.

    Seeds are drawn by distance rather than squared distance, and far values are pulled in, so that scattered
    outliers do not take all the seeds.
    """
    n = len(cells)
    if n_groups == 1:
        return np.ones((1, n))
    columns = [np.clip(np.nan_to_num(cells.values), -8, 8)]
    for codes in cells.codes.T:
        commonest = np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:8]
        columns.append(codes[:, None] == commonest)
    points = np.hstack(columns)
    # Rounded data has exact ties, which the last bits of a change of units would otherwise settle.
    points += rng.normal(scale=1e-3, size=(n, 1))
    norms = np.einsum("ij,ij->i", points, points)

    centres = np.empty((n_groups, points.shape[1]))
    nearest = np.full(n, 1e6)
    for k in range(n_groups):
        centres[k] = points[rng.choice(n, p=nearest / nearest.sum())]
        squared = norms - 2 * points @ centres[k] + centres[k] @ centres[k]
        nearest = np.minimum(nearest, np.sqrt(np.maximum(squared, 1e-9)))
        if nearest.max() < 0.02 * np.sqrt(points.shape[1]):  # Every distinct row has a seed.
            centres = centres[: k + 1]
            break
    for _ in range(4):
        closest = (2 * points @ centres.T - (centres**2).sum(axis=1)).argmax(axis=1)
        members = (closest == np.unique(closest)[:, None]).astype(float)
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return members


def weighted_moments(
    cells: Cells, shares: np.ndarray, latent_scales: np.ndarray, previous: tuple[np.ndarray, np.ndarray] | None
) -> tuple[np.ndarray, np.ndarray]:
    """One component's weighted mean and covariance. `previous` is its last mean and precision, if cells are hidden."""
    rows = np.flatnonzero(shares > 1e-3)
    weights = shares[rows] * latent_scales[rows]
    values = cells.values[rows]
    hidden_part = np.zeros(1)
    if previous is not None:
        values, hidden_part = expected_rows(values, cells.censoring[rows], *previous, shares[rows])
    mean = weights @ values / weights.sum()
    centred = (values - mean) * np.sqrt(weights / weights.sum())[:, None]
    return mean, centred.T @ centred + hidden_part / shares[rows].sum()


def first_guess(cells: Cells, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean and diagonal precision from the cells present, for the first expectation of the hidden ones."""
    present = shares[:, None] * ~np.isnan(cells.values)
    values = np.clip(np.nan_to_num(cells.values), -8, 8)
    count = present.sum(axis=0) + 1
    mean = (present * values).sum(axis=0) / count
    return mean, np.diag(count / ((present * (values - mean) ** 2).sum(axis=0) + 1))


def first_latent_scales(cells: Cells) -> np.ndarray:
    """Before any covariance is known, rows with wild values are the ones to discount."""
    return 1 / np.maximum(np.nan_to_num(np.abs(cells.values)).max(axis=1, initial=0) / 4, 1) ** 2


def kept_correlation(covariance: np.ndarray, size: float, intensity: float) -> np.ndarray:
    """The share of each covariance that survives shrinkage by `intensity`. Copied columns keep nearly all of theirs.

    The exemption is an even power of the correlations, entry by entry, which keeps the matrix positive definite.
    """
    variances = np.maximum(covariance.diagonal(), 1e-300)
    squares = (covariance / variances[:, None]) * (covariance / variances)
    # Ledoit and Wolf's intensity, the correlations' sampling variance over their size, is low where they are strong.
    noise = ((1 - squares) ** 2).sum() / size / max(squares.sum() - len(squares), 1e-12)
    intensity = min(intensity, max(NOISE_FACTOR * noise, MIN_INTENSITY))
    for _ in range(EXEMPTION_SQUARINGS):
        squares *= squares
    return 1 - intensity * (1 - squares)


def _level_tables(cells: Cells, shares: np.ndarray, frequencies: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    tables = []
    for codes, overall in zip(cells.codes.T, frequencies, strict=True):
        counts = np.array([np.bincount(codes + 1, share, len(overall) + 1)[1:] for share in shares])
        counts += LEVEL_PRIOR_ROWS * overall
        tables.append(counts / counts.sum(axis=1, keepdims=True))
    return tuple(tables)


def fit_mixture(cells: Cells, shares: np.ndarray, config: EMConfig) -> tuple[Mixture, np.ndarray]:
    """Fit from the (K, n) memberships `shares`. Returns the components and their final memberships."""
    d = cells.n_numbers
    diagonal = np.diag_indices(d)
    frequencies = level_frequencies(cells)
    has_hidden = bool(np.isnan(cells.values).any() or cells.censoring.any())
    previous = [first_guess(cells, share) if has_hidden else None for share in shares]
    latent_scales = np.broadcast_to(first_latent_scales(cells), shares.shape)

    for _ in range(config.iterations):
        sizes = shares.sum(axis=1)
        kept = np.flatnonzero(sizes >= min(MIN_ROWS, sizes.max()))
        means = np.empty((len(kept), d))
        whiteners = np.empty((len(kept), d, d))
        for slot, k in enumerate(kept):
            means[slot], covariance = weighted_moments(cells, shares[k], latent_scales[k], previous[k])
            variances = covariance[diagonal]
            total = sizes[k] + config.shrinkage * d
            covariance *= kept_correlation(covariance, sizes[k], 1 - sizes[k] / total)
            # One row's worth of prior gives a component its share of the table's volume.
            prior = len(kept) ** (-2 / max(d, 1)) / total
            # The relative term keeps a component of wild values positive definite in floating point.
            covariance[diagonal] = variances * (1 + 1e-9) + prior + VARIANCE_FLOOR + cells.rounding_variance
            whiteners[slot] = whitener_of(covariance)
        levels = _level_tables(cells, shares[kept], frequencies)
        components = Mixture(
            sizes[kept] / sizes[kept].sum(), means, whiteners, np.full(len(kept), float(config.dof)), levels
        )

        log_joint, distances, n_exact = components.log_joint(cells)
        shares = normalise(log_joint)[0]
        before = latent_scales
        latent_scales = (config.dof + n_exact) / (config.dof + distances)
        # One component has only the rows' weights to settle.
        if len(before) == 1 and not has_hidden and np.std(np.log(latent_scales / before)) < 0.02:
            break
        if has_hidden:
            previous = list(zip(means, components.precisions, strict=True))
    return components, shares
