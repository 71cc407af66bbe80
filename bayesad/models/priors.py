"""Priors of mixture components, stated in the user's units."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.files.frames import require_columns
from bayesad.records import saved_as
from bayesad.stats.gibbs.conjugate import NormalWishart
from bayesad.tables.encoding import Encoding

type ByColumn = float | Sequence[float] | Mapping[Hashable, float] | None

# A table's anomalies are expected to spread this many times as widely as its normal rows.
CORE_BREADTH = 6.0
# The prior sample size, for each of a mixture's components, of the width that they share.
SHARED_SD_ROWS = 8.0
# The prior sample sizes of the robust core's mean and covariance, in a contamination mixture with one normal component.
CORE_MEAN_ROWS = 1.0
CORE_SD_ROWS = 5.0


@saved_as("prior")
@dataclass(frozen=True)
class Prior:
    """What is believed about a component before the data. Whatever is left out takes a default scaled to the data.

    Parameters
    ----------
    mean : float, sequence or mapping, default=None
        The expected mean: one number, one per column, or a mapping from some of the columns. The default is the
        column's median.
    sd : float, sequence or mapping, default=None
        The expected standard deviation, given likewise. The default is the column's robust spread. The components of
        a mixture instead learn a common width, whose prior mean is that spread over K.
    mean_rows : float, default=None
        How many rows of data `mean` is worth. The default is 0.01, or 1 for anomalies.
    sd_rows : float, default=None
        How many rows of data `sd` is worth. The default is 1. A learnt common width is worth 8.
    concentration : float, default=4.0
        The Dirichlet parameter of a mixture's weights. The default discourages tiny components.
    widen : float, default=1.0
        A factor on `sd`, whether that is given or the default.

    Notes
    -----
    In a `ContaminationMixture`, the defaults come from a robust fit of the normal rows. Anomalies get its mean, its
    correlations and six times its deviations. A single normal component gets its mean and covariance, which are worth
    1 and 5 rows.

    Examples
    --------
    >>> import numpy as np
    >>> from bayesad.models import Gaussian, Prior
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> model = Gaussian(prior=Prior(mean=5, mean_rows=10_000)).fit(X)
    >>> round(float(model.posterior_["posterior"]["mean"].mean()))
    5
    """

    mean: ByColumn = None
    sd: ByColumn = None
    mean_rows: float | None = None
    sd_rows: float | None = None
    concentration: float = 4.0
    widen: float = 1.0

    def __repr__(self) -> str:
        given = []
        for field in fields(self):
            value = getattr(self, field.name)
            if not _is_default(value, field.default):
                given.append(f"{field.name}={value!r}")
        return f"Prior({', '.join(given)})"

    def _plain(self) -> "Prior":
        """Return a copy that can be saved, with dicts in place of Series and other mappings."""
        return replace(self, mean=_with_plain_mapping(self.mean), sd=_with_plain_mapping(self.sd))

    def for_anomalies(self) -> "Prior":
        """Fill in the defaults that anomalies have.

        Returns
        -------
        Prior
            A copy whose `mean_rows` is 1, unless that was given.
        """
        return replace(self, mean_rows=1.0 if self.mean_rows is None else self.mean_rows)

    def _anchored(self) -> "Prior":
        """Return a copy with the stronger defaults that F0 has under contamination.

        With weaker ones, F0 could settle on a tight minority of rows and leave the rest to F1.
        """
        mean_rows = CORE_MEAN_ROWS if self.mean is None and self.mean_rows is None else self.mean_rows
        sd_rows = CORE_SD_ROWS if self.sd is None and self.sd_rows is None else self.sd_rows
        return replace(self, mean_rows=mean_rows, sd_rows=sd_rows)

    def on_model_scale(
        self, encoding: Encoding, default_mean: np.ndarray | None, default_covariance: np.ndarray
    ) -> NormalWishart:
        """Convert this prior to the scale on which the model is fitted.

        Parameters
        ----------
        encoding : Encoding
            The columns and their scaling.
        default_mean : ndarray of shape (n_columns,) or None
            The mean on that scale, where `mean` gives none. None stands for the columns' medians.
        default_covariance : ndarray of shape (n_columns, n_columns)
            The covariance on that scale. Columns for which `sd` is given take neither its variances nor its
            correlations.

        Returns
        -------
        NormalWishart
            The conjugate prior of one component.
        """
        scaling = encoding.scaling
        mean_rows = 0.01 if self.mean_rows is None else self.mean_rows
        sd_rows = 1 if self.sd_rows is None else self.sd_rows
        mean = _by_column(self.mean, encoding, "mean")
        centre = scaling.forward(np.where(np.isnan(mean), scaling.centre, mean))
        if default_mean is not None:
            centre = np.where(np.isnan(mean), default_mean, centre)
        sd = _by_column(self.sd, encoding, "sd") * np.exp(scaling.log_jacobian(scaling.backward(centre)))
        is_default = np.isnan(sd)
        sd = self.widen * np.where(is_default, np.sqrt(default_covariance.diagonal()), sd)
        if min(mean_rows, sd_rows, self.concentration, *sd) <= 0:
            raise InputError(f"In {self!r}, sd, mean_rows, sd_rows and concentration must all be above 0.")
        covariance = np.where(np.outer(is_default, is_default), self.widen**2 * default_covariance, np.diag(sd**2))
        return NormalWishart(
            centre=centre, centre_rows=float(mean_rows), scatter=sd_rows * covariance, dof=len(sd) + 1.0 + sd_rows
        )


def _with_plain_mapping(value: ByColumn) -> ByColumn:
    return dict(value.items()) if isinstance(value, Mapping | pd.Series) else value


def _is_default(value: object, default: object) -> bool:
    return value is default or (isinstance(value, float) and value == default)


def _by_column(value: ByColumn, encoding: Encoding, name: str) -> np.ndarray:
    """One number per column, NaN where none is given."""
    columns = pd.Index(encoding.coordinates)
    if isinstance(value, Mapping | pd.Series):
        given = require_columns(list(value.keys()), columns, f"The prior's {name}")
        return pd.Series([value[key] for key in value.keys()], given, float).reindex(columns).to_numpy()  # noqa: SIM118
    numbers = np.asarray(np.nan if value is None else value, float)
    if numbers.size not in (1, len(columns)):
        raise InputError(f"The prior's {name} has {numbers.size} values for {len(columns)} columns. Give one for each.")
    return np.broadcast_to(numbers.ravel(), len(columns))


def describe_prior(distribution: NormalWishart, encoding: Encoding) -> str:
    """The prior in the user's units, as indented lines."""
    sd_rows = distribution.dof - len(distribution.centre) - 1
    mean = encoding.scaling.backward(distribution.centre)
    sd = np.sqrt(np.diag(distribution.scatter) / sd_rows) / np.exp(encoding.scaling.log_jacobian(mean))
    table = pd.DataFrame({"mean": mean, "sd": sd}, pd.Index(encoding.coordinates, tupleize_cols=False))
    lines = [f"normal-inverse-Wishart; the mean is worth {distribution.centre_rows:g} rows and the sd {sd_rows:g}"]
    if np.tril(distribution.scatter, -1).any():
        lines[0] += ", with the correlations of the normal rows"
    return "\n    ".join(lines + table.to_string(float_format="{:.4g}".format, max_rows=12).splitlines())
