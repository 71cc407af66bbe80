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
# The whole table's level frequencies are the prior of each component's, and are worth this many rows.
LEVEL_PRIOR_ROWS = 5.0
# Levels that were never seen share this pseudocount, plus half the number of levels that were seen once.
UNSEEN_ROWS = 0.05
# A squared correlation is squared this many times more to give the share of it that is exempt from shrinkage.
EXEMPTION_SQUARINGS = 3
# The shrinkage is capped at NOISE_FACTOR times what sampling noise calls for, or at MIN_INTENSITY if that is more.
NOISE_FACTOR = 4.0
MIN_INTENSITY = 0.05


@dataclass(frozen=True)
class EMConfig:
    """The settings of a fit by EM.

    Attributes
    ----------
    dof : degrees of freedom; the lower, the less a far row counts
    shrinkage : the weight of the prior that the correlations are zero, in rows per column
    """

    dof: float
    shrinkage: float
    iterations: int


def level_frequencies(cells: Cells) -> list[np.ndarray]:
    """Return each category's smoothed level frequencies. Levels seen once tell how likely an unseen one is."""
    tables = []
    for codes, size in zip(cells.codes.T, cells.n_levels, strict=True):
        counts = np.bincount(codes[codes >= 0], minlength=size).astype(float)
        absent = counts == 0
        counts[absent] = (UNSEEN_ROWS + 0.5 * np.count_nonzero(counts == 1)) / max(absent.sum(), 1)
        tables.append(counts / counts.sum())
    return tables


def partition(cells: Cells, n_groups: int, rng: np.random.Generator) -> np.ndarray:
    """Return a k-means start as (K, n) memberships of 0 or 1.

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
    """Return one component's mean and covariance, with rows weighted by responsibility times latent scale.

    If cells are hidden, `previous` is the component's last mean and precision, which give their expectations.
    """
    rows = (shares > 1e-3).nonzero()[0]
    shares = shares[rows]
    weights = shares * latent_scales[rows]
    weights /= weights.sum()
    values = cells.values.take(rows, axis=0)
    hidden_covariance = np.zeros(1)
    if previous is not None:
        values, hidden_covariance = expected_rows(values, cells.censoring.take(rows, axis=0), *previous, shares)
    mean = weights @ values
    values -= mean
    values *= np.sqrt(weights)[:, None]
    return mean, values.T @ values + hidden_covariance / shares.sum()


def first_guess(cells: Cells, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a mean and a diagonal precision from the cells present, for the first E step over the hidden ones."""
    present = shares[:, None] * ~np.isnan(cells.values)
    values = np.clip(np.nan_to_num(cells.values), -8, 8)
    count = present.sum(axis=0) + 1
    mean = (present * values).sum(axis=0) / count
    return mean, np.diag(count / ((present * (values - mean) ** 2).sum(axis=0) + 1))


def first_latent_scales(cells: Cells) -> np.ndarray:
    """Return starting weights that discount rows with wild values, for use before any covariance is known."""
    return 1 / np.maximum(np.nan_to_num(np.abs(cells.values)).max(axis=1, initial=0) / 4, 1) ** 2


def kept_correlation(covariances: np.ndarray, sizes: np.ndarray, intensities: np.ndarray) -> np.ndarray:
    """Return the share of each entry of (K, d, d) covariances that survives shrinkage. Copied columns keep nearly all.

    The exemption is an even power of the correlations, entry by entry, which keeps a matrix positive definite.
    """
    variances = np.maximum(covariances.diagonal(axis1=1, axis2=2), 1e-300)
    squares = (covariances / variances[:, :, None]) * (covariances / variances[:, None])
    # Ledoit and Wolf's intensity, the correlations' sampling variance over their size, is low where they are strong.
    strengths = np.maximum(squares.sum(axis=(1, 2)) - variances.shape[1], 1e-12)
    noise = ((1 - squares) ** 2).sum(axis=(1, 2)) / sizes / strengths
    intensities = np.minimum(intensities, np.maximum(NOISE_FACTOR * noise, MIN_INTENSITY))
    for _ in range(EXEMPTION_SQUARINGS):
        squares *= squares
    return 1 - intensities[:, None, None] * (1 - squares)


def _level_tables(cells: Cells, shares: np.ndarray, frequencies: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return the (K, levels) probabilities of each category, shrunk towards the whole table's `frequencies`."""
    tables = []
    for codes, overall in zip(cells.codes.T, frequencies, strict=True):
        counts = np.array([np.bincount(codes + 1, share, len(overall) + 1)[1:] for share in shares])
        counts += LEVEL_PRIOR_ROWS * overall
        tables.append(counts / counts.sum(axis=1, keepdims=True))
    return tuple(tables)


def fit_mixture(cells: Cells, shares: np.ndarray, config: EMConfig) -> tuple[Mixture, np.ndarray]:
    """Fit a mixture from the (K, n) responsibilities `shares`, and return it with its final responsibilities."""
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
        covariances = np.empty((len(kept), d, d))
        for slot, k in enumerate(kept):
            means[slot], covariances[slot] = weighted_moments(cells, shares[k], latent_scales[k], previous[k])
        variances = covariances[:, *diagonal]
        totals = sizes[kept] + config.shrinkage * d
        covariances *= kept_correlation(covariances, sizes[kept], 1 - sizes[kept] / totals)
        # One row's worth of prior gives a component its share of the table's volume.
        priors = len(kept) ** (-2 / max(d, 1)) / totals[:, None]
        # The relative term keeps a component of wild values positive definite in floating point.
        covariances[:, *diagonal] = variances * (1 + 1e-9) + priors + VARIANCE_FLOOR + cells.rounding_variance
        whiteners = np.array([whitener_of(covariance) for covariance in covariances])
        levels = _level_tables(cells, shares[kept], frequencies)
        weights = sizes[kept] / sizes[kept].sum()
        dofs = np.full(len(kept), float(config.dof))
        components = Mixture(weights, means, whiteners, dofs, levels)

        log_joint, distances, n_exact = components.log_joint(cells)
        shares = normalise(log_joint)[0]
        last_latent_scales = latent_scales
        latent_scales = (config.dof + n_exact) / (config.dof + distances)
        # A single component has converged once the rows' latent scales have.
        if (
            len(last_latent_scales) == 1
            and not has_hidden
            and np.std(np.log(latent_scales / last_latent_scales)) < 0.02
        ):
            break
        if has_hidden:
            previous = list(zip(means, components.precisions, strict=True))
    return components, shares
