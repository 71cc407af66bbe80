"""Comparing models of a table: its likelihood, its number of components, and whether it has anomalies."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesad.display.html import Grid, fragment
from bayesad.errors import ConvergenceWarning, DataWarning, InputError, counted, listing
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, require_columns, row_names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.models.regression import Regression
from bayesad.randomness import Seed, generator
from bayesad.stats.gibbs.search import simplest_adequate
from bayesad.stats.sampling.criteria import MAX_P_WAIC, MAX_PARETO_K
from bayesad.tables.layout import Layout
from bayesad.workflows.candidates import ERRORS, Candidate, Family, Search, best_of, could_change_choice, deciding
from bayesad.workflows.criteria_table import as_latex, as_markdown, cells_of, marks_of

# Whole numbers whose median is above this are taken as measurements.
MAX_TYPICAL_COUNT = 1000


def _noise(first: Candidate, second: Candidate) -> float:
    """How far Monte Carlo error might move the difference of their WAICs."""
    return float(ERRORS * np.hypot(first.waic.monte_carlo_error, second.waic.monte_carlo_error))


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """What `select_model` returns.

    Attributes
    ----------
    candidates : list of Candidate
        Every model that was fitted, with its criteria.
    chosen : Candidate
        The one that was chosen.
    data : DataFrame
        The rows and columns that were compared on.
    index : Index
        The index of the whole table.
    positions : ndarray of int
        Where the rows of `data` are in `index`.
    seed : int
        The seed of every fit.
    response : column name or None
        The column that regressions were fitted to.
    remarks : list of str
        On how the table was understood.
    command : str
        What repeats this selection exactly.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> x = np.random.default_rng(0).normal(size=40)
    >>> selection = select_model(x, components=[1])
    >>> int(selection.table["chosen"].sum()), selection.model.n_components_
    (1, 1)
    """

    candidates: list[Candidate]
    chosen: Candidate
    data: pd.DataFrame
    index: pd.Index
    positions: np.ndarray
    seed: int
    response: Hashable | None
    remarks: list[str]
    command: str

    @property
    def model(self) -> Any:
        """The chosen model, fitted."""
        return self.chosen.model

    @property
    def table(self) -> pd.DataFrame:
        """All models as a DataFrame, with the lowest WAIC first and any unconverged ones last."""
        rows = {}
        ranked = deciding(self.candidates)
        bests = {name: getattr(best_of(self.candidates, name), name) for name in ("waic", "loo")}
        for own in sorted(self.candidates, key=lambda own: (not own.is_converged, own.waic.deviance)):
            row = {"K": own.n_components, **vars(own.family), "parameters": own.n_parameters}
            for name, best in bests.items():
                criterion = getattr(own, name)
                row |= {
                    name: criterion.deviance,
                    f"mcse_{name}": criterion.monte_carlo_error,
                    f"p_{name}": criterion.parameters,
                }
                row |= {
                    f"d_{name}": criterion.deviance - best.deviance,
                    f"se_d_{name}": criterion.error_of_difference(best),
                }
                row[f"{name}_unreliable"] = list(self.data.index[criterion.unreliable])
            chains = own.model.convergence_
            better = sum(own.waic.deviance - each.waic.deviance > _noise(own, each) for each in ranked)
            row |= {"bic": own.bic, "r_hat": chains.r_hat, "ess": chains.ess, "converged": chains.met}
            row["rank"] = 1 + better if own in ranked else np.nan
            rows[own.name] = row | {"eligible": own.is_eligible, "chosen": own is self.chosen}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def sentence(self) -> str:
        """Which model was chosen, and why."""
        chosen = self.chosen
        best = best_of(self.candidates)
        is_lowest = all(best.waic.deviance <= own.waic.deviance for own in self.candidates)
        lowest = "the lowest WAIC" + " of the unmarked models" * (not is_lowest)
        if chosen is best:
            return f"Chose {chosen.name}: it has {lowest}, and no simpler one is within one standard error of it."
        return (
            f"Chose {chosen.name}: it is the simplest model within one standard error of {lowest}, that of "
            f"{best.name} (difference {chosen.waic.deviance - best.waic.deviance:.1f}, standard error "
            f"{chosen.waic.error_of_difference(best.waic):.1f})."
        )

    def _doubts(self) -> list[str]:
        chosen = self.chosen
        best = best_of(self.candidates)
        close = [
            own.name
            for own in deciding(self.candidates)
            if (own is chosen or own.n_parameters < chosen.n_parameters)
            and own is not best
            and abs(own.waic.deviance - best.waic.deviance - own.waic.error_of_difference(best.waic))
            < _noise(own, best)
        ]
        notes = [
            f"It is a close call: {'; '.join(close)} could be on the other side of that limit by Monte Carlo error."
        ] * bool(close)
        if rivals := [own.name for own in could_change_choice(self.candidates)]:
            notes.append(f"With far longer chains, these marked models might change the choice: {'; '.join(rivals)}.")
        return notes

    @property
    def notes(self) -> list[str]:
        """Whether PSIS-LOO and BIC agree, and what puts the choice in doubt, as a list of sentences."""
        ranked = deciding(self.candidates)
        by_loo = simplest_adequate(ranked, "loo")
        by_bic = min(ranked, key=lambda own: own.bic)
        of_bic = "agrees with WAIC" if by_bic is self.chosen else f"would choose {by_bic.name}"
        notes = [
            *self.remarks,
            "By the same rule, PSIS-LOO "
            + ("agrees" if by_loo is self.chosen else f"would choose {by_loo.name}")
            + "."
            + f" BIC {of_bic}." * (not np.isnan(by_bic.bic)),
            *self._doubts(),
            f"The chosen model has {self.model.convergence_}.",
        ]
        for name, criterion, sign in (
            ("WAIC", self.chosen.waic, f"variance above {MAX_P_WAIC}"),
            ("LOO", self.chosen.loo, f"Pareto k above {MAX_PARETO_K}"),
        ):
            if len(rows := criterion.unreliable):
                named = listing(row_names(self.index, self.positions[rows]))
                notes.append(f"Its {name} is in doubt because of {counted(len(rows), 'row')} with a {sign}: {named}.")
        notes += marks_of(self.formatted())
        if len(self.data) < len(self.index):
            notes.append(f"Models were compared on {len(self.data):,} of the {len(self.index):,} rows.")
        return notes

    def formatted(self, most: int | None = None) -> pd.DataFrame:
        """Format the table as text. Marked models play no part in the choice, and `notes` says why.

        Parameters
        ----------
        most : int, default=None
            How many of the best models to show, besides the chosen one. The default is all.

        Returns
        -------
        DataFrame
            One row per model.
        """
        return cells_of(self.table, most)

    def to_markdown(self, most: int | None = None) -> str:
        """Format the table as Markdown.

        Parameters
        ----------
        most : int, default=None
            How many of the best models to show, besides the chosen one. The default is all.

        Returns
        -------
        str
            A pipe table.
        """
        return as_markdown(self.formatted(most))

    def to_latex(self, most: int | None = None) -> str:
        """Format the table as LaTeX.

        Parameters
        ----------
        most : int, default=None
            How many of the best models to show, besides the chosen one. The default is all.

        Returns
        -------
        str
            A tabular for the booktabs package, with its notes.
        """
        return as_latex(self.formatted(most))

    def report(self, path: PathLike) -> None:
        """Write one HTML file with the table, the criteria against K, and the fitted densities.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.selection import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return "\n".join([self.sentence, *self.notes, self.formatted(10).to_string(index=False)])

    def _repr_html_(self) -> str:
        return fragment([self.sentence, *self.notes, Grid(self.formatted(10), words=["Model"])])


class _Scope(NamedTuple):
    families: list[Family]
    data: pd.DataFrame
    is_usable: np.ndarray
    columns: dict[str, Any]
    remarks: list[str]


def _are_counts(column: pd.Series) -> bool:
    values, censoring = read_numbers(column.to_frame(), quietly=True)
    values = values[~np.isnan(values)]
    is_whole = len(values) and not censoring.any() and ((values >= 0) & (values % 1 == 0)).all()
    return bool(is_whole and np.gcd.reduce(values.astype(np.int64)) == 1 and np.median(values) <= MAX_TYPICAL_COUNT)


def _families_of(*likelihoods: str) -> list[Family]:
    return [Family(own == "student", "", odd, False, own) for own, odd in product(likelihoods, [False, True])]


def _regressions(table: pd.DataFrame, columns: dict[str, Any]) -> _Scope:
    y = table[columns["y"]]
    likelihoods = ["gaussian", "student"]
    if "trials" in columns or (
        _are_counts(y) and np.nanmax(read_numbers(y.to_frame(), quietly=True)[0]) <= 1 and "exposure" not in columns
    ):
        likelihoods = ["binomial"]
    elif "exposure" in columns or _are_counts(y):
        likelihoods = ["poisson", "negative_binomial", *likelihoods * ("exposure" not in columns)]
    response, model, _, _, is_usable = Regression(likelihoods[0])._prepare(table, columns)
    terms = listing(response.design.terms[1:], 12) or "nothing else"
    remark = (
        f"Each model is a regression of {y.name} on {terms}"
        + f", with an intercept for each {columns.get('entity')}" * model.has_entities
    )
    return _Scope(_families_of(*likelihoods), table, is_usable, columns, [f"{remark}."])


def _mixtures(table: pd.DataFrame, ignore: list[Hashable], unskew: bool) -> _Scope:
    layout = Layout.fit(table, ignore=ignore, transform=unskew, sort=False)
    layout.require_numbers("Model selection", "To use them as covariates, name a response.")
    data = table[list(layout.judged.continuous)]
    is_usable = ~layout.encode(table)[0].numbers_only().is_blank()
    covariances = ["full", "diag"][: data.shape[1]]
    scales = [False, True][: 1 + bool(layout.judged.scaling.bend.any())]
    families = [Family(*choice) for choice in product([False, True], covariances, [False, True], scales)]
    counts = [name for name, column in data.items() if _are_counts(column)]
    if counts and data.shape[1] == 1:
        remark = f"{layout.label(counts[0])} holds counts, so Poisson and negative binomial models were compared too."
        return _Scope(
            families + _families_of("poisson", "negative_binomial"), data, is_usable, {"y": counts[0]}, [remark]
        )
    counts = [name for name in counts if data[name].nunique() > 3 and data[name].isin([0, 1]).any()]
    remark = f"{listing(map(layout.label, counts))} could be counts. To model one as such, name it as the response."
    return _Scope(families, data, is_usable, {}, [remark] * bool(counts))


def select_model(
    X: Table,
    components: Iterable[int] | None = None,
    *,
    ignore: Iterable[Hashable] = (),
    unskew: bool = False,
    response: Hashable | None = None,
    covariates: Iterable[Hashable] | None = None,
    entity: Hashable | None = None,
    exposure: Hashable | None = None,
    trials: Hashable | None = None,
    max_rows: int = 2000,
    random_state: Seed = 0,
    n_jobs: int | None = -1,
) -> Selection:
    """Compare mixtures of a table, or regressions of a response, each with and without contamination.

    Mixtures are Gaussian or Student-t, and full or diagonal. Counts also get Poisson and negative binomial models. The
    choice is the converged model with the fewest parameters within one standard error of the best WAIC [1]_. PSIS-LOO
    [2]_ and BIC [3]_ are reported beside it.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The table.
    components : iterable of int, default=None
        The values of K. By default 1 to 3, and then more while the choice has the largest.
    ignore : iterable of column names, default=()
        Columns to leave out.
    unskew : bool, default=False
        Whether to also try every model with the skewed columns on a log scale.
    response : column name, default=None
        The column to regress on the others.
    covariates : iterable of column names, default=None
        Its covariates. The default is all the other columns.
    entity : column name, default=None
        As for `Regression.fit`.
    exposure : column name, default=None
        As for `Regression.fit`.
    trials : column name, default=None
        As for `Regression.fit`.
    max_rows : int, default=2000
        A larger table is compared on a random sample of this many rows.
    random_state : int, Generator, RandomState or None, default=0
        The seed.
    n_jobs : int or None, default=-1
        Threads; -1 is one per core. Results do not depend on it.

    Returns
    -------
    Selection
        The table of criteria, and the chosen model.

    References
    ----------
    .. [1] Watanabe, S. (2010). Asymptotic equivalence of Bayes cross validation and widely applicable information
       criterion in singular learning theory. Journal of Machine Learning Research 11, 3571-3594.
    .. [2] Vehtari, A., Gelman, A. and Gabry, J. (2017). Practical Bayesian model evaluation using leave-one-out
       cross-validation and WAIC. Statistics and Computing 27, 1413-1432.
    .. [3] Schwarz, G. (1978). Estimating the dimension of a model. Annals of Statistics 6, 461-464.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> x = np.random.default_rng(0).normal(size=40)
    >>> selection = select_model(x, components=[1])
    >>> selection.table[["waic", "loo", "bic"]].shape
    (4, 3)
    """
    table = as_frame(X)
    counts = None if components is None else sorted(set(components))
    seed = (
        int(random_state)
        if isinstance(random_state, int | np.integer)
        else int(generator(random_state).integers(2**31))
    )
    given = {"y": response, "entity": entity, "exposure": exposure, "trials": trials}
    columns = {
        key: require_columns([name], table.columns, key if key != "y" else "response")[0]
        for key, name in given.items()
        if name is not None
    }
    ignore = require_columns(ignore, table.columns, "ignore")
    named = require_columns(covariates, table.columns, "covariates")
    settings = {"components": counts, "ignore": ignore or None, "unskew": unskew, "response": response}
    settings |= {"covariates": None if covariates is None else named}
    settings |= {"entity": entity, "exposure": exposure, "trials": trials, "max_rows": max_rows}
    command = "".join(f"{name}={own!r}, " for name, own in settings.items() if own is not None and own is not False)

    if response is not None:
        used = (
            table.drop(columns=ignore)
            if covariates is None
            else table[list(dict.fromkeys([*named, *columns.values()]))]
        )
        scope = _regressions(used, columns)
    elif columns or covariates is not None:
        raise InputError("Covariates, entity, exposure and trials are for a regression. Name its response too.")
    else:
        scope = _mixtures(table, ignore, unskew)
    positions = np.sort(generator(seed).permutation(np.flatnonzero(scope.is_usable))[:max_rows])
    data = scope.data.iloc[positions]
    with warnings.catch_warnings():
        for category in ConvergenceWarning, DataWarning, RuntimeWarning:
            warnings.simplefilter("ignore", category)
        candidates = Search(scope.families, data, scope.columns, seed, n_jobs).run(counts)
    chosen = simplest_adequate(deciding(candidates))
    command = f"select_model(X, {command}random_state={seed})"
    return Selection(
        candidates, chosen, data, table.index, positions, seed, scope.columns.get("y"), scope.remarks, command
    )
