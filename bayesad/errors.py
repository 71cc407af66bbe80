"""The exception and warnings that users can catch."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Real
from pathlib import Path
from typing import SupportsInt


class InputError(ValueError):
    """The data or a setting cannot be used. The message gives the cause and the remedy.

    Examples
    --------
    >>> from bayesad import Detector, InputError
    >>> try:
    ...     Detector(prior_rate=5).fit([[0.0], [1.0]])
    ... except InputError as error:
    ...     print(error)
    prior_rate must be a number between 0 and 0.5, such as 0.05 for 5%, not 5.
    """


class DataWarning(UserWarning):
    """Part of the data was set aside or read in a way that should be checked. The message says which part.

    Examples
    --------
    >>> import numpy as np
    >>> import warnings
    >>> from bayesad import DataWarning, Detector
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> with warnings.catch_warnings(action="error", category=DataWarning):
    ...     detector = Detector().fit(X)  # Would raise instead of warning.
    """


class ConvergenceWarning(UserWarning):
    """A sampler stopped before it met its R-hat and effective sample size targets.

    Examples
    --------
    >>> import numpy as np
    >>> import warnings
    >>> from bayesad import ConvergenceWarning
    >>> from bayesad.models import Gaussian
    >>> X = np.random.default_rng(0).normal(size=(100, 2))
    >>> with warnings.catch_warnings(action="error", category=ConvergenceWarning):
    ...     model = Gaussian().fit(X)  # Would raise instead of warning.
    """


def warn(message: str, category: type[Warning] = DataWarning) -> None:
    """Issue a warning that points at the caller's line rather than at ours."""
    warnings.warn(message, category, skip_file_prefixes=(str(Path(__file__).parent),))


def listing(items: Iterable[object], most: int = 8) -> str:
    """Join the first `most` items with commas, and count the rest."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most:,} more" if len(words) > most else "")


def counted(count: SupportsInt, noun: str) -> str:
    return f"{int(count):,} {noun}{'' if count == 1 else 's'}"


def suggestion(word: object, choices: Iterable[object]) -> str:
    """A sentence that offers the nearest choice, or else lists them."""
    names = [str(choice) for choice in choices]
    close = get_close_matches(str(word), names, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"The choices are {listing(map(repr, names), 24)}."


def require_choice(setting: str, value: object, choices: Iterable[object]) -> None:
    choices = list(choices)
    if value not in choices:
        raise InputError(f"{setting} cannot be {value!r}. {suggestion(value, choices)}")


def require_share(setting: str, value: object, below: float = 1.0) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < below:
        raise InputError(f"{setting} must be a number between 0 and {below:g}, such as 0.05 for 5%, not {value!r}.")
