"""Checks that the sampler, the p-values and the model of normal are sound. They take plain arrays."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from bayesad.checks.arrays import LEVEL, MIN_ROWS, as_columns, effective_size, present, shares
from bayesad.checks.diagnostic import Diagnostic
from bayesad.errors import InputError
from bayesad.stats import serial
from bayesad.stats.sampling.convergence import MAX_R_HAT, Convergence


def convergence(draws: ArrayLike | Mapping[str, np.ndarray] | Convergence) -> Diagnostic:
    """Check whether chains agree, by rank-normalised R-hat and bulk effective sample size [1]_.

    Parameters
    ----------
    draws : array-like of shape (n_chains, n_draws), mapping or Convergence
        One quantity's draws, a mapping from names to such arrays, or a model's `convergence_`.

    Returns
    -------
    Diagnostic
        The worst R-hat. It fails above 1.01, below 400 effective draws, or with a divergent transition.

    References
    ----------
    .. [1] Vehtari, A., Gelman, A., Simpson, D., Carpenter, B. and Bürkner, P.-C. (2021). Rank-normalization, folding,
       and localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16, 667-718.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import convergence
    >>> draws = np.random.default_rng(0).normal(size=(4, 500))
    >>> convergence(draws).failed, convergence(draws + np.arange(4)[:, None]).failed
    (False, True)
    """
    if not isinstance(draws, Convergence):
        draws = Convergence.of(dict(draws) if isinstance(draws, Mapping) else {"the quantity": np.asarray(draws)})
    size = f"{draws.ess:,.0f} effective draws"
    findings = (
        f"Independent runs of the sampler agree, with {size}.",
        f"Runs of the sampler disagree or are too short: {size} of {draws.slowest}.",
    )
    remedy = "Sample for longer, or fit a simpler model."
    return Diagnostic.of("convergence", "R-hat", draws.r_hat, MAX_R_HAT, not draws.met, findings, remedy)


def uniformity(p_values: ArrayLike, reference_size: int | None = None, above: float = 0.1) -> Diagnostic:
    """Check whether p-values are uniform, by the Kolmogorov-Smirnov distance.

    Parameters
    ----------
    p_values : array-like of shape (n_rows,)
        The p-values. NaN is left out.
    reference_size : int, default=None
        The number of rows that the p-values were estimated from, if they were.
    above : float, default=0.1
        P-values up to this, where anomalies lie, are left out.

    Returns
    -------
    Diagnostic
        The largest gap between their distribution function and the uniform one.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import uniformity
    >>> p_values = np.random.default_rng(0).random(500)
    >>> uniformity(p_values).failed, uniformity(p_values**4).failed
    (False, True)
    """
    name = "uniform p-values"
    values = present(shares("p-values", p_values))
    rescaled = np.sort(values[values > above] - above) / (1 - above)
    if len(values) < MIN_ROWS or not len(rescaled):
        return Diagnostic.skipped(name, f"It needs {MIN_ROWS} rows, some of them ordinary.")
    levels, counts = np.unique(rescaled, return_counts=True)
    empirical_cdf = np.cumsum(counts) / len(rescaled)
    # Tied p-values are judged where their run ends, which is the only place where they are exact.
    distance = np.abs(empirical_cdf - levels).max()
    n_reference = reference_size and round(reference_size * (1 - above))
    limit = max(special.kolmogi(LEVEL) / np.sqrt(effective_size(len(rescaled), n_reference)), 0.03)
    findings = (
        "Held-out p-values are evenly spread, as they should be.",
        "Ordinary rows score higher or lower than earlier ones did, so false alarm rates may be off.",
    )
    remedy = "Refit on recent rows, or add the cause of the difference as context."
    return Diagnostic.of(name, "largest gap", distance, limit, distance > limit, findings, remedy)


def _replicates(observed: ArrayLike, replicated: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return both as arrays, after checking that there are enough simulated tables of the observed size."""
    observed = np.asarray(observed, float).ravel()
    replicated = np.asarray(replicated, float)
    if replicated.ndim != 2 or replicated.shape[1] != len(observed) or len(replicated) < 100:
        raise InputError(
            f"replicated must hold at least 100 simulated tables of {len(observed):,} scores, not shape "
            f"{replicated.shape}."
        )
    return observed, replicated


def predictive_bulk(observed: ArrayLike, replicated: ArrayLike) -> Diagnostic:
    """Check whether the central scores are shaped like those simulated from the posterior predictive [1]_.

    Parameters
    ----------
    observed : array-like of shape (n_rows,)
        The scores of the rows that are taken as normal.
    replicated : array-like of shape (n_tables, n_rows)
        The scores of at least 100 tables simulated from the posterior predictive.

    Returns
    -------
    Diagnostic
        The largest gap between the distribution functions, at the simulated deciles.

    References
    ----------
    .. [1] Gelman, A., Meng, X.-L. and Stern, H. (1996). Posterior predictive assessment of model fitness via realized
       discrepancies. Statistica Sinica 6, 733-760.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import predictive_bulk
    >>> scores = np.random.default_rng(0).normal(size=(101, 200))
    >>> predictive_bulk(scores[0] + 2, scores[1:]).failed
    True
    """
    observed, replicated = _replicates(observed, replicated)
    levels = np.linspace(0.1, 0.9, 9)
    deciles = np.quantile(replicated, levels)
    # The first table is the observed one, and the rest give the null distribution of its gap.
    tables = np.vstack([observed, replicated])
    empirical_cdfs = (tables[:, :, None] <= deciles).mean(axis=1)
    gaps = np.abs(empirical_cdfs - levels).max(axis=1)
    limit = max(np.quantile(gaps[1:], 1 - LEVEL), 0.04)
    findings = (
        "The ordinary rows look like rows simulated from the model.",
        "The ordinary rows do not have the bell shapes that the model gave them.",
    )
    remedy = "Probabilities that rest on this model may be too high. Give a clean reference, or label a few rows."
    return Diagnostic.of("predictive bulk", "largest gap", gaps[0], limit, gaps[0] > limit, findings, remedy)


def predictive_tail(observed: ArrayLike, replicated: ArrayLike) -> Diagnostic:
    """Check whether more rows lie past the simulated 99% point than in simulated tables [1]_.

    Parameters
    ----------
    observed : array-like of shape (n_rows,)
        The scores of the rows that are taken as normal.
    replicated : array-like of shape (n_tables, n_rows)
        The scores of at least 100 tables simulated from the posterior predictive.

    Returns
    -------
    Diagnostic
        The share of the rows past that point and, for a failure, their positions.

    References
    ----------
    .. [1] Gelman, A., Meng, X.-L. and Stern, H. (1996). Posterior predictive assessment of model fitness via realized
       discrepancies. Statistica Sinica 6, 733-760.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import predictive_tail
    >>> scores = np.random.default_rng(0).normal(size=(101, 200))
    >>> predictive_tail(3 * scores[0], scores[1:]).failed
    True
    """
    observed, replicated = _replicates(observed, replicated)
    cut = np.quantile(replicated, 0.99)
    limit = max(np.quantile((replicated > cut).mean(axis=1), 1 - LEVEL), 0.02)
    share = np.mean(observed > cut)
    findings = (
        "Normal rows reach as far out as the model expects.",
        f"{share:.1%} of the normal rows lie where the model expects 1%.",
    )
    remedy = "These rows may be naturally extreme, or mild anomalies. Give a clean reference, or label a few of them."
    rows = np.flatnonzero(observed > cut).tolist()
    return Diagnostic.of("predictive tail", "share", share, limit, share > limit, findings, remedy, rows)


def autocorrelation(values: ArrayLike, names: Sequence[object] | None = None) -> Diagnostic:
    """Check whether any column is correlated with the row before.

    Parameters
    ----------
    values : array-like of shape (n_rows,) or (n_rows, n_columns)
        Numbers, in the table's order.
    names : sequence of length n_columns, default=None
        The columns' names, for the finding.

    Returns
    -------
    Diagnostic
        The largest absolute lag-1 rank correlation.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import autocorrelation
    >>> noise = np.random.default_rng(0).normal(size=200)
    >>> autocorrelation(noise).failed, autocorrelation(noise.cumsum()).failed
    (False, True)
    """
    values = as_columns(values)
    if len(values) < MIN_ROWS or not values.shape[1]:
        return Diagnostic.skipped("autocorrelation", f"It needs {MIN_ROWS} rows and a numeric column.")
    correlations = serial.rank_autocorrelations(values)
    worst = int(np.abs(correlations).argmax())
    limit = max(-special.ndtri(LEVEL / 2 / values.shape[1]) / np.sqrt(min(len(values), serial.MAX_ROWS)), 0.2)
    column = f"column {worst}" if names is None else names[worst]
    findings = "Neighbouring rows are unrelated.", f"Neighbouring rows are related, most of all in {column}."
    remedy = "If the table is only sorted, no harm is done. For a running process use Monitor (bayesad monitor)."
    value = abs(correlations[worst])
    return Diagnostic.of("autocorrelation", "lag-1 correlation", value, limit, value > limit, findings, remedy)


def clean_reference(probabilities: ArrayLike, limit: float = 0.9) -> Diagnostic:
    """Check whether a reference holds suspect rows.

    Parameters
    ----------
    probabilities : array-like of shape (n_rows,)
        The probabilities of its rows when it is not assumed to be clean.
    limit : float, default=0.9
        The probability above which a row is suspect.

    Returns
    -------
    Diagnostic
        The number of suspect rows, and their positions.

    Examples
    --------
    >>> from bayesad.diagnostics import clean_reference
    >>> clean_reference([0.01, 0.99, 0.2]).rows
    [1]
    """
    rows = np.flatnonzero(shares("probabilities", probabilities) > limit).tolist()
    return suspects_found(len(rows), rows)


def suspects_found(count: int, rows: Sequence[int]) -> Diagnostic:
    """Return the check of a reference that has `count` suspect rows. `rows` are the positions to list."""
    findings = (
        "No row of the reference is a clear anomaly.",
        f"Rows of the reference that would be flagged in an unlabelled table: {count:,}.",
    )
    remedy = "Check them, and label each 1 if it is an anomaly or 0 if it is normal. One label settles a group."
    return Diagnostic.of(
        "clean reference", "suspect rows", count, limit=0, failed=count, findings=findings, remedy=remedy, rows=rows
    )


def enough_draws(ess: float) -> Diagnostic:
    """Check the effective sample size of the draws of the share of anomalies.

    It must reach 100, for a Monte Carlo error of a tenth of the posterior standard deviation.
    """
    if np.isnan(ess):
        return Diagnostic.skipped("convergence", "The share of anomalies was not found by sampling.")
    finding = f"The draws of the share of anomalies are worth {ess:,.0f} independent ones."
    remedy = "Its interval is rough. Run again with another seed, and compare."
    return Diagnostic.of("convergence", "effective draws", ess, 100, ess < 100, (finding, finding), remedy)
