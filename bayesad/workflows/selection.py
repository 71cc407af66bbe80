"""Comparing models of a table: its likelihood, its number of components, and whether it has anomalies."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesad.display.html import Grid, fragment
from bayesad.display.tabular import as_latex
from bayesad.errors import ConvergenceWarning, DataWarning, InputError, counted, listing
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, require_columns, row_names
from bayesad.files.parsing.numbers import read_numbers
from bayesad.models.mixture.density import COVARIANCES
from bayesad.models.regression import Regression
from bayesad.randomness import Seed, generator
from bayesad.stats.gibbs.search import is_adequate, simplest_adequate, tolerance
from bayesad.stats.sampling.credible import LEVEL
from bayesad.stats.sampling.criteria import MAX_P_WAIC, MAX_PARETO_K
from bayesad.tables.layout import Layout
from bayesad.workflows.candidates import (
    MCSE_MULTIPLE,
    ComparedModel,
    ModelFamily,
    Search,
    best_of,
    could_change_choice,
    rankable,
)
from bayesad.workflows.criteria_table import KEY, as_markdown, cells_of, marks_of, notes_beside

# Whole numbers whose median is above this are taken as measurements.
MAX_TYPICAL_COUNT = 1000


def _monte_carlo_margin(first: ComparedModel, second: ComparedModel) -> float:
    """How far Monte Carlo error might move the difference of their WAICs."""
    return float(MCSE_MULTIPLE * np.hypot(first.waic.monte_carlo_error, second.waic.monte_carlo_error))


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """What `select_model` returns.

    Attributes
    ----------
    candidates : list of ComparedModel
        Every model that was fitted, with its criteria.
    chosen : ComparedModel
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
        Sentences on how the table was understood.
    command : str
        The call or command that repeats this selection exactly.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import select_model
    >>> x = np.random.default_rng(0).normal(size=40)
    >>> selection = select_model(x, components=[1])
    >>> int(selection.table["chosen"].sum()), selection.model.n_components_
    (1, 1)
    """

    candidates: list[ComparedModel]
    chosen: ComparedModel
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
        ranked = rankable(self.candidates)
        bests = {name: getattr(best_of(self.candidates, name), name) for name in ("waic", "loo")}
        for fit in sorted(self.candidates, key=lambda fit: (not fit.is_converged, fit.waic.deviance)):
            row = {"K": fit.n_components, **vars(fit.family), "parameters": fit.n_parameters}
            for name, best in bests.items():
                criterion = getattr(fit, name)
                row |= {
                    name: criterion.deviance,
                    f"mcse_{name}": criterion.monte_carlo_error,
                    f"p_{name}": criterion.parameters,
                    f"d_{name}": criterion.deviance - best.deviance,
                    f"se_d_{name}": criterion.error_of_difference(best),
                    f"{name}_unreliable": list(self.data.index[criterion.unreliable]),
                }
            convergence = fit.model.convergence_
            n_better = sum(
                fit.waic.deviance - other.waic.deviance > _monte_carlo_margin(fit, other) for other in ranked
            )
            row |= {"bic": fit.bic, "r_hat": convergence.r_hat, "ess": convergence.ess, "converged": convergence.met}
            row["rank"] = 1 + n_better if fit in ranked else np.nan
            rows[fit.name] = row | {"eligible": fit.is_eligible, "chosen": fit is self.chosen}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("model")

    @property
    def sentence(self) -> str:
        """Which model was chosen, and why."""
        chosen = self.chosen
        best = best_of(self.candidates)
        is_lowest = all(best.waic.deviance <= candidate.waic.deviance for candidate in self.candidates)
        lowest = "the lowest WAIC" if is_lowest else "the lowest WAIC of the unmarked models"
        if chosen is best:
            return f"Chose {chosen.name}: it has {lowest}, and no simpler one is as good, to within its error."
        return (
            f"Chose {chosen.name}: it is the simplest model that WAIC cannot tell from the one with {lowest}, "
            f"{best.name} (difference {chosen.waic.deviance - best.waic.deviance:.1f}, standard error "
            f"{chosen.waic.error_of_difference(best.waic):.1f})."
        )

    def _doubts(self) -> list[str]:
        """Return notes on the ways in which Monte Carlo error might have changed the choice."""
        chosen = self.chosen
        best = best_of(self.candidates)

        def is_near_limit(candidate: ComparedModel) -> bool:
            margin = candidate.waic.deviance - best.waic.deviance - tolerance(candidate.waic, best.waic)
            return abs(margin) < _monte_carlo_margin(candidate, best)

        close = [
            candidate.name
            for candidate in rankable(self.candidates)
            if (candidate is chosen or candidate.n_parameters < chosen.n_parameters)
            and candidate is not best
            and is_near_limit(candidate)
        ]
        notes = []
        alike = {
            candidate.n_components
            for candidate in rankable(self.candidates)
            if candidate.n_components != chosen.n_components and is_adequate(candidate.waic, best.waic)
        }
        if alike:
            others = " or ".join(f"K={k}" for k in sorted(alike))
            notes.append(f"WAIC cannot tell K={chosen.n_components} from {others}, so the simpler model is taken.")
        if close:
            notes.append(
                f"It is a close call: {'; '.join(close)} could be on the other side of that limit by Monte Carlo error."
            )
        if rivals := [rival.name for rival in could_change_choice(self.candidates)]:
            notes.append(f"With far longer chains, these marked models might change the choice: {'; '.join(rivals)}.")
        return notes

    def _other_criteria(self) -> str:
        """Say whether PSIS-LOO and BIC would make the same choice."""
        ranked = rankable(self.candidates)
        by_loo = simplest_adequate(ranked, "loo")
        by_bic = min(ranked, key=lambda candidate: candidate.bic)
        loo_verdict = "agrees" if by_loo is self.chosen else f"would choose {by_loo.name}"
        bic_verdict = "agrees with WAIC" if by_bic is self.chosen else f"would choose {by_bic.name}"
        sentence = f"By the same rule, PSIS-LOO {loo_verdict}."
        return sentence if np.isnan(by_bic.bic) else f"{sentence} BIC {bic_verdict}."

    @property
    def notes(self) -> list[str]:
        """Whether PSIS-LOO and BIC agree, and what puts the choice in doubt, as a list of sentences."""
        notes = [
            *self.remarks,
            self._other_criteria(),
            *self._doubts(),
            f"The chosen model has {self.model.convergence_}.",
        ]
        for name, criterion, symptom in (
            ("WAIC", self.chosen.waic, f"variance above {MAX_P_WAIC}"),
            ("LOO", self.chosen.loo, f"Pareto k above {MAX_PARETO_K}"),
        ):
            if len(rows := criterion.unreliable):
                named = listing(row_names(self.index, self.positions[rows]))
                notes.append(
                    f"Its {name} is in doubt because of {counted(len(rows), 'row')} with a {symptom}: {named}."
                )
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
        cells = self.formatted(most)
        return as_latex(cells, [*KEY, *marks_of(cells)])

    def report(self, path: PathLike, level: float = LEVEL) -> None:
        """Write one HTML file with the table, the criteria against K, the fitted densities and a Methods paragraph.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        level : float, default=0.9
            The level of the intervals of the chosen model's parameters.
        """
        from bayesad.reports.selection import write_report

        write_report(self, path, level)

    def __repr__(self) -> str:
        cells = self.formatted(10)
        return "\n".join([self.sentence, *notes_beside(self.notes, cells), cells.to_string(index=False)])

    def _repr_html_(self) -> str:
        cells = self.formatted(10)
        return fragment([self.sentence, *notes_beside(self.notes, cells), Grid(cells, words=["Model"])])


class _Scope(NamedTuple):
    """What a selection compares: the model families, the table and its usable rows, and remarks for the user.

    `columns` is as for `Search`.
    """

    families: list[ModelFamily]
    data: pd.DataFrame
    is_usable: np.ndarray
    columns: dict[str, Any]
    remarks: list[str]


def _are_counts(column: pd.Series) -> bool:
    """Whether a column holds uncensored whole numbers from 0 up, of modest size and with no common factor."""
    values, censoring = read_numbers(column.to_frame(), quietly=True)
    values = values[~np.isnan(values)]
    is_whole = len(values) and not censoring.any() and ((values >= 0) & (values % 1 == 0)).all()
    return bool(is_whole and np.gcd.reduce(values.astype(np.int64)) == 1 and np.median(values) <= MAX_TYPICAL_COUNT)


def _regression_families(*likelihoods: str) -> list[ModelFamily]:
    return [
        ModelFamily(student=likelihood == "student", contaminated=contaminated, likelihood=likelihood)
        for likelihood, contaminated in product(likelihoods, [False, True])
    ]


def _likelihoods_for(y: pd.Series, columns: dict[str, Any]) -> list[str]:
    """Return the likelihoods that suit a response, given which of trials and exposure `columns` names."""
    if "trials" in columns:
        return ["binomial"]
    if "exposure" in columns:
        return ["poisson", "negative_binomial"]
    if not _are_counts(y):
        return ["gaussian", "student"]
    if np.nanmax(read_numbers(y.to_frame(), quietly=True)[0]) <= 1:
        return ["binomial"]
    return ["poisson", "negative_binomial", "gaussian", "student"]


def _regressions(table: pd.DataFrame, columns: dict[str, Any]) -> _Scope:
    y = table[columns["y"]]
    likelihoods = _likelihoods_for(y, columns)
    response, model, _, _, is_usable = Regression(likelihoods[0])._prepare(table, columns)
    terms = listing(response.design.terms[1:], 12) or "nothing else"
    remark = f"Each model is a regression of {y.name} on {terms}"
    if model.has_entities:
        remark += f", with an intercept for each {columns.get('entity')}"
    return _Scope(_regression_families(*likelihoods), table, is_usable, columns=columns, remarks=[f"{remark}."])


def _mixtures(table: pd.DataFrame, ignore: list[Hashable], unskew: bool) -> _Scope:
    layout = Layout.fit(table, ignore=ignore, transform=unskew, sort=False)
    layout.require_numbers("Model selection", "To use them as covariates, name a response.")
    data = table[list(layout.judged.continuous)]
    is_usable = ~layout.encode(table)[0].numbers_only().is_blank()
    covariances = COVARIANCES if data.shape[1] > 1 else ("full", "tied")
    unskew_choices = [False, True] if layout.judged.scaling.bend.any() else [False]
    families = [
        ModelFamily(student=student, covariance=covariance, contaminated=contaminated, unskew=on_log_scale)
        for student, covariance, contaminated, on_log_scale in product(
            [False, True], covariances, [False, True], unskew_choices
        )
    ]
    count_columns = [name for name, column in data.items() if _are_counts(column)]
    if count_columns and data.shape[1] == 1:
        remark = (
            f"{layout.label(count_columns[0])} holds counts, so Poisson and negative binomial models were compared too."
        )
        families += _regression_families("poisson", "negative_binomial")
        return _Scope(families, data, is_usable, columns={"y": count_columns[0]}, remarks=[remark])
    count_columns = [name for name in count_columns if data[name].nunique() > 3 and data[name].isin([0, 1]).any()]
    remark = (
        f"{listing(map(layout.label, count_columns))} could be counts. To model one as such, name it as the response."
    )
    return _Scope(families, data, is_usable, columns={}, remarks=[remark] if count_columns else [])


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

    Mixtures are Gaussian or Student-t, with full, diagonal, tied or spherical covariances. Counts also get Poisson and
    negative binomial models. The choice is the converged model with the fewest parameters within one standard
    error of the best WAIC [1]_, or within 4 if that is more. PSIS-LOO [2]_ and BIC [3]_ are beside it.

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
    if isinstance(random_state, int | np.integer):
        seed = int(random_state)
    else:
        seed = int(generator(random_state).integers(2**31))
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
    typed = {name: setting for name, setting in settings.items() if setting is not None and setting is not False}
    keywords = "".join(f"{name}={setting!r}, " for name, setting in typed.items())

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
        candidates = Search(scope.families, data, scope.columns, seed=seed, n_jobs=n_jobs).run(counts)
    chosen = simplest_adequate(rankable(candidates))
    return Selection(
        candidates=candidates,
        chosen=chosen,
        data=data,
        index=table.index,
        positions=positions,
        seed=seed,
        response=scope.columns.get("y"),
        remarks=scope.remarks,
        command=f"select_model(X, {keywords}random_state={seed})",
    )
