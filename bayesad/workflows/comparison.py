"""Several methods on one table, side by side."""

import time
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesad.checks.evaluation import OURS, Evaluation
from bayesad.detection.assessment import Assessment
from bayesad.detection.detector import Detector
from bayesad.display.html import Grid, fragment
from bayesad.errors import ConvergenceWarning, InputError
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table
from bayesad.scorers.methods import resolve
from bayesad.workers import announce

USUAL_METHODS = ("auto", "hotelling", "mahalanobis", "knn", "lof", "kde", "ocsvm", "iforest", "pca")
MEASURES = ["AUROC", "average precision", "Brier skill", "calibration error", "precision", "recall"]


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `compare_methods` returns.

    Attributes
    ----------
    found : dict of str to Assessment
        Each method's assessment.
    seconds : dict of str to float
        The time that each took.
    evaluations : dict of str to Evaluation
        Each method's evaluation, if labels were given.
    refused : dict of str to str
        Why any other method has no assessment.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import compare_methods
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> comparison = compare_methods(X, ["hotelling", "knn"])
    >>> comparison.probabilities.shape, comparison.agreement.shape
    ((50, 2), (2, 2))
    """

    found: dict[str, Assessment]
    seconds: dict[str, float]
    evaluations: dict[str, Evaluation]
    refused: dict[str, str]

    @property
    def table(self) -> pd.DataFrame:
        """By method: the rows flagged, the share of anomalies, the seconds taken and, given labels, the measures."""
        rows = {}
        for name, assessment in self.found.items():
            rows[name] = {
                "flagged": int(assessment.table["flag"].sum()),
                "share": assessment.contamination.mean(),
                "seconds": self.seconds[name],
            }
            if evaluation := self.evaluations.get(name):
                measures = evaluation.methods[OURS].measure(np.ones(len(evaluation.index)))
                rows[name] |= {measure: measures[measure] for measure in MEASURES}
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")

    @property
    def probabilities(self) -> pd.DataFrame:
        """The probabilities, as a DataFrame with one column per method."""
        first = next(iter(self.found.values())).table
        return pd.DataFrame(
            {name: assessment.table["probability"].to_numpy() for name, assessment in self.found.items()}, first.index
        )

    @property
    def agreement(self) -> pd.DataFrame:
        """For each pair of methods, the share of one's top 5% of rows that are among the other's."""
        n_top = max(len(self.probabilities) // 20, 1)
        tops = {name: set(assessment.ranking(n_top)) for name, assessment in self.found.items()}
        shared = [[len(first & second) / n_top for second in tops.values()] for first in tops.values()]
        return pd.DataFrame(shared, pd.Index(tops, name="method"), list(tops))

    def headline(self) -> str:
        """Sum up the agreement.

        Returns
        -------
        str
            How many rows are flagged by all methods, and by at least one.
        """
        votes = (self.probabilities >= 0.5).sum(axis=1)
        return (
            f"Of {len(votes):,} rows, {(votes == len(self.found)).sum():,} are flagged by all {len(self.found)} "
            f"methods, and {(votes > 0).sum():,} by at least one."
        )

    def formatted(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Format the results as text.

        Returns
        -------
        table : DataFrame
            The cells of `table`.
        agreement : DataFrame
            The cells of `agreement`.
        """
        table = self.table.map(lambda value: "" if np.isnan(value) else f"{value:.3f}")
        table = table.assign(
            flagged=self.table["flagged"].map("{:,}".format), seconds=self.table["seconds"].map("{:.1f}".format)
        )
        return table.reset_index(), self.agreement.map("{:.2f}".format).reset_index()

    def report(self, path: PathLike) -> None:
        """Write one HTML file with the tables, and each method's boundary in two columns.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.comparison import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        refusals = [f"{name} was left out: {why}" for name, why in self.refused.items()]
        return "\n".join([self.headline(), *refusals, self.formatted()[0].to_string(index=False)])

    def _repr_html_(self) -> str:
        return fragment([self.headline(), *(Grid(cells, ["method"]) for cells in self.formatted())])


def _by_name(models: list[Any]) -> dict[str, Any]:
    """Key models by their names. A name that comes again gets a number, as in "knn 2"."""
    names = pd.Series([resolve(model).name for model in models], dtype=object)
    numbered = names + " " + (names.groupby(names).cumcount() + 1).astype(str)
    return dict(zip(names.mask(names.duplicated(), numbered), models, strict=True))


def compare_methods(
    X: Table,
    methods: Iterable[Any] | Mapping[str, Any] = USUAL_METHODS,
    *,
    labels: Any = None,
    reference: Table = None,
    **settings: Any,
) -> Comparison:
    """Run a `Detector` with each method, and with the same settings.

    Parameters
    ----------
    X : array-like or DataFrame of shape (n_rows, n_columns)
        The rows to judge.
    methods : iterable or mapping, default=USUAL_METHODS
        Names or models, or a mapping from labels to them. The usual ones are "auto", "hotelling", "mahalanobis", "knn",
        "lof", "kde", "ocsvm", "iforest" and "pca".
    labels : Series or array-like of shape (n_rows,), default=None
        Known outcomes, used only to evaluate.
    reference : array-like or DataFrame of shape (n_reference, n_columns), default=None
        Known-good rows to fit on, in place of X itself.
    **settings
        Passed to each `Detector`.

    Returns
    -------
    Comparison
        The assessments, side by side.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.diagnostics import compare_methods
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> comparison = compare_methods(X, ["hotelling", "knn"])
    >>> list(comparison.table.index)
    ['hotelling', 'knn']
    """
    if not isinstance(methods, Mapping):
        methods = _by_name([methods] if isinstance(methods, str) else list(methods))
    comparison = Comparison(found={}, seconds={}, evaluations={}, refused={})
    for name, model in methods.items():
        announce(f"Running {name}")
        start = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                detector = Detector(model, reference is not None, **settings)
                detector.fit(X if reference is None else reference)
            comparison.found[name] = detector.assess(None if reference is None else X)
        except InputError as error:
            comparison.refused[name] = str(error)
            continue
        comparison.seconds[name] = time.perf_counter() - start
        if labels is not None:
            comparison.evaluations[name] = comparison.found[name].evaluate(labels)
    if not comparison.found:
        raise InputError(next(iter(comparison.refused.values()), "Give at least one method."))
    return comparison
