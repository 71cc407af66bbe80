"""`compare_rates`: which hospital, ward or site has a rate that is out of line."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayesad.display.formatting import cell_words, figures, format_probability, percent
from bayesad.errors import InputError, counted, listing, require_share
from bayesad.files.atomic import PathLike
from bayesad.files.frames import Table, as_frame, require_column, require_columns
from bayesad.posterior.providers import Counts, ProviderModel
from bayesad.randomness import Seed, generator
from bayesad.stats.two_groups import PRIOR_RATE, RatePrior
from bayesad.workers import serial_blas
from bayesad.workflows.rates.case_mix import expected_counts
from bayesad.workflows.rates.events import Events

# With fewer units, one outlier can hardly be told from a wide ordinary spread.
FEW_UNITS = 8


def expected_words(expected: float) -> str:
    return f"{expected:,.0f}" if expected >= 100 else f"{expected:.1f}" if expected >= 1 else f"{expected:.2g}"


@dataclass(frozen=True, repr=False, eq=False)
class Rates:
    """What `compare_rates` returns.

    Attributes
    ----------
    table : DataFrame
        Indexed by unit, the most probable outlier first. `size` is its patients, trials or exposure, and `observed` and
        `expected` are its events. `ratio` is the posterior median of its true rate over the expected one, with the 90%
        credible interval `lower` to `upper`. `p_value` is two-sided, among ordinary units, and `probability` is that
        of being an outlier.
    model : ProviderModel
        The posterior of the ordinary units' level and overdispersion, and of the share of outliers.
    counts : Counts
        The units' counts as the model took them, in the order of `table`.
    settings : dict
        The columns that were used, and the prior.
    n_unused : int
        The rows that had no outcome, unit or denominator.

    Examples
    --------
    >>> import pandas as pd
    >>> from bayesad import compare_rates
    >>> wards = pd.DataFrame({"ward": list("abcdefghij"), "falls": [9, 12, 8, 11, 10, 7, 13, 10, 9, 45], "days": 900})
    >>> compare_rates(wards, "falls", "ward", exposure="days").table.index[0]
    'j'
    """

    table: pd.DataFrame
    model: ProviderModel
    counts: Counts
    settings: dict[str, Any]
    n_unused: int

    @property
    def overdispersion(self) -> float:
        """The standard deviation between ordinary units, on the scale of log odds or of the log rate."""
        return float(self.model.nodes.weights @ self.model.nodes.overdispersions)

    @property
    def verdict(self) -> str:
        """One sentence that says which units are out of line."""
        outliers = self.table.index[self.table["probability"] >= 0.5]
        verb = "is" if len(outliers) < 2 else "are"
        start = (
            f"By {self.settings['by']}: {len(outliers) or 'none'} of {len(self.table):,} {verb} probably out of line"
        )
        return f"{start} ({listing(map(cell_words, outliers), 6)})." if len(outliers) else f"{start}."

    def _about_first(self) -> str:
        first = self.table.iloc[0]
        return (
            f"The most unusual is {cell_words(self.table.index[0])}, with {counted(first['observed'], 'event')} where "
            f"{expected_words(first['expected'])} were expected. The probability that it is out of line is "
            f"{format_probability(first['probability'])}."
        )

    @property
    def findings(self) -> list[str]:
        """In sentences: the first unit, the overall rate, the adjustment, and how much ordinary units differ."""
        settings = self.settings
        rate = self.table["observed"].sum() / self.table["size"].sum()
        overall = (
            percent(rate) if settings["exposure"] is None else f"{figures(rate)} per unit of {settings['exposure']}"
        )
        findings = [self._about_first(), f"Overall, the rate in {settings['outcome']} is {overall}."]
        if settings["context"]:
            findings.append(f"The expected events allow for {listing(settings['context'])}.")
        else:
            findings.append("The expected events allow for no difference between the units' patients.")
        findings.append(f"Ordinary units differ by about {percent(np.expm1(self.overdispersion))} beyond chance.")
        if len(self.table) < FEW_UNITS:
            findings.append("So few units say little about what is ordinary, so only a gross outlier can be told.")
        if self.n_unused:
            findings.append(f"Not used: {counted(self.n_unused, 'row')} with no outcome, unit or denominator.")
        return findings

    def interval(self, level: float) -> pd.DataFrame:
        """Give the ratios' credible intervals at another level than that of `table`.

        Parameters
        ----------
        level : float
            The share of the posterior that each interval holds, such as 0.95.

        Returns
        -------
        DataFrame
            `lower` and `upper`, indexed like `table`.
        """
        _, lower, upper, _, _ = self.model.judge(self.counts, generator(0), level)
        return pd.DataFrame({"lower": lower, "upper": upper}, self.table.index)

    def report(self, path: PathLike) -> None:
        """Write one offline HTML page, with the funnel plot.

        Parameters
        ----------
        path : str or path-like
            The file to write.
        """
        from bayesad.reports.rates import write_report

        write_report(self, path)

    def __repr__(self) -> str:
        return "\n".join([self.verdict, *self.findings, self.table.head(10).to_string(float_format="{:.3g}".format)])


def compare_rates(
    table: Table,
    outcome: Hashable,
    by: Hashable,
    *,
    context: Iterable[Hashable] = (),
    trials: Hashable | None = None,
    exposure: Hashable | None = None,
    prior_rate: float = PRIOR_RATE,
    random_state: Seed = 0,
) -> Rates:
    """Compare the rates of hospitals, wards or sites, with their case mix allowed for.

    Parameters
    ----------
    table : DataFrame
        One row for each patient, or for each count of events.
    outcome : column name
        1 or yes for a patient with the event and 0 or no for one without, or else the number of events.
    by : column name
        The unit that each row belongs to.
    context : list of column names, default=()
        The case mix: numbers and categories that change the risk, such as age.
    trials : column name, default=None
        The number of patients behind each count.
    exposure : column name, default=None
        The time at risk behind each count, such as bed days.
    prior_rate : float, default=0.05
        The share of units that are expected to be outliers, before the data are seen.
    random_state : int, Generator, RandomState or None, default=0
        The seed, which affects only the last digits of the ratios.

    Returns
    -------
    Rates
        Each unit's observed and expected events, shrunk ratio, p-value and probability of being an outlier.

    Notes
    -----
    Ordinary units differ from each other beyond chance [1]_, and an outlier lies outside that spread. docs/rates.md
    has the model.

    References
    ----------
    .. [1] Spiegelhalter, D. J. (2005). Funnel plots for comparing institutional performance. Statistics in Medicine
       24, 1185-1202.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from bayesad import compare_rates
    >>> rng = np.random.default_rng(0)
    >>> stays = pd.DataFrame({"hospital": rng.integers(20, size=10_000), "age": rng.uniform(40, 90, 10_000)})
    >>> stays["died"] = rng.random(10_000) < stays["age"] / 1000 * np.where(stays["hospital"] == 7, 3, 1)
    >>> int(compare_rates(stays, outcome="died", by="hospital", context=["age"]).table.index[0])
    7
    """
    require_share("prior_rate", prior_rate, below=0.5)
    rng = generator(random_state)
    if trials is not None and exposure is not None:
        raise InputError("Give trials for events among patients, or exposure for events over time, and not both.")
    table = as_frame(table)
    named = {"outcome": outcome, "by": by, "trials": trials, "exposure": exposure}
    columns = {key: None if name is None else require_column(name, table.columns, key) for key, name in named.items()}
    context = require_columns(context, table.columns, "context")
    used = [name for name in [*columns.values(), *context] if name is not None]
    if len(set(used)) < len(used):
        raise InputError("The outcome, the unit, the denominator and each context must be different columns.")
    is_exposure = exposure is not None
    events = Events.read(
        table, columns["outcome"], columns["by"], columns["exposure" if is_exposure else "trials"], is_exposure
    )
    with serial_blas():
        counts = expected_counts(table, context, events, is_exposure)
        model = ProviderModel.fit(counts, RatePrior.of_mean(prior_rate))
        ratio, lower, upper, p_value, probability = model.judge(counts, rng)
    answers = {
        "size": events.totals(events.sizes),
        "observed": counts.observed.astype(int),
        "expected": counts.expected,
    }
    answers |= {"ratio": ratio, "lower": lower, "upper": upper, "p_value": p_value, "probability": probability}
    order = np.lexsort([p_value, -probability])
    settings = columns | {"context": context, "prior_rate": prior_rate}
    n_unused = len(table) - len(events.positions)
    return Rates(pd.DataFrame(answers, events.names).iloc[order], model, counts.at(order), settings, n_unused)
