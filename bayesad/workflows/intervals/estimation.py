"""`reference_intervals`: the central 95% of healthy results, from routine ones that include the ill."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from bayesad.display.formatting import format_range, percent
from bayesad.errors import InputError, counted, listing
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, require_columns
from bayesad.randomness import Seed, generator
from bayesad.stats.sampling.credible import LEVEL, credible_quantiles
from bayesad.tables.panel.entities import key_codes
from bayesad.workers import run_tasks, serial_blas
from bayesad.workflows.intervals.analytes import Analyte, read_analytes
from bayesad.workflows.intervals.fitting import LIMIT_Z, FittedAnalyte

# CLSI asks for 120 results even from people who are known to be healthy.
MIN_RESULTS = 120
MIN_DISTINCT = 6
# With more than this share beyond a detection limit, the healthy median is not seen.
MAX_CENSORED = 0.6
# A level gets a row of the table if it has this many results, and a number gets about the second number of rows.
MIN_LEVEL_RESULTS = 30
N_STEPS = 7
MAX_CONTEXTS = 3
# From this share of pathological results on, the healthy ones are hardly a clear majority.
MANY_PATHOLOGICAL = 0.35
LIMITS = ["lower", "upper", "lower_low", "lower_high", "upper_low", "upper_high"]


def _why_unusable(analyte: Analyte) -> str:
    if len(analyte.values) < MIN_RESULTS:
        return f"{analyte.name} has {counted(len(analyte.values), 'result')}, and needs at least {MIN_RESULTS}"
    if np.mean(analyte.censoring != 0) > MAX_CENSORED:
        return f"{analyte.name} has {percent(np.mean(analyte.censoring != 0))} of its results beyond a detection limit"
    exact = analyte.values[analyte.censoring == 0]
    low, high = np.quantile(analyte.values, [0.05, 0.75])
    if len(np.unique(exact)) < MIN_DISTINCT or low == high:
        return f"{analyte.name} has too few different values"
    return ""


def _steps(column: pd.Series, role: str) -> list[Any]:
    """Return a context's values in the table: its common levels, or round numbers that span most of it."""
    if role != "number":
        codes = key_codes(column)
        levels, first, counts = np.unique(codes, return_index=True, return_counts=True)
        return sorted(
            column.iloc[first[(levels >= 0) & (counts >= min(MIN_LEVEL_RESULTS, int(counts.max())))]], key=str
        )
    values = pd.to_numeric(column, errors="coerce").dropna()
    if values.nunique() <= N_STEPS:
        return sorted(values.unique())
    low, high = values.quantile([0.005, 0.995])
    width = (high - low or np.ptp(values)) / (N_STEPS + 2)
    step = min(size for size in 10 ** np.floor(np.log10(width)) * np.array([1, 2, 5, 10]) if size >= width)
    return list((step * np.arange(np.ceil(low / step), high // step + 1)).round(10))


def _limits(fitted: FittedAnalyte, contexts: pd.DataFrame, level: float = LEVEL) -> pd.DataFrame:
    lower, upper = np.quantile(
        fitted.centile_draws([-LIMIT_Z, LIMIT_Z], contexts), [0.5, *credible_quantiles(level)], axis=1
    ).swapaxes(0, 1)
    return pd.DataFrame(np.column_stack([lower[0], upper[0], *lower[1:], *upper[1:]]), contexts.index, LIMITS)


@dataclass(frozen=True, repr=False, eq=False)
class ReferenceIntervals:
    """What `reference_intervals` returns.

    Attributes
    ----------
    fits : dict
        The posterior of each analyte, by its name.
    contexts : DataFrame
        The context columns of the input.
    notes : list of str
        How the table was understood, and which analytes got no interval.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import reference_intervals
    >>> found = reference_intervals({"sodium": np.random.default_rng(0).normal(140, 2, 2000)})
    >>> found.table.loc["sodium", ["lower", "upper"]].astype(float).round().tolist()
    [136.0, 144.0]
    """

    fits: dict[Hashable, FittedAnalyte]
    contexts: pd.DataFrame
    notes: list[str]

    def _strata(self, analyte: Hashable) -> pd.DataFrame:
        """Return the contexts of an analyte's rows of `table`, with its levels before its numbers."""
        fitted = self.fits[analyte]
        roles = fitted.covariates.roles if fitted.covariates else {}
        names = sorted(roles, key=lambda name: roles[name] == "number")
        steps = [_steps(self.contexts[name].iloc[fitted.analyte.rows], roles[name]) for name in names]
        return pd.DataFrame(list(product(*steps)), columns=pd.Index(names, object))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A DataFrame with a row for each analyte and stratum, indexed by analyte.

        The context columns come first, and are empty where they make no material difference. `lower` and `upper` hold
        the central 95% of healthy results, and the columns that end in `_low` and `_high` are their 90% credible
        intervals. `pathological` is the share of the analyte's `results` that are judged not to be healthy.
        """
        parts = []
        for name, fitted in self.fits.items():
            strata = self._strata(name)
            answers = _limits(fitted, strata)
            answers = answers.assign(pathological=fitted.posterior.shape.rate.mean(), results=len(fitted.analyte.rows))
            strata = strata.reindex(columns=self.contexts.columns)
            strata = strata.rename(columns=lambda column: f"input_{column}" if column in LIMITS else column)
            parts.append(pd.concat([strata, answers], axis=1).set_axis(pd.Index([name] * len(strata), name="analyte")))
        return pd.concat(parts)

    def at(self, analyte: Hashable, contexts: Table, level: float = LEVEL) -> pd.DataFrame:
        """Give one analyte's limits for any patients.

        Parameters
        ----------
        analyte : hashable
            A label in the index of `table`.
        contexts : DataFrame or dict
            The context columns, such as ``{"Age": [34], "Sex": ["f"]}``.
        level : float, default=0.9
            The level of the limits' credible intervals.

        Returns
        -------
        DataFrame
            Indexed like `contexts`, with the limits and credible intervals of `table`.
        """
        fitted = self.fits[require_columns([analyte], pd.Index(self.fits), "analyte")[0]]
        contexts = as_frame(contexts)
        contexts = contexts[require_columns(fitted.context, contexts.columns, "The interval")].set_axis(
            fitted.context, axis=1
        )
        return pd.concat(
            _limits(fitted, contexts.iloc[start : start + 2000], level) for start in range(0, len(contexts) or 1, 2000)
        )

    def summary_of(self, analyte: Hashable) -> str:
        """Say in one sentence what is normal for an analyte.

        Parameters
        ----------
        analyte : hashable
            A label in the index of `table`.

        Returns
        -------
        str
            Its limits, what they depend on, and the share of its results that seem pathological.
        """
        rows = self.table.loc[[analyte]]
        context = self.fits[analyte].context
        limits = format_range(rows["lower"].min(), rows["upper"].max())
        normal = f"depends on {' and '.join(map(str, context))}, within {limits}" if context else f"is {limits}"
        share = percent(round(rows["pathological"].iloc[0], 2) or 0.01)
        results = counted(rows["results"].iloc[0], "result")
        return f"Normal {analyte} {normal}, and about {share} of its {results} seem pathological."

    @property
    def verdict(self) -> str:
        """In a sentence: which analytes need more than one interval, or else that none does."""
        split = [name for name, fitted in self.fits.items() if fitted.context]
        analytes = counted(len(self.fits), "analyte")
        if split:
            contexts = dict.fromkeys(str(context) for name in split for context in self.fits[name].context)
            which = f"{len(split)} of {analytes}: {listing(split, 5)}"
            return f"What is normal depends on {' or '.join(contexts)} for {which}."
        if self.contexts.shape[1]:
            return f"One interval serves all patients, for each of {analytes}."
        return f"Reference intervals were found for {analytes}."

    @property
    def findings(self) -> list[str]:
        """In sentences: how the table was understood, and which intervals are missing or doubtful."""
        crowded = [name for name, fitted in self.fits.items() if fitted.posterior.shape.rate.mean() > MANY_PATHOLOGICAL]
        doubt = (
            f"So many results of {listing(crowded)} seem pathological that the limits are doubtful. Leave out the "
            "wards where most patients are ill, or give a context that separates two healthy groups."
        )
        return self.notes + [doubt] * bool(crowded)

    def report(self, path: PathLike) -> None:
        """Write one offline HTML page, with a plot of each analyte.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.intervals import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return "\n".join([*map(self.summary_of, self.fits), *self.findings])


def reference_intervals(
    table: Table,
    *,
    context: Iterable[Hashable] = (),
    analytes: Iterable[Hashable] | None = None,
    long: Any = None,
    entity: Any = None,
    random_state: Seed = 0,
) -> ReferenceIntervals:
    """Estimate the central 95% of healthy results, from routine results of which a minority are pathological.

    Parameters
    ----------
    table : array-like, Series or DataFrame
        One column for each analyte, or one row for each result. Cells such as ``<0.01`` are detection limits.
    context : list of column names, default=()
        Up to three columns that the limits may depend on, such as age and sex. Each is used for the analytes in which
        it makes a material difference.
    analytes : list of names, default=None
        The columns or tests to estimate. The default is all that hold measurements.
    long : tuple of column names or False, default=None
        The columns of tests, of values and of any units, as for `Detector`. The default recognises them.
    entity : column name or False, default=None
        The patient, of whom only the last result is used. The default recognises the column.
    random_state : int, Generator, RandomState or None, default=0
        The seed.

    Returns
    -------
    ReferenceIntervals
        The limits with their credible intervals, and the share of results that seem pathological.

    Notes
    -----
    As in refineR [1]_, healthy results are normal after a Box-Cox transform. Here they are F0 of a contamination
    mixture, which docs/intervals.md states.

    References
    ----------
    .. [1] Ammer, T. et al. (2021). refineR: a novel algorithm for reference interval estimation from real-world data.
       Scientific Reports 11, 16023.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import reference_intervals
    >>> rng = np.random.default_rng(0)
    >>> alt = np.r_[rng.lognormal(3, 0.35, 4000), rng.lognormal(4.5, 0.5, 1000)]
    >>> bool(36 < reference_intervals({"ALT": alt}).table.loc["ALT", "upper"] < 44)
    True
    """
    rng = generator(random_state)
    table = as_frame(table)
    context = require_columns(context, table.columns, "context")
    if len(context) > MAX_CONTEXTS:
        raise InputError(f"An interval takes up to {MAX_CONTEXTS} contexts, and not {len(context)}. Leave some out.")
    found, notes = read_analytes(table, analytes, context, long, entity)
    problems = list(map(_why_unusable, found))
    usable = [analyte for analyte, problem in zip(found, problems, strict=True) if not problem]
    reasons = "; ".join([problem for problem in problems if problem][:5])
    if not usable:
        raise InputError(f"No interval can be estimated: {reasons}. Give the results of a longer period.")
    if reasons:
        notes.append(f"No interval for {counted(len(found) - len(usable), 'analyte')}: {reasons}.")
    # Every analyte has the same seed, so that its answer does not depend on which others are asked for.
    seed = rng.integers(2**63)
    with serial_blas():
        fits = run_tasks(
            lambda analyte: FittedAnalyte.fit(analyte, table, context, np.random.default_rng(seed)),
            usable,
            -1,
            "Fitting",
        )
    return ReferenceIntervals({fitted.analyte.name: fitted for fitted in fits}, table[context], notes)
