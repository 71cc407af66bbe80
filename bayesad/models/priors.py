"""Priors of mixture components, stated in the user's units."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from bayesad.errors import InputError
from bayesad.inference.mixture.conjugate import NormalWishart
from bayesad.io.frames import require_columns
from bayesad.io.records import saved_as
from bayesad.preprocessing.encoding import Encoding

type ByColumn = float | Sequence[float] | Mapping[Hashable, float] | None

# Anomalies are expected to spread this many times as widely as the table.
ANOMALY_BREADTH = 4.0
# What the width that a mixture's components have in common is worth to each of them, in rows.
SHARED_SD_ROWS = 8.0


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
        The expected standard deviation, given likewise. The default is the column's robust spread, or four times that
        for anomalies. The components of a mixture instead learn a common width, whose prior mean is that spread over K.
    mean_rows : float, default=None
        How many rows of data `mean` is worth. The default is 0.01, or 1 for anomalies.
    sd_rows : float, default=None
        How many rows of data `sd` is worth. The default is 1, or 5 for anomalies. A learnt common width is worth 8.
    concentration : float, default=4.0
        The Dirichlet parameter of a mixture's weights. The default discourages tiny components.
    widen : float, default=1.0
        A factor on `sd`, whether that is given or the default.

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
        given = (
            f"{part.name}={value!r}"
            for part in fields(self)
            if not _is_default(value := getattr(self, part.name), part.default)
        )
        return f"Prior({', '.join(given)})"

    def _plain(self) -> "Prior":
        mean, sd = (dict(own.items()) if isinstance(own, Mapping | pd.Series) else own for own in (self.mean, self.sd))
        return replace(self, mean=mean, sd=sd)

    def for_anomalies(self) -> "Prior":
        """Fill in the defaults that anomalies have.

        Returns
        -------
        Prior
            A copy whose `mean_rows` and `sd_rows` are 1 and 5, unless they were given.
        """
        return replace(
            self,
            mean_rows=1.0 if self.mean_rows is None else self.mean_rows,
            sd_rows=5.0 if self.sd_rows is None else self.sd_rows,
        )

    def on_model_scale(self, encoding: Encoding, default_sd: np.ndarray) -> NormalWishart:
        """Convert this prior to the scale on which the model is fitted.

        Parameters
        ----------
        encoding : Encoding
            The columns and their scaling.
        default_sd : ndarray of shape (n_columns,)
            The standard deviation on that scale, where `sd` gives none.

        Returns
        -------
        NormalWishart
            The conjugate prior of one component.
        """
        scaling = encoding.scaling
        mean_rows, sd_rows = (
            0.01 if self.mean_rows is None else self.mean_rows,
            1 if self.sd_rows is None else self.sd_rows,
        )
        mean = _by_column(self.mean, encoding, "mean")
        mean = np.where(np.isnan(mean), scaling.centre, mean)
        sd = _by_column(self.sd, encoding, "sd") * np.exp(scaling.log_jacobian(mean))
        sd = self.widen * np.where(np.isnan(sd), default_sd, sd)
        if min(mean_rows, sd_rows, self.concentration, *sd) <= 0:
            raise InputError(f"In {self!r}, sd, mean_rows, sd_rows and concentration must all be above 0.")
        return NormalWishart(scaling.forward(mean), float(mean_rows), np.diag(sd_rows * sd**2), len(sd) + 1.0 + sd_rows)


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
    return "\n    ".join(lines + table.to_string(float_format="{:.4g}".format, max_rows=12).splitlines())
