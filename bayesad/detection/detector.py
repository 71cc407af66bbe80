"""`Detector`: a table goes in, and calibrated anomaly probabilities come out."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from bayesad.detection.assessment import Assessment
from bayesad.detection.partitioned import Judging, PartitionedAssessment, known_of, sample_of
from bayesad.detection.partitions import POSITION, Partitions, is_partitioned, positions_of
from bayesad.detection.sampling import is_sampled
from bayesad.errors import InputError, listing, require_choice, require_share, warn
from bayesad.explain.overview import doubts_about_reference
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, find_column, is_unnamed, row_names
from bayesad.files.photographs import table_of_photographs
from bayesad.pipeline.calibration import MIN_ROWS
from bayesad.pipeline.fitted import FittedDetector
from bayesad.pipeline.fitting import DetectorAndRows, fit_detector, fit_layout
from bayesad.pipeline.learning import after_labels
from bayesad.pipeline.rows import BREACH, ScoredRows
from bayesad.pipeline.settings import FitSettings
from bayesad.posterior.probabilities import TwoGroupsPosterior
from bayesad.randomness import Seed, generator
from bayesad.records import saved_as
from bayesad.scorers.methods import resolve
from bayesad.scorers.registry import Method
from bayesad.stats.two_groups import PRIOR_RATE, RatePrior
from bayesad.store.archive import write_model
from bayesad.tables.declared import Codes
from bayesad.tables.disclosure import contents
from bayesad.tables.kinds import base
from bayesad.tables.kinds.embedding import Embedding
from bayesad.tables.kinds.oddness import Oddness
from bayesad.tables.kinds.photographs import Photographs
from bayesad.tables.labels import labels_by_position
from bayesad.tables.layout import Layout
from bayesad.tables.roles import GivenRoles
from bayesad.tables.rules import RuleSource
from bayesad.tables.structure import Shaping
from bayesad.workers import at_most_jobs, in_chunks

NOT_FOR_DASK = "Only fit and assess take a Dask DataFrame. Use assess(X).table."


# A Dask table, and the positions of the rows of it that were fitted.
type SampledPartitions = tuple[Partitions, np.ndarray]


class TrainingSource(NamedTuple):
    """The rows to fit and their labels, with the setting of `entity` that applies to them."""

    table: pd.DataFrame
    labels: np.ndarray
    entity: Any
    image_shape: tuple[int, ...]
    partitions: SampledPartitions | None


def _as_rows(X: Table, takes_photographs: bool = False) -> pd.DataFrame:
    if takes_photographs and (photographs := table_of_photographs(X)) is not None:
        return photographs
    if is_partitioned(X):
        raise InputError(NOT_FOR_DASK)
    if isinstance(X, np.ndarray) and X.ndim == 1 and not X.dtype.names and not (len(X) and isinstance(X[0], str)):
        raise InputError(
            "A 1-D array may be one column or one row. Reshape your data: X.reshape(-1, 1) or X.reshape(1, -1)."
        )
    # The copy is shallow for a DataFrame, and keeps later changes to the caller's table out of the results.
    return as_frame(X).copy(deep=not isinstance(X, pd.DataFrame))


class Detector(OutlierMixin, BaseEstimator):
    """Says how probable it is that each row is an anomaly, how sure that is, and why.

    Parameters
    ----------
    model : str, estimator or list, default="auto"
        A method's name, a model from `bayesad.models`, or a scikit-learn or PyOD detector. A list of any of these is an
        ensemble.
    clean : bool, default=False
        Whether the fitted rows are a known-good reference. Otherwise they may hold anomalies.
    context : iterable of column names, default=()
        Columns that rows are judged against, and never flagged for, such as age or a machine's mode.
    ignore : iterable of column names, default=()
        Columns to leave out. Row numbers, identifiers and timestamps are left out without being named.
    prior_rate : float, default=0.05
        The share of anomalies that is expected before the data are seen, between 0 and 0.5.
    random_state : int, Generator, RandomState or None, default=0
        The seed. Results are the same on any number of threads.
    roles : mapping, default=None
        From columns to "number", "angle", "category", "text", "event", "image", "identifier", "timestamp" or "ignored",
        where the guess in `columns_` is wrong.
    n_jobs : int or None, default=-1
        Threads; -1 is one per core.
    entity : column name, False or None, default=None
        The column that says which patient or machine a row is about. Each row is then also judged against that entity's
        other rows. None recognises an evident one, and False takes rows as unrelated.
    long : (test, value), (test, value, unit), False or None, default=None
        The columns of a table with one row for each result. None recognises an evident one.
    rules : iterable of str or paths, default=()
        Conditions that every valid row meets, such as "systolic > diastolic", or files with one on each line. A row
        that breaks one is flagged, and does not shape the model.
    missing : mapping or list, default=None
        The codes that stand for an empty cell: by column, as in ``{"insulin": [0]}``, or one list for all columns.
    embedding : str or path-like, default=None
        A pretrained model, by its name on huggingface.co or its folder, with which to judge the meaning of free text
        or photographs. It needs the extra `semantic`.

    Attributes
    ----------
    columns_ : DataFrame
        Each column's role.
    offset_ : float
        The value of `score_samples` below which a row is more probably an anomaly than not.
    suspects_ : Index
        The labels of the rows of a clean reference that would be flagged in an unlabelled table. A saved or copied
        detector holds no label, and gives their positions.
    n_features_in_ : int
        The number of columns in the fitted table.
    feature_names_in_ : ndarray of shape (n_columns,)
        Their names, if all are strings.

    Notes
    -----
    Scores follow the two-groups model (1 − p) F0 + p F1, and a row's probability is one minus its local false discovery
    rate [1]_. Its p-value is a rank among held-out scores, as a conformal p-value is [2]_, with a generalized Pareto
    tail past the highest ranks. The model allows for doubt about F0, with a prior that was fitted across many tables;
    docs/calibration.md has its equations.

    References
    ----------
    .. [1] Efron, B. (2008). Microarrays, empirical Bayes and the two-groups model. Statistical Science 23, 1-22.
    .. [2] Bates, S., Candès, E., Lei, L., Romano, Y. and Sesia, M. (2023). Testing for outliers with conformal
       p-values. Annals of Statistics 51, 149-178.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad import Detector
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> X[0] = 30
    >>> found = Detector().fit(X).assess()
    >>> bool(found.table.loc[0, "flag"])
    True
    """

    def __init__(
        self,
        model: Any = "auto",
        clean: bool = False,
        context: Iterable[Hashable] = (),
        ignore: Iterable[Hashable] = (),
        prior_rate: float = PRIOR_RATE,
        random_state: Seed = 0,
        *,
        roles: Mapping[Hashable, str] | None = None,
        n_jobs: int | None = -1,
        entity: Hashable | None = None,
        long: Any = None,
        rules: RuleSource = (),
        missing: Codes = None,
        embedding: PathLike | None = None,
    ) -> None:
        self.embedding = embedding
        self.entity = entity
        self.long = long
        self.rules = rules
        self.missing = missing
        self.model = model
        self.clean = clean
        self.context = context
        self.ignore = ignore
        self.prior_rate = prior_rate
        self.random_state = random_state
        self.roles = roles
        self.n_jobs = n_jobs

    def fit(self, X: Table, y: Any = None, labels: Any = None) -> Self:
        """Learn what is normal.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            An array, or a pandas, polars or Dask DataFrame. Dask is fitted on a sample of about 100,000 rows. An
            array with more axes is a stack of images. With an `embedding`, also a folder of photographs, or a list of
            their paths or pixels.
        y : None, default=None
            Ignored, as in scikit-learn.
        labels : Series or array-like of shape (n_rows,), default=None
            By row, 1 for a confirmed anomaly and 0 for a cleared row. Others are absent or NaN.

        Returns
        -------
        Detector
            This detector, fitted.
        """
        require_share("prior_rate", self.prior_rate, below=0.5)
        require_choice("clean", self.clean, [False, True])
        method = resolve(self.model)
        embedding = None if self.embedding is None else Embedding.named(self.embedding)
        source = self._read_training_table(X, labels, method, embedding)
        with at_most_jobs(self.n_jobs):
            fitted, rows = self._fit_source(source, method, embedding)
            if fitted.refutes_entity:
                fitted, rows = self._fit_source(source._replace(entity=False), method, embedding)
        self._adopt(fitted)
        self._training_rows: ScoredRows | None = rows
        self._partitions = source.partitions
        if fitted.summary.n_suspects:
            suspects = row_names(source.table.index, fitted.summary.suspects)
            warn(f"{doubts_about_reference(fitted.summary)} They are {listing(suspects)}.")
        return self

    def _fit_source(self, source: TrainingSource, method: Method, embedding: Embedding | None) -> DetectorAndRows:
        """Settle the roles of the columns, and run the steps of the fit."""
        if source.image_shape:
            layout = Layout.of_images(source.table, source.image_shape)
            proofreader = misentries = None
        else:
            shaping = self._shaping(source.table, method, embedding, source.entity)
            layout, proofreader, misentries = fit_layout(source.table, shaping, method)
        settings = FitSettings(layout, method, bool(self.clean), self._rate_prior(method), self.n_jobs, proofreader)
        return fit_detector(settings, source.table, misentries, source.labels, generator(self.random_state))

    def _read_training_table(
        self, X: Table, labels: Any, method: Method, embedding: Embedding | None
    ) -> TrainingSource:
        """Turn what was passed to `fit` into a table in memory, or raise an error that says why it cannot be fitted."""
        entity = self.entity
        partitions = None
        if is_partitioned(X):
            X, labels, entity, partitions = self._sample_of(X, labels, method)
        table = _as_rows(X, bool(embedding and embedding.takes_images))
        if not method.takes_context and self.context:
            raise InputError("A model written in PyMC takes no context. Use those columns as covariates inside it.")
        image_shape = X.shape[1:] if getattr(X, "ndim", 2) > 2 and embedding is None else ()
        column_settings = self.context, self.ignore, self.roles, self.entity, self.long, self.rules, self.missing
        if image_shape and any(column_settings):
            raise InputError("Images have no columns to name in context, ignore, roles or the like. Leave those out.")
        if not table.shape[1]:
            raise InputError(f"The table has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required.")
        if len(table) < MIN_ROWS:
            raise InputError(f"At least {MIN_ROWS} rows are needed, and the table has {len(table)} sample(s).")
        labels = np.full(len(table), np.nan) if labels is None else labels_by_position(labels, table.index)
        return TrainingSource(table, labels, entity, image_shape, partitions)

    def _sample_of(
        self, X: Table, labels: Any, method: Method
    ) -> tuple[pd.DataFrame, np.ndarray, Any, SampledPartitions]:
        """Return the rows of a Dask table to fit, their labels, the `entity` that suits them, and where they lie."""
        partitions = Partitions.of(X)
        entity = self.entity
        known = partitions.labels(labels)
        positions = known.index.to_numpy()
        rows = partitions.excerpt(positions, with_sample=True)
        if len(rows) < len(partitions):
            table = _as_rows(rows.drop(columns=POSITION))
            structure = self._shaping(table, method, None, entity).of(table)[0]
            entities = structure.entities
            grouped = replace(partitions, keys=structure.keys)
            is_required = bool(structure.long or (entities and entities.is_given))
            if structure.keys and is_required:
                rows = sample_of(grouped, positions)
            elif entities and grouped.has_enough_entities(whole := grouped.excerpt(positions, with_sample=True)):
                rows = whole
            else:
                entity = False
        sampled = positions_of(rows)
        return rows.drop(columns=POSITION), known.reindex(sampled).to_numpy(), entity, (partitions, sampled)

    def _shaping(self, table: pd.DataFrame, method: Method, embedding: Embedding | None, entity: Any) -> Shaping:
        long = self.long
        if method.name != "auto":
            if long:
                raise InputError(
                    f"A long table has a model of its own. Leave out the method {method.name}, or pivot it."
                )
            long = False
        return Shaping(
            given=GivenRoles.read(table.columns, self.context, self.ignore, self.roles),
            entity=entity,
            long=long,
            missing=self.missing,
            rules=self.rules,
            guesses_angles=method.takes_context,
            learning=base.Learning(bool(self.clean), embedding),
            compresses=method.name == "compression",
        )

    def _rate_prior(self, method: Method) -> RatePrior:
        if method.rate_prior is None:
            return RatePrior.of_mean(self.prior_rate)
        prior = RatePrior(*method.rate_prior)
        if self.prior_rate != PRIOR_RATE and not np.isclose(self.prior_rate, prior.mean):
            raise InputError(
                f"prior_rate is {self.prior_rate:g} for the Detector and {prior.mean:g} for its model. Give it once."
            )
        return prior

    def _adopt(self, fitted: FittedDetector) -> None:
        """Take a fit as this detector's, and set the attributes that scikit-learn expects."""
        self.fitted_ = fitted
        self.n_features_in_ = len(fitted.layout.names)
        even_score = fitted.calibration.posterior.even_score()
        self.offset_ = -(min(even_score, BREACH / 2) if fitted.layout.structure.declared.rules else even_score)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in fitted.layout.names):
            self.feature_names_in_ = np.array(fitted.layout.names, object)

    @property
    def _fitted(self) -> FittedDetector:
        if not hasattr(self, "fitted_"):
            check_is_fitted(self)
        return self.fitted_

    @property
    def suspects_(self) -> pd.Index:
        """The doubtful rows of a clean reference, as an Index."""
        positions = self._fitted.summary.suspects
        rows = getattr(self, "_training_rows", None)
        return pd.Index(positions) if rows is None else rows.table.index[positions]

    @property
    def keeps_rows_(self) -> bool:
        """Whether the fitted method holds training rows, so that saving it needs consent."""
        return self._fitted.keeps_rows

    @property
    def columns_(self) -> pd.DataFrame:
        """Each column's role, as a DataFrame."""
        return self._fitted.layout.describe()

    def assess(
        self, X: Table = None, rate: float | None = None, labels: Any = None, history: Table = None
    ) -> Assessment:
        """Judge a batch, or with no argument the fitted rows, each by models that were fitted without it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns), default=None
            The batch. It updates p, the share of anomalies, and so each row's probability.
        rate : float, default=None
            A value at which to hold p fixed instead.
        labels : Series or array-like of shape (n_rows,), default=None
            For rows of the batch. They sharpen its probabilities, and leave the detector and its scores as they are.
        history : DataFrame, default=None
            Other rows of the batch's entities, which are not judged. The fitted rows are history only if given here.

        Returns
        -------
        Assessment
            The probabilities, decisions and reasons. For a Dask DataFrame it is a `PartitionedAssessment`.
        """
        fitted = self._fitted
        correction = None
        if rate is not None:
            require_share("rate", rate)
        if history is not None and (X is None or is_partitioned(X) or not fitted.layout.structure.entities):
            raise InputError("history goes with a batch in memory, and a detector that was fitted with an entity.")
        if X is None and labels is not None:
            raise InputError("Labels of the fitted rows belong in fit(X, labels=...).")
        if is_partitioned(X) or (X is None and getattr(self, "_partitions", None)):
            return cast(Assessment, self._assess_partitions(X, rate, labels))
        with at_most_jobs(self.n_jobs):
            rows = getattr(self, "_training_rows", None) if X is None else self._score(X, history)
            if rows is None:
                raise InputError("A saved or copied Detector holds no rows. Pass the table to judge: assess(table).")
            posterior = self._posterior(rows, rate)
            if labels is not None:
                rows = replace(rows, labels=labels_by_position(labels, rows.table.index))
                if rate is None:
                    in_sample = is_sampled(rows.table, fitted.layout.structure.keys)
                    posterior, correction = after_labels(fitted, rows, in_sample, posterior)
        return Assessment(fitted.named_by(rows.table), rows, posterior, self._settings(), correction)

    def _posterior(self, rows: ScoredRows, rate: float | None) -> TwoGroupsPosterior:
        """Return the posterior for these rows: with p held at `rate`, or else updated by their scores."""
        fitted = self._fitted
        posterior = fitted.calibration.posterior
        if rate is not None:
            return posterior.at_rate(rate)
        if rows.is_batch or fitted.is_reference:
            return fitted.given_counts(fitted.counts_of(rows))
        return posterior.with_known(rows.share_unmodelled)

    def _assess_partitions(self, X: Table, rate: float | None, labels: Any) -> PartitionedAssessment:
        fitted = self._fitted
        structure = fitted.layout.structure
        posterior = fitted.calibration.posterior
        if "event" in fitted.layout.roles:
            raise InputError("Events are judged in memory, since each rests on those before it. Give a pandas table.")
        if rate is not None:
            posterior = posterior.at_rate(rate)
        if X is None:
            assert self._partitions and self._training_rows
            partitions, fitted_positions = self._partitions
            known = known_of(self._training_rows, fitted_positions)
            is_batch = len(known) < len(partitions)
            if not is_batch:
                posterior = self._posterior(self._training_rows, rate)
        else:
            fitted.layout.align(X._meta, "Detector")
            partitions = Partitions.of(X)
            is_batch = True
            known = partitions.labels(labels).to_frame("labels")
        judging = Judging(fitted, known, is_batch, posterior, settings=self._settings())
        found = PartitionedAssessment(replace(partitions, keys=structure.keys), judging)
        if rate is not None or not is_batch:
            return found
        found = found.given_counts()
        return found if labels is None else found.given_labels()

    def _score(self, X: Table, history: Table = None) -> ScoredRows:
        needed = self._fitted.layout.needed
        if isinstance(X, pd.Series) and X.index.is_unique and not (len(needed) == 1 and is_unnamed(X.index)):
            is_one_row = all(find_column(name, X.index) is not None for name in needed)
            if is_one_row:
                X = pd.DataFrame([X.to_dict()], None if X.name is None else [X.name])
        takes_photographs = any(isinstance(kind, Photographs) for kind in self._fitted.layout.judged.kinds)
        table = _as_rows(X, takes_photographs)
        return self._fitted.score_table(table, self.n_jobs, None if history is None else _as_rows(history))

    def _map_scores(self, X: Table, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply a function to the rows' scores, by the fast path if `X` is a plain array of numbers."""
        proofreader = self._fitted.proofreader
        if (proofreader and proofreader.units) or (rows := self._fitted.layout.plain_rows(X)) is None:
            return function(self._score(X).scores)
        return in_chunks(lambda chunk: function(self.fitted_.plain_scores(rows[chunk])), len(rows), self.n_jobs)

    def score_samples(self, X: Table) -> np.ndarray:
        """Score rows with scikit-learn's sign.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (n_rows,)
            Minus the score, so that lower is more anomalous.
        """
        return self._map_scores(X, np.negative)

    def decision_function(self, X: Table) -> np.ndarray:
        """Score rows relative to `offset_`.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (n_rows,)
            Negative where a row is more probably an anomaly than not.
        """
        return self.score_samples(X) - self.offset_

    def predict(self, X: Table) -> np.ndarray:
        """Decide on each row.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (n_rows,)
            -1 for an anomaly, and +1 for a normal row.
        """
        return np.where(self.decision_function(X) < 0, -1, 1)

    def fit_predict(self, X: Table, y: Any = None, **fit_params: Any) -> np.ndarray:
        """Fit, and decide on each row by models that were fitted without it.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The rows to judge.
        y : None, default=None
            Ignored, as in scikit-learn.
        **fit_params
            Passed to `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            -1 for an anomaly, and +1 for a normal row.
        """
        if is_partitioned(X):
            raise InputError(NOT_FOR_DASK)
        rows = self.fit(X, **fit_params)._training_rows
        assert rows is not None
        return np.where(-rows.scores < self.offset_, -1, 1)

    def anomaly_probability(self, X: Table) -> np.ndarray:
        """Judge each row alone: p is that of the fitted table, or `prior_rate` for a clean reference.

        Parameters
        ----------
        X : array-like or DataFrame of shape (n_rows, n_columns)
            The rows to judge.

        Returns
        -------
        ndarray of shape (n_rows,)
            The posterior probability that each row is an anomaly.
        """
        if self._fitted.layout.structure.declared.rules:
            rows = self._score(X)
            return np.where(rows.is_broken, 1.0, self._fitted.calibration.posterior.probability(rows.scores))
        return self._map_scores(X, self._fitted.calibration.posterior.probability)

    def _settings(self) -> dict[str, Any]:
        """Return the parameters as plain values."""
        plain = self._fitted.layout.settings(self.roles, self.random_state)
        embedding = None if self.embedding is None else str(self.embedding)
        return self.get_params(deep=False) | plain | {"model": self._fitted.method, "embedding": embedding}

    def save(self, path: PathLike, keep_rows: bool = False, keep_levels: bool = False) -> str:
        """Write one file that `bayesad.load` reads. Without consent, it holds no row and no text from a cell.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        keep_rows : bool, default=False
            Consent to saving a method that needs its training rows, and so its levels too.
        keep_levels : bool, default=False
            Consent to saving levels, and a long table's tests and units, as text. Otherwise they are fingerprints.

        Returns
        -------
        str
            What the file holds.
        """
        fitted = self._fitted
        held = [kind.noun for kind in fitted.layout.judged.kinds if isinstance(kind, Oddness)]
        if held and not keep_rows:
            raise InputError(
                f"The model holds the normal {' and '.join(held)}, so anyone with the file could read them. "
                "If they may be shared, consent with keep_rows=True (--keep-rows)."
            )
        if fitted.keeps_rows and not keep_rows:
            raise InputError(
                f"The method {fitted.method} keeps training rows, so anyone with the file could read them. "
                "Consent with keep_rows=True (--keep-rows), or use a method that keeps none, such as the default."
            )
        keep_levels = keep_levels or keep_rows
        write_model(path, SavedDetector(self._settings() | {"n_jobs": -1}, fitted if keep_levels else fitted.sealed()))
        rows = "the judged cells of the training rows" if fitted.keeps_rows else "no row"
        return contents(fitted.layout, rows, keep_levels)

    def __getstate__(self) -> dict[str, Any]:
        """Like a saved model, a pickle leaves out the fitted table, which is held only for `assess()`."""
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name not in ("_training_rows", "_partitions")}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


@saved_as("detector", entry_names={"fitted": ""})
@dataclass(frozen=True)
class SavedDetector:
    """What a saved detector's file holds: its parameters and its fit."""

    parameters: dict[str, Any]
    fitted: FittedDetector

    def estimator(self) -> Detector:
        detector = Detector(**self.parameters)
        detector._adopt(self.fitted)
        return detector
